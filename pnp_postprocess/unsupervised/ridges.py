"""Ridge filters: which way and at what scale an image's structures stand out, and where."""

import itertools
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pnp_postprocess.core.scaling import enlarge, factors_for_edge, shrink

ALONG, ACROSS = 5.0, 0.75  # the line filter's standard deviations, in voxels
SAMPLED_VOXELS = 50_000
SURVEYED_VOXELS = 400_000
BACKGROUND_RADIUS = {2: 14, 3: 28}


def sample(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Evenly spread values, enough for a quantile."""
    inside = values[where]
    return inside[:: len(inside) // SAMPLED_VOXELS + 1]


def polarity_and_scale(
    image: np.ndarray, fov: np.ndarray, spacing: np.ndarray, sign: int
) -> tuple[int, float]:
    """1 for bright structures or -1 for dark ones, and the scale in voxels where they are clearest.

    Lines of the true polarity answer more strongly than their flanks do; noise answers alike.
    A `sign` other than 0 is kept.
    """
    factors: list[int] = []
    gains, shares = [], []
    away_from_frame = np.zeros_like(fov)
    away_from_frame[tuple(slice(size // 12, size - size // 12) for size in fov.shape)] = True
    fov = fov & away_from_frame if (fov & away_from_frame).any() else fov
    for factor in (1, 2, 3, 4, 6, 8):
        if factors and max(image.shape) / factor < 96:
            break
        per_axis = factors_for_edge(factor, spacing)
        small, inside = shrink(image, per_axis), shrink(fov, per_axis) > 0
        window = _middle(inside)
        small, inside, edges = (
            small[window],
            inside[window],
            spacing * per_axis / (spacing * per_axis).min(),
        )
        residual, unevenness = remove_background(small, edges)
        responses = line_responses(residual, edges, "cpu")
        inside = inside & (unevenness <= np.quantile(sample(unevenness, inside), 0.8))
        bright, dark = (
            np.quantile(sample(response, inside), [0.9, 0.95, 0.99]).mean()
            for response in responses
        )
        factors.append(factor)
        gains.append(bright - dark)
        shares.append((bright - dark) / max(bright + dark, 1e-12))
    sign = sign or (1 if np.dot(shares, 1 / np.array(factors)) >= 0 else -1)
    return sign, factors[int(np.argmax(sign * np.array(gains)))]


def _middle(fov: np.ndarray) -> tuple[slice, ...]:
    """A window of bounded size, around the voxel of the field of view nearest to its centre."""
    half = int(SURVEYED_VOXELS ** (1 / fov.ndim)) // 2
    flat = np.flatnonzero(fov)
    voxels = np.stack(np.unravel_index(flat[:: len(flat) // 997 + 1], fov.shape), axis=1)
    centre = voxels[np.abs(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
    return tuple(
        slice(max(min(at - half, size - 2 * half), 0), max(at + half, 2 * half))
        for at, size in zip(centre, fov.shape, strict=True)
    )


def remove_background(image: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image less the median of its surroundings, and how much that median varies nearby.

    The median is taken on a coarse grid, where it costs little. At a step in the background,
    such as an organ's edge, the residual is false in proportion to the second result.
    """
    radius, cells = BACKGROUND_RADIUS[image.ndim], 3.5 if image.ndim == 2 else 2
    factors = factors_for_edge(radius / cells, spacing)
    window = 2 * np.rint(radius / (spacing * factors)).astype(int) + 1
    background = ndimage.median_filter(shrink(image, factors), window)
    unevenness = ndimage.morphological_gradient(background, 3)
    return image - enlarge(background, factors, image.shape), enlarge(
        unevenness, factors, image.shape
    )


@cache
def _line_kernels(spacing: tuple[float, ...]) -> torch.Tensor:
    if len(spacing) == 2:
        angles = np.arange(12) * np.pi / 12
        directions, along = np.stack([np.sin(angles), np.cos(angles)], axis=1), ALONG
    else:
        steps = np.array(
            [step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]
        )
        directions, along = steps / np.linalg.norm(steps, axis=1, keepdims=True), ALONG / 2
    radii = np.maximum(np.floor(2.25 * along / np.array(spacing)), 1).astype(int)
    offsets = (
        np.stack(np.meshgrid(*(np.arange(-r, r + 1) for r in radii), indexing="ij"), -1) * spacing
    )
    ahead = np.moveaxis(offsets @ directions.T, -1, 0) ** 2
    aside = (offsets**2).sum(-1) - ahead

    def tube(width: float) -> np.ndarray:
        weights = np.exp(-ahead / (2 * along**2) - aside / (2 * width**2))
        return weights / weights.sum(axis=tuple(range(1, weights.ndim)), keepdims=True)

    return torch.from_numpy(tube(ACROSS) - tube(2.5 * ACROSS)).float()[:, None]


def line_responses(
    image: np.ndarray, spacing: np.ndarray, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """By how much the best thin line through each voxel is brighter, and darker, than its sides."""
    kernels = _line_kernels(tuple(spacing.round(2))).to(device)
    radii = [size // 2 for size in kernels.shape[2:]]
    padded = torch.from_numpy(np.pad(image, [(r, r) for r in radii]))
    convolve = functional.conv2d if image.ndim == 2 else functional.conv3d
    rows = max(2**22 // image[0].size, 1)  # a slab at a time, as each direction is a copy
    slabs = (padded[None, None, at : at + rows + 2 * radii[0]] for at in range(0, len(image), rows))
    answers = (convolve(slab.to(device), kernels)[0] for slab in slabs)
    both = torch.cat(
        [torch.stack([answer.amax(0), -answer.amin(0)]).cpu() for answer in answers], dim=1
    )
    return both[0].numpy(), both[1].numpy()
