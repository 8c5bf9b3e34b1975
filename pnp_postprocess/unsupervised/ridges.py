"""Filters that make thin structures stand out: background removal, and oriented line filters."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pnp_postprocess.core.grid import neighbour_offsets
from pnp_postprocess.core.scaling import enlarge, factors_for_edge, shrink

SAMPLED_VOXELS = 50_000

# Lengths are in voxels, and dictionaries go by dimension.
BACKGROUND_RADIUS = {2: 14, 3: 28}
BACKGROUND_CELLS = {2: 3.5, 3: 2}  # coarse voxels per radius
UNEVENNESS_WINDOW = 3  # coarse voxels
UNEVEN_QUANTILE = 0.8  # an unevenness above this quantile counts as a step in the background

# A line filter is a narrow Gaussian tube less a wider one, with these standard deviations.
LINE_LENGTH = {2: 5.0, 3: 2.5}
LINE_WIDTH = 0.75
FLANK_WIDTH = 2.5 * LINE_WIDTH
KERNEL_DEVIATIONS = 2.25  # the kernel's radius, in multiples of `LINE_LENGTH`
DIRECTIONS_2D = 12  # a volume has 13, one per pair of opposite neighbours
SLAB_VOXELS = 2**22  # filtered at a time, as each direction's response is a copy


def sample(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Evenly spread values, enough for a quantile."""
    inside = values[where]
    return inside[:: len(inside) // SAMPLED_VOXELS + 1]


def remove_background(image: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image less the median of its surroundings, and how much that median varies nearby.

    The median is taken on a coarse grid, where it costs little. At a step in the background,
    such as an organ's edge, the first result has an error in proportion to the second.
    """
    radius = BACKGROUND_RADIUS[image.ndim]
    factors = factors_for_edge(radius / BACKGROUND_CELLS[image.ndim], spacing)
    window = 2 * np.rint(radius / (spacing * factors)).astype(int) + 1
    background = ndimage.median_filter(shrink(image, factors), window)
    unevenness = ndimage.morphological_gradient(background, UNEVENNESS_WINDOW)
    residual = image - enlarge(background, factors, image.shape)
    return residual, enlarge(unevenness, factors, image.shape)


def line_responses(
    image: np.ndarray, spacing: np.ndarray, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """By how much the best thin line through each voxel is brighter, and darker, than its sides."""
    kernels = _line_kernels(tuple(spacing.round(2))).to(device)
    radii = [size // 2 for size in kernels.shape[2:]]
    padded = torch.from_numpy(np.pad(image, [(radius, radius) for radius in radii]))
    convolve = functional.conv2d if image.ndim == 2 else functional.conv3d
    rows = max(SLAB_VOXELS // image[0].size, 1)
    extremes = []
    for start in range(0, len(image), rows):
        slab = padded[None, None, start : start + rows + 2 * radii[0]]
        responses = convolve(slab.to(device), kernels)[0]
        extremes.append(torch.stack([responses.amax(0), -responses.amin(0)]).cpu())
    bright, dark = torch.cat(extremes, dim=1).numpy()
    return bright, dark


def _directions(ndim: int) -> np.ndarray:
    """Unit vectors `(n, ndim)`, of which no two are opposite."""
    if ndim == 2:
        angles = np.arange(DIRECTIONS_2D) * np.pi / DIRECTIONS_2D
        return np.stack([np.sin(angles), np.cos(angles)], axis=1)
    steps = np.split(neighbour_offsets(ndim), 2)[1]
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)


@cache
def _line_kernels(spacing: tuple[float, ...]) -> torch.Tensor:
    length = LINE_LENGTH[len(spacing)]
    radii = np.maximum(np.floor(KERNEL_DEVIATIONS * length / np.array(spacing)), 1).astype(int)
    axes = (np.arange(-radius, radius + 1) for radius in radii)
    offsets = np.stack(np.meshgrid(*axes, indexing="ij"), -1) * spacing
    squared_along = np.moveaxis(offsets @ _directions(len(spacing)).T, -1, 0) ** 2
    squared_across = (offsets**2).sum(-1) - squared_along

    def tube(width: float) -> np.ndarray:
        weights = np.exp(-squared_along / (2 * length**2) - squared_across / (2 * width**2))
        return weights / weights.sum(axis=tuple(range(1, weights.ndim)), keepdims=True)

    return torch.from_numpy(tube(LINE_WIDTH) - tube(FLANK_WIDTH)).float()[:, None]
