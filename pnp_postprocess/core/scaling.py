"""Bring structures to the size, in voxels, that the filters and the reconnector know."""

import numpy as np
import torch
from torch.nn import functional

LARGEST_RADIUS = 3.2  # voxels


def factors_for_edge(edge: float, spacing: np.ndarray) -> np.ndarray:
    """By how much to shrink each axis for its voxels to be about `edge` long."""
    return np.maximum(np.rint(edge / spacing), 1).astype(int)


def factors_for_radius(radius: float, spacing: np.ndarray) -> np.ndarray:
    """By how much to shrink each axis. Radius and spacing are in units of the finest edge."""
    return factors_for_edge(np.ceil(radius / LARGEST_RADIUS), spacing)


def shrink(array: np.ndarray, factors: np.ndarray) -> np.ndarray:
    array = np.ascontiguousarray(array, np.float32)
    if factors.max() == 1:
        return array
    pool = functional.avg_pool2d if array.ndim == 2 else functional.avg_pool3d
    padding = [
        p
        for size, f in zip(array.shape[::-1], factors[::-1], strict=True)
        for p in (0, int(-size % f))
    ]
    return pool(
        functional.pad(torch.from_numpy(array)[None], padding, "replicate"), factors.tolist()
    )[0].numpy()


def enlarge(array: np.ndarray, factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if factors.max() == 1:
        return array
    mode = "bilinear" if array.ndim == 2 else "trilinear"
    large = functional.interpolate(
        torch.from_numpy(array)[None, None], (factors * array.shape).tolist(), mode=mode
    )
    return large[0, 0].numpy()[tuple(map(slice, shape))]
