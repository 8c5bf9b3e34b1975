"""Checks on the arrays that callers pass."""

from collections.abc import Sequence

import numpy as np

from pnp_postprocess.core.errors import InputError

Spacing = Sequence[float] | np.ndarray | None
FOREGROUND_THRESHOLD = 0.5  # a probability above this is foreground
ROUNDING_ERROR = 1e-3  # by which a stored probability may exceed 1


def as_mask_and_probabilities(array: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Tell a mask, with zero and any one other value, from a map of probabilities."""
    if array.dtype == bool:
        return array, None
    values = array[array != 0]
    if np.issubdtype(array.dtype, np.floating):
        values = values[~np.isnan(values)]
        if ((values >= 0) & (values <= 1 + ROUNDING_ERROR)).all():
            return array > FOREGROUND_THRESHOLD, None if (values == 1).all() else array
    if len(values) and (values.min() < 0 or values.min() != values.max()):
        raise InputError(
            f"The array holds values from {values.min()} to {values.max()} besides 0. Pass a mask "
            "such as `labels == 1`, or probabilities as floats from 0 to 1."
        )
    return array > 0, None


def require_shape(
    array: np.ndarray | None, shape: tuple[int, ...], *, channels: bool = False
) -> None:
    """An array that goes with a mask has its shape, and with `channels` maybe one more axis."""
    if array is not None and array.shape != shape and not (channels and array.shape[:-1] == shape):
        more = ", or with a last axis of channels" * channels
        raise InputError(f"Expected an array of the mask's shape {shape}{more}, not {array.shape}.")


def spatial_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes to work on: a volume of one slice is a 2D image."""
    if len(shape) not in (2, 3):
        raise InputError(f"Expected a 2D or 3D array, not one of shape {shape}.")
    flat = shape.index(1) if len(shape) == 3 and 1 in shape else None
    return tuple(axis for axis in range(len(shape)) if axis != flat)


def spatial(array: np.ndarray) -> np.ndarray:
    """A view with the `spatial_axes` alone."""
    return array.reshape(np.take(array.shape, spatial_axes(array.shape)))


def spatial_spacing(spacing: Spacing, shape: tuple[int, ...]) -> np.ndarray:
    """The checked voxel edges along the `spatial_axes`."""
    axes = list(spatial_axes(shape))
    ndim = len(shape)
    edges = np.ones(ndim) if spacing is None else np.array(spacing, float)
    if edges.shape != (ndim,) or not (np.isfinite(edges) & (edges > 0)).all():
        raise InputError(
            f"The spacing must be {ndim} positive numbers, in the array's axis order, not "
            f"{spacing}."
        )
    return edges[axes]
