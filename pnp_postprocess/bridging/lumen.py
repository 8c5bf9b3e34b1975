"""Whether the image shows an open vessel along a path."""

import numpy as np
from scipy import ndimage, stats

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.core.grid import dilate

# The surroundings reach this many of the vessel's radii plus this many voxels beyond the path.
SURROUNDING_RADII = 3
SURROUNDING_VOXELS = 4
LEAST_SEPARATION = 2.0  # of the vessel from its surroundings, in their standard deviations
# Between the surroundings (0) and the vessel (1). A clot lies below this range, and calcium above.
OPEN_LUMEN = (0.65, 1.5)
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
    difference = np.median(scan[:, mask], axis=1) - background[:, 0]
    if not difference.any():
        return False
    weights = difference / (difference @ difference)
    spread = stats.median_abs_deviation(weights @ around, scale="normal")
    along = weights @ (np.moveaxis(scan, 0, -1)[tuple((voxels[1:-1] - low).T)].T - background)
    along = ndimage.uniform_filter1d(along, SMOOTHED_POINTS)
    is_open = (along >= OPEN_LUMEN[0]) & (along <= OPEN_LUMEN[1])
    return bool(spread * LEAST_SEPARATION <= 1 and is_open.all())
