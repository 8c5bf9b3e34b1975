"""How much a branch narrows, against its own taper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnunet_curvi.measurement.curves import smoothed

SMOOTHING = 1.4  # of the areas along a branch, in coarsest voxel edges
# No stenosis is reported for a branch that is thinner or shorter than this.
LEAST_WIDTH = 5  # finest voxel edges
LEAST_COARSE_WIDTH = 2  # coarsest voxel edges
LEAST_LENGTH = 2  # diameters
TAPER_SAMPLES = 24
# Points that are narrower or wider than the taper by these shares do not shape it.
HEALTHY = (-0.06, 0.15)


class Stenosis(NamedTuple):
    percent: float  # of the diameter
    point: int  # where it is worst


def radius_profile(radii: np.ndarray, ndim: int, coarsest: float) -> np.ndarray:
    """The radii of consecutive cross-sections, without the ripple that voxels give them."""
    areas = smoothed(radii[:, None] ** (ndim - 1), np.array([SMOOTHING * coarsest]))[:, 0]
    return np.maximum(areas, radii.min() ** (ndim - 1)) ** (1 / (ndim - 1))


def find_stenosis(
    radii: np.ndarray, usable: np.ndarray, free: Sequence[bool], coarsest: float
) -> Stenosis | None:
    """The worst narrowing among the `usable` points, which are one finest voxel edge apart.

    A vessel may dwindle toward a `free` end or a bridge. There it must widen again to count.
    """
    places = np.flatnonzero(usable)
    if len(places) < 2:
        return None
    width = 2 * np.sort(radii[places])[len(places) // 2]
    too_thin = width < max(LEAST_WIDTH, LEAST_COARSE_WIDTH * coarsest)
    if too_thin or len(places) < LEAST_LENGTH * width:
        return None
    taper = _taper(places, radii[places])
    lost = taper - radii[places]
    for stretch in np.split(np.arange(len(places)), np.flatnonzero(np.diff(places) > 1) + 1):
        for order, end, is_free in zip((1, -1), (0, len(radii) - 1), free, strict=True):
            inward = stretch[::order]
            if is_free or places[inward[0]] != end:
                own = radii[places[inward]]
                lost[inward] = np.minimum(lost[inward], 2 * (np.maximum.accumulate(own) - own))
    shares = lost / taper
    worst = shares.argmax()
    return Stenosis(100 * max(float(shares[worst]), 0.0), int(places[worst]))


def _taper(places: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The straight line through the healthy radii. It starts from Siegel's repeated medians."""
    stride = -(-len(places) // TAPER_SAMPLES)
    x, y = places[::stride], radii[::stride]
    slopes = (y[:, None] - y) / (x[:, None] - x + np.eye(len(x)))
    slope = np.median(np.median(slopes, axis=1))
    line = slope * places + np.median(radii - slope * places)
    for _ in range(3):
        healthy = (radii >= (1 + HEALTHY[0]) * line) & (radii <= (1 + HEALTHY[1]) * line)
        if np.count_nonzero(healthy) < 2:
            break
        x, y = places[healthy], radii[healthy]
        from_middle = x - x.mean()
        line = y.mean() + (from_middle @ y) / (from_middle @ from_middle) * (places - x.mean())
    return line.clip(radii.min(), radii.max())
