"""Bring structures to the size, in voxels, that the filters and the reconnector are made for."""

import numpy as np
import torch
from torch.nn import functional

LARGEST_RADIUS = 3.2  # voxels; structures with a larger typical radius are shrunk


def factors_for_edge(edge: float, spacing: np.ndarray) -> np.ndarray:
    """By how much to shrink each axis for its voxels to be about `edge` long."""
    return np.maximum(np.rint(edge / spacing), 1).astype(int)


def factors_for_radius(radius: float, spacing: np.ndarray) -> np.ndarray:
    """By how much to shrink each axis for a structure to get down to `LARGEST_RADIUS`.

    Radius and spacing are in units of the finest voxel edge.
    """
    return factors_for_edge(np.ceil(radius / LARGEST_RADIUS), spacing)


def shrunk_spacing(spacing: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The spacing after shrinking, in units of its own finest edge."""
    return spacing * factors / (spacing * factors).min()


def shrink(array: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The float32 means of blocks of `factors` voxels. The last voxels repeat to fill a block."""
    array = np.ascontiguousarray(array, np.float32)
    if factors.max() == 1:
        return array
    pool = functional.avg_pool2d if array.ndim == 2 else functional.avg_pool3d
    missing = -np.array(array.shape) % factors
    padding = [side for count in missing[::-1].tolist() for side in (0, count)]
    padded = functional.pad(torch.from_numpy(array)[None], padding, "replicate")
    return pool(padded, factors.tolist())[0].numpy()


def enlarge(array: np.ndarray, factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a shrunk array linearly back to its original `shape`."""
    if factors.max() == 1:
        return array
    mode = "bilinear" if array.ndim == 2 else "trilinear"
    large = functional.interpolate(
        torch.from_numpy(array)[None, None], (factors * array.shape).tolist(), mode=mode
    )
    return large[0, 0].numpy()[tuple(map(slice, shape))]
