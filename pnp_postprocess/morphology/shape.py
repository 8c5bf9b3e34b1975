"""Measures of a mask's shape: its thickness, and whether it is made of tubes."""

import math
from collections.abc import Iterable

import numpy as np

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.core.inputs import Spacing, spatial, spatial_spacing
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.skeleton import skeletonize

# By dimension: the factor by which voxel faces overstate a smooth surface,
STAIRCASE = {2: 4 / math.pi, 3: 1.5}
CROSS_SECTION_VARIANCE = {2: 1 / 3, 3: 1 / 2}  # and the variance across a tube of radius 1.

COARSE_AXIS = 2  # an axis is coarse if its voxel edge is this many times the finest
TYPICAL_CHORDS = (1 / 8, 5 / 8)  # quantiles; shorter chords graze a vessel, longer ones follow it

# Length over width is 1.6 for a ball, 2.2 for a disc and up to 4 for a lobed organ. Less is asked
# of thin components in a volume, as the segments of a named artery are short.
TUBE_ELONGATION = 4
THIN_TUBE_ELONGATION = 3
THIN_RADIUS = 8  # voxels
TUBULAR_SHARE = 0.25  # of a mask's voxels must lie in tubes for it to count as tubular
# To measure a cut vessel as a whole, components are labelled on a grid of cells of this size.
CELL_RADII = 1.3
LARGEST_CELL = 5  # voxels


def cross_section(radius: float, ndim: int) -> float:
    return 2 * radius if ndim == 2 else math.pi * radius**2


def radius_of_cross_section(area: float, ndim: int) -> float:
    return area / 2 if ndim == 2 else math.sqrt(area / math.pi)


def _tube_radius(
    volume: np.ndarray | float, surface: np.ndarray | float, ndim: int
) -> np.ndarray | float:
    return (ndim - 1) * volume * STAIRCASE[ndim] / surface


def exposed_faces(
    mask: np.ndarray, spacing: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The mask's voxels, and the area of each that faces the background, over a voxel's volume."""
    voxels = np.unravel_index(np.flatnonzero(mask), mask.shape)
    faces = np.zeros(len(voxels[0]), np.float32)
    for axis, at in enumerate(voxels):
        for step in (-1, 1):
            moved = (at + step).clip(0, mask.shape[axis] - 1)
            beside = (*voxels[:axis], moved, *voxels[axis + 1 :])
            faces += ~mask[beside] / np.float32(spacing[axis])
    return voxels, faces


def typical_radius(mask: np.ndarray, spacing: np.ndarray) -> float:
    """The usual vessel's radius, in the spacing's units, from the mask's chords along the axes.

    Each chord counts once, so many twigs outweigh one trunk. Coarse axes are left out.
    """
    chords = []
    for axis in np.flatnonzero(spacing < COARSE_AXIS * spacing.min()):
        lines = np.moveaxis(mask, axis, -1)
        lines = lines[lines.any(axis=-1)]
        ends = np.flatnonzero(np.diff(lines, axis=-1, prepend=False, append=False))
        chords.append((ends[1::2] - ends[::2]) * spacing[axis])
    ordered = np.sort(np.concatenate(chords))
    first, last = (int(len(ordered) * quantile) for quantile in TYPICAL_CHORDS)
    return float(ordered[first : last + 1].mean() / 2)


def variances(
    components: np.ndarray, voxels: Iterable[np.ndarray], spacing: np.ndarray
) -> np.ndarray:
    """Each component's mean squared distance from its centre.

    Args:
        components: the component number of each voxel.
        voxels: their indices, as an array per axis.
    """
    sizes = np.maximum(np.bincount(components), 1)
    total = np.zeros(len(sizes))
    for at, edge in zip(voxels, spacing, strict=True):
        centres = np.bincount(components, at) / sizes
        total += np.bincount(components, ((at - centres[components]) * edge) ** 2) / sizes
    return total


def line_length(variance: np.ndarray) -> np.ndarray:
    """The length of the straight line whose points have this variance, which is length² / 12."""
    return np.sqrt(12 * variance)


def is_tubular(mask: np.ndarray, spacing: Spacing) -> bool:
    """Whether a fair share of a non-empty mask is much longer than it is wide.

    Components that lie within about a radius of each other count as one, as a cut vessel's do.
    """
    edges = spatial_spacing(spacing, mask.shape)
    mask = spatial(mask)
    voxels, faces = exposed_faces(mask[bounding_box(mask, 1)], edges)
    if not faces.any():
        return False
    overall_radius = _tube_radius(len(faces), faces.sum(dtype=float), mask.ndim)
    cell_size = np.clip(np.rint(CELL_RADII * overall_radius / edges), 1, LARGEST_CELL)
    cells = tuple(at // int(size) for at, size in zip(voxels, cell_size, strict=True))
    coarse = np.zeros([at.max() + 1 for at in cells], bool)
    coarse[cells] = True
    components = label_components(coarse)[0][cells] - 1

    sizes = np.bincount(components)
    radii = _tube_radius(sizes, np.bincount(components, faces), mask.ndim)
    along = variances(components, voxels, edges) - radii**2 * CROSS_SECTION_VARIANCE[mask.ndim]
    lengths = line_length(np.maximum(along, 0))
    thin = (mask.ndim == 3) & (radii < THIN_RADIUS * edges.min())
    tubes = lengths >= np.where(thin, THIN_TUBE_ELONGATION, TUBE_ELONGATION) * 2 * radii
    return bool(sizes[tubes].sum() >= TUBULAR_SHARE * sizes.sum())


def centerline_radii(mask: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centerline's points and the radius at each, both in the units of the spacing."""
    if mask.all():
        return np.empty((0, mask.ndim)), np.empty(0)
    graph = CenterlineGraph(skeletonize(mask), mask, spacing)
    return graph.points, graph.radii
