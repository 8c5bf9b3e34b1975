"""Array geometry. Kernels are written for volumes, and a 2D image is a volume of one slice."""

import itertools
from collections.abc import Sequence

import numpy as np


def as_volume(array: np.ndarray) -> np.ndarray:
    return array[None] if array.ndim == 2 else array


def as_triple(values: Sequence[float] | np.ndarray, fill: float) -> np.ndarray:
    """Extend the last axis, which has a value per image axis, from two entries to three."""
    array = np.asarray(values)
    first = np.full((*array.shape[:-1], 3 - array.shape[-1]), fill, array.dtype)
    return np.concatenate([first, array], axis=-1)


def neighbour_offsets(ndim: int) -> np.ndarray:
    """The 8 or 26 steps to a neighbour. Row `i` and row `-1 - i` are opposite."""
    return np.array([step for step in itertools.product((-1, 0, 1), repeat=ndim) if any(step)])


def flat_offsets(shape: Sequence[int]) -> np.ndarray:
    """`neighbour_offsets` as differences of indices into a flattened array."""
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    return neighbour_offsets(len(shape)) @ strides


def bounding_box(
    mask: np.ndarray, margin: int | Sequence[int] | np.ndarray = 0
) -> tuple[slice, ...]:
    """The slices that hold all of a non-empty mask, with a margin where the array has room."""
    box = []
    for axis, extra in enumerate(np.broadcast_to(margin, mask.ndim)):
        filled = np.flatnonzero(mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        box.append(slice(max(filled[0] - extra, 0), min(filled[-1] + 1 + extra, mask.shape[axis])))
    return tuple(box)


def distinct_values(array: np.ndarray) -> np.ndarray:
    """The sorted non-zero values. Faster than `np.unique` where most of the array is zero."""
    return np.unique(array[array != 0])


def mask_of_labels(label_map: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Where the map has one of the labels. Faster than `np.isin` for a few labels."""
    mask = np.zeros_like(label_map, bool)
    for label in labels:
        mask |= label_map == label
    return mask


def dilate(mask: np.ndarray) -> np.ndarray:
    """The mask and all its neighbours. Ten times as fast as `ndimage.maximum_filter`, or more."""
    for axis in range(mask.ndim):
        source = mask.swapaxes(0, axis)
        wider = source.copy(order="K")
        wider[1:] |= source[:-1]
        wider[:-1] |= source[1:]
        mask = wider.swapaxes(0, axis)
    return mask


def true_indices(mask: np.ndarray) -> np.ndarray:
    """As `np.argwhere`, and several times as fast for a volume."""
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), axis=1)
