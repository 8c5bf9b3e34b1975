"""Measures of a mask: its pieces, its thickness, and whether it is made of tubes."""

import math
from collections.abc import Iterable

import numpy as np

from pnp_postprocess.core.grid import bounding_box, widen
from pnp_postprocess.core.inputs import Spacing, spatial, spatial_spacing
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.skeleton import skeletonize

# Length over width is 1.6 for a ball, 2.2 for a disc and up to 4 for a lobed organ. Below this
# radius in voxels, 3 is enough in a volume, as the segments of a named artery are short.
ORGAN_RADIUS = 8
TUBULAR_SHARE = 0.25


def cross_section(radius: float, ndim: int) -> float:
    return 2 * radius if ndim == 2 else math.pi * radius**2


def _radius(volume: np.ndarray | float, faces: np.ndarray | float, ndim: int) -> np.ndarray | float:
    staircase = 4 / math.pi if ndim == 2 else 1.5  # by this, voxel faces overstate a smooth surface
    return (ndim - 1) * volume * staircase / faces


def exposed_faces(
    mask: np.ndarray, spacing: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The mask's voxels, and the area of each that faces the background, over a voxel's volume."""
    voxels = np.unravel_index(np.flatnonzero(mask), mask.shape)
    faces = np.zeros(len(voxels[0]), np.float32)
    for axis, at in enumerate(voxels):
        for step in (-1, 1):
            beside = (
                *voxels[:axis],
                (at + step).clip(0, mask.shape[axis] - 1),
                *voxels[axis + 1 :],
            )
            faces += ~mask[beside] / np.float32(spacing[axis])
    return voxels, faces


def typical_radius(mask: np.ndarray, spacing: np.ndarray) -> float:
    """The usual vessel's radius, in the spacing's units, from the mask's chords along the axes.

    Each chord counts once, so many twigs outweigh one trunk. Coarse axes are left out.
    """
    chords = []
    for axis in np.flatnonzero(spacing < 2 * spacing.min()):
        lines = np.moveaxis(mask, axis, -1)
        lines = lines[lines.any(axis=-1)]
        ends = np.flatnonzero(np.diff(lines, axis=-1, prepend=False, append=False))
        chords.append((ends[1::2] - ends[::2]) * spacing[axis])
    ordered = np.sort(np.concatenate(chords))
    return float(ordered[len(ordered) // 8 : len(ordered) * 5 // 8 + 1].mean() / 2)


def spreads(piece: np.ndarray, voxels: Iterable[np.ndarray], spacing: np.ndarray) -> np.ndarray:
    """Each piece's mean squared distance from its centre: a twelfth of a line's squared length."""
    sizes = np.maximum(np.bincount(piece), 1)
    total = np.zeros(len(sizes))
    for at, edge in zip(voxels, spacing, strict=True):
        centre = np.bincount(piece, at) / sizes
        total += np.bincount(piece, ((at - centre[piece]) * edge) ** 2) / sizes
    return total


def is_tubular(mask: np.ndarray, spacing: Spacing) -> bool:
    """Whether a fair share of the mask is much longer than it is wide.

    Pieces that lie within about a radius of each other count as one, as a cut vessel's do.
    """
    spacing = spatial_spacing(spacing, mask.shape)
    mask = spatial(mask)
    mask = mask[bounding_box(mask, 1)]
    voxels, faces = exposed_faces(mask, spacing)
    if not faces.any():
        return False
    cell = np.clip(
        np.rint(1.3 * _radius(len(faces), faces.sum(dtype=float), mask.ndim) / spacing), 1, 5
    )
    cells = tuple(at // int(edge) for at, edge in zip(voxels, cell, strict=True))
    coarse = np.zeros([at.max() + 1 for at in cells], bool)
    coarse[cells] = True
    piece = label_components(coarse)[0][cells] - 1
    sizes, spread = np.bincount(piece), spreads(piece, voxels, spacing)
    radii = _radius(sizes, np.bincount(piece, faces), mask.ndim)
    across = radii**2 * (1 / 3 if mask.ndim == 2 else 1 / 2)  # a tube's own share of the spread
    lengths = np.sqrt(12 * np.maximum(spread - across, 0))
    needed = np.where((mask.ndim == 3) & (radii < ORGAN_RADIUS * spacing.min()), 3, 4)
    return bool(sizes[lengths >= needed * 2 * radii].sum() >= TUBULAR_SHARE * sizes.sum())


def centerline_radii(mask: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centerline's points and the radius at each, both in the units of the spacing."""
    from scipy.spatial import cKDTree

    points = np.argwhere(skeletonize(mask)) * spacing
    outside = np.argwhere(widen(mask) & ~mask) * spacing
    if not len(outside):
        return points[:0], np.empty(0)
    return points, cKDTree(outside).query(points)[0] - spacing.min() / 2
