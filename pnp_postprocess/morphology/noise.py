"""Whether a mask is noise, in which any two specks could be joined and none should be."""

import numpy as np

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.morphology.components import label_components

FEWEST_COMPONENTS = 100  # a mask with fewer is never taken for noise
SPECK_VOXELS = {2: 10, 3: 30}
SPECK_SHARE = 0.6  # of the voxels of sparse noise lie in specks, at least
# In dense noise, a voxel's neighbour is foreground hardly more often than any other voxel.
NEIGHBOUR_CORRELATION = 0.1


def is_noise(mask: np.ndarray) -> bool:
    mask = mask[bounding_box(mask)]
    if label_components(mask, diagonal=False)[1] < FEWEST_COMPONENTS:
        return False
    sizes = np.bincount(label_components(mask)[0][mask])
    if sizes[sizes < SPECK_VOXELS[mask.ndim]].sum() >= SPECK_SHARE * sizes.sum():
        return True
    density = sizes.sum() / mask.size
    along_axes = (mask.swapaxes(0, axis) for axis in range(mask.ndim))
    pairs = max(np.count_nonzero(lines[1:] & lines[:-1]) for lines in along_axes)
    return bool(pairs / sizes.sum() - density < NEIGHBOUR_CORRELATION * (1 - density))
