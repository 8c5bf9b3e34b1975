"""The connected components of a mask."""

import cc3d
import numpy as np

from pnp_postprocess.core.grid import true_indices


def label_components(mask: np.ndarray, *, diagonal: bool = True) -> tuple[np.ndarray, int]:
    """Number the connected components from 1, and count them."""
    connectivity = 3**mask.ndim - 1 if diagonal else 2 * mask.ndim
    # Given booleans, cc3d 4.1.1 can leave labels in the background of a 2D image.
    labels = np.ascontiguousarray(mask.view(np.uint8) if mask.dtype == bool else mask)
    return cc3d.connected_components(labels, connectivity=connectivity, return_N=True)


def split_by_component(voxels: np.ndarray, components: np.ndarray) -> list[np.ndarray]:
    """Split `voxels` by the component number of each, in the order of those numbers."""
    if not len(voxels):
        return []
    order = np.argsort(components, kind="stable")
    return np.split(voxels[order], np.flatnonzero(np.diff(components[order])) + 1)


def component_voxels(components: np.ndarray) -> list[np.ndarray]:
    """The indices `(n, ndim)` of each numbered component."""
    voxels = true_indices(components)
    return split_by_component(voxels, components[tuple(voxels.T)])
