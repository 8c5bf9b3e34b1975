"""Whether the image shows an open vessel along a path."""

import numpy as np
from scipy import ndimage, stats

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.core.grid import dilate

# The surroundings reach this many of the vessel's radii plus this many voxels beyond the path.
SURROUNDING_RADII = 3
SURROUNDING_VOXELS = 4
LEAST_SEPARATION = 2.0  # of the vessel from its surroundings, in their standard deviations
# The path may differ from the vessel's core by this many of the core's own standard deviations,
# within these shares of its contrast. Contrast alone is no test: against air, a clot has 80%.
LUMEN_SPREADS = 2.5
LUMEN_TOLERANCE = (0.02, 0.35)
FEWEST_CORE_VOXELS = 10
SMOOTHED_POINTS = 3


def shows_lumen(grid: PaddedGrid, path: np.ndarray, radius: float) -> bool:
    """Whether the whole path, which has a mask voxel at each end, looks like the vessel nearby."""
    if grid.scan is None:
        return False
    voxels = grid.indices(path)
    margin = np.ceil((SURROUNDING_RADII * radius + SURROUNDING_VOXELS) / grid.spacing).astype(int)
    low = np.maximum(voxels.min(axis=0) - margin, 0)
    window = tuple(map(slice, low, np.minimum(voxels.max(axis=0) + 1 + margin, grid.mask.shape)))
    scan, mask = grid.scan(window), grid.mask[window]
    around = scan[:, ~dilate(mask) & np.isfinite(scan).all(axis=0)]
    if not around.size:
        return False
    background = np.median(around, axis=1, keepdims=True)
    core = ndimage.binary_erosion(mask)
    inside = scan[:, core if core.sum() >= FEWEST_CORE_VOXELS else mask]
    difference = np.median(inside, axis=1) - background[:, 0]
    if not difference.any():
        return False
    weights = difference / (difference @ difference)
    spread_around, spread_inside = (
        stats.median_abs_deviation(weights @ values, scale="normal") for values in (around, inside)
    )
    along = weights @ (np.moveaxis(scan, 0, -1)[tuple((voxels[1:-1] - low).T)].T - background)
    deviation = np.abs(ndimage.uniform_filter1d(along, SMOOTHED_POINTS) - 1).max()
    is_open = deviation <= np.clip(LUMEN_SPREADS * spread_inside, *LUMEN_TOLERANCE)
    return bool(is_open and spread_around * LEAST_SEPARATION <= 1)
