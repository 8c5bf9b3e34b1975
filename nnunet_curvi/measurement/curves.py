"""Polylines, as arrays `(n, 3)` of points."""

import numpy as np

from pnp_postprocess.core.compiled import kernel

GAUSSIAN_REACH = 3  # standard deviations


@kernel()
def arc_lengths(points: np.ndarray) -> np.ndarray:
    """The distance along the line from its first point to each."""
    lengths = np.zeros(len(points))
    for i in range(1, len(points)):
        squared = 0.0
        for axis in range(points.shape[1]):
            squared += (points[i, axis] - points[i - 1, axis]) ** 2
        lengths[i] = lengths[i - 1] + np.sqrt(squared)
    return lengths


def points_at(points: np.ndarray, lengths: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The points at the `wanted` distances along a line, whose `arc_lengths` are given."""
    return np.array([np.interp(wanted, lengths, values) for values in points.T]).T.copy()


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt((vectors**2).sum(axis=-1, keepdims=True)), 1e-9)


def smoothed(values: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Evenly spaced rows without their noise, by a sigma per column. The first and last stay.

    A Gaussian alone would cut bends short, so what it took away is blurred and given back.
    """
    blurred = _blurred(values, sigmas)
    return blurred + _blurred(values - blurred, sigmas)


@kernel()
def _blurred(values: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Beyond each end, the rows are mirrored through the end, which keeps a line straight."""
    last = len(values) - 1
    blurred = np.zeros(values.shape)
    for column, sigma in enumerate(sigmas):
        reach = min(int(GAUSSIAN_REACH * sigma) + 1, last)
        total = 0.0
        for shift in range(-reach, reach + 1):
            weight = np.exp(-0.5 * (shift / sigma) ** 2)
            total += weight
            for row in range(last + 1):
                end = min(max(row + shift, 0), last)
                mirrored = 2 * values[end, column] - values[2 * end - row - shift, column]
                blurred[row, column] += weight * mirrored
        for row in range(last + 1):
            blurred[row, column] /= total
    return blurred
