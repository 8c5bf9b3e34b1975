"""Betti numbers and centerlines. Foreground is 8- or 26-connected, background 4- or 6-connected."""

import itertools
from typing import NamedTuple

import numpy as np
from skimage import morphology

from pnp_postprocess.core.grid import true_indices
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.skeleton import lee_skeleton, skeletonize


class Topology(NamedTuple):
    b0: int  # components
    b1: int  # loops
    b2: int  # cavities
    euler: int


def euler_number(mask: np.ndarray) -> int:
    """Corners - edges + faces - cubes of the union of the voxels as closed boxes.

    scikit-image gives the same number, but takes 6 times as long in 3D and over 20 times in 2D.
    """

    def count(cells: np.ndarray, axis: int) -> int:
        if axis == cells.ndim:
            return int(np.count_nonzero(cells))
        along = cells.swapaxes(0, axis)
        return count((along[1:] | along[:-1]).swapaxes(0, axis), axis + 1) - count(cells, axis + 1)

    return count(np.pad(mask, 1), 0)


def without_small(mask: np.ndarray, size: int, *, diagonal: bool = True) -> np.ndarray:
    if size <= 1:
        return mask
    components = label_components(mask, diagonal=diagonal)[0]
    return mask & (np.bincount(components[mask], minlength=1) >= size)[components]


def topology(mask: np.ndarray, *, min_piece: int = 0, min_hole: int = 0) -> Topology:
    background = np.pad(~without_small(mask, min_piece), 1, constant_values=True)
    background = without_small(background, min_hole, diagonal=False)
    components = label_components(~background)[1]
    euler = euler_number(~background)
    cavities = label_components(background, diagonal=False)[1] - 1 if mask.ndim == 3 else 0
    return Topology(components, components + cavities - euler, cavities, euler)


def centerline(mask: np.ndarray, components: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices of a mask's skeleton, which is scikit-image's, as in published figures.

    In 3D that skeleton erases some of the mask's numbered `components` altogether. Those get our
    own thinning.
    """
    if mask.ndim == 2:
        line = morphology.skeletonize(mask)
    else:
        line = lee_skeleton(mask)
        voxels = true_indices(mask)
        numbers = components[tuple(voxels.T)]
        erased = voxels[~np.isin(numbers, numbers[line[tuple(voxels.T)]])]
        if len(erased):
            corner = erased.min(axis=0)
            part = np.zeros(np.ptp(erased, axis=0) + 1, bool)
            part[tuple((erased - corner).T)] = True
            line[tuple((true_indices(skeletonize(part)) + corner).T)] = True
    return np.unravel_index(np.flatnonzero(line), mask.shape)


def near(mask: np.ndarray, voxels: tuple[np.ndarray, ...], distance: int) -> np.ndarray:
    """For each voxel, whether the mask is within so many steps along every axis."""
    found = np.zeros(len(voxels[0]), bool)
    for step in itertools.product(range(-distance, distance + 1), repeat=mask.ndim):
        found |= mask[
            tuple(
                (at + d).clip(0, size - 1)
                for at, d, size in zip(voxels, step, mask.shape, strict=True)
            )
        ]
    return found


def connected(
    predicted: np.ndarray, reference: np.ndarray, line: tuple[np.ndarray, ...]
) -> np.ndarray:
    """For each voxel of the reference's centerline `line`, whether it is in its main component.

    That is, for each reference component, the predicted one that covers most of its centerline.
    Both arrays are numbered components.
    """
    ours, theirs = predicted[line].astype(np.int64), reference[line].astype(np.int64)
    pairs, counts = np.unique(np.stack([theirs, ours])[:, ours > 0], axis=1, return_counts=True)
    owners, candidates = pairs[:, np.lexsort((-counts, pairs[0]))]
    firsts = np.unique(owners, return_index=True)[1]
    main = np.full(theirs.max(initial=0) + 1, -1)
    main[owners[firsts]] = candidates[firsts]
    return ours == main[theirs]
