"""The vessel at each end of a gap: where its axis is, where it heads and how wide it is."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.morphology.shape import COARSE_AXIS, radius_of_cross_section

THINNEST = 0.5  # voxels; the radius of a line
NEARBY_NODES = 8  # so many are tried, since the nearest may lie in another component
TIP_COSINE = 0.3  # the least between a tip's tangent and a bridge that continues it
# A bridge continues a tip if it starts within this many radii plus this many voxels of it.
TIP_RADII = 2
TIP_VOXELS = 3
SHORTEST_SECTION = 3.0  # voxels; a tip's calibre is measured over this length, or its diameter
WALL_VOXELS = 1.5  # how far beyond the inscribed radius a vessel's own wall may lie
# By up to so many voxels the inscribed radius falls short of the true one. In thick slices a
# cross-section's area overstates the radius, so less is allowed for.
OFF_CENTRE = 1.0
OFF_CENTRE_IN_THICK_SLICES = 0.4
USUALLY_OFF_CENTRE = 0.4  # in a volume, where no cross-section is measured


class VesselEnd(NamedTuple):
    """Lengths are in units of the finest voxel edge."""

    point: np.ndarray  # on the vessel's axis
    radius: float
    tangent: np.ndarray | None  # out of a tip, or None where the bridge meets a vessel's side


def find_ends(grid: PaddedGrid, ends: np.ndarray) -> tuple[VesselEnd, VesselEnd]:
    """The vessels at the two mask voxels, by flat index, that a bridge connects."""
    first, second = grid.points(ends)
    return find_end(grid, ends[0], second), find_end(grid, ends[1], first)


def find_end(grid: PaddedGrid, voxel: int, target: np.ndarray) -> VesselEnd:
    """The tip near a mask voxel that heads for the point `target`, or else the vessel's side."""
    tips = grid.graph.tips
    point = grid.points(np.asarray(voxel))
    for distance, tip in zip(*grid.graph.tip_tree.query(point, NEARBY_NODES), strict=True):
        if np.isinf(distance) or distance > TIP_RADII * tips.radii[tip] + TIP_VOXELS:
            continue
        ahead = target - tips.points[tip]
        continues = ahead @ tips.tangents[tip] >= TIP_COSINE * np.linalg.norm(ahead)
        if continues and grid.node_components[tips.nodes[tip]] == grid.components[voxel]:
            return measure_tip(grid, tip)
    return measure_side(grid, voxel)


def measure_side(grid: PaddedGrid, voxel: int) -> VesselEnd:
    graph = grid.graph
    point = grid.points(np.asarray(voxel))
    for distance, node in zip(*graph.node_tree.query(point, NEARBY_NODES), strict=True):
        if np.isfinite(distance) and grid.node_components[node] == grid.components[voxel]:
            return VesselEnd(graph.points[node], _calibre(grid, node), None)
    return VesselEnd(point, THINNEST, None)


def _calibre(grid: PaddedGrid, node: int) -> float:
    """The widest that the vessel is around a node, since the node itself may be off centre."""
    graph = grid.graph
    reach = graph.radii[node] + SHORTEST_SECTION
    around = np.array(graph.node_tree.query_ball_point(graph.points[node], reach))
    around = around[grid.node_components[around] == grid.node_components[node]]
    is_finely_sampled_volume = len(grid.shape) == 3 and grid.spacing.max() < COARSE_AXIS
    return float(graph.radii[around].max()) + USUALLY_OFF_CENTRE * is_finely_sampled_volume


def measure_tip(grid: PaddedGrid, tip: int) -> VesselEnd:
    """Centre and calibre from the voxels just behind a tip, which is finer than the skeleton."""
    point, node, tangent, inscribed = (values[tip] for values in grid.graph.tips)
    length = max(2 * inscribed, SHORTEST_SECTION)
    widest = inscribed + WALL_VOXELS
    voxels = grid.component_voxels_near(node, np.hypot(length, widest))
    offsets = voxels * grid.spacing - point
    along = offsets @ tangent
    across = offsets - along[:, None] * tangent
    in_section = (along <= 0) & (along > -length) & (np.linalg.norm(across, axis=1) <= widest)
    area = in_section.sum() * grid.spacing.prod() / length
    slack = OFF_CENTRE if grid.spacing.max() < COARSE_AXIS else OFF_CENTRE_IN_THICK_SLICES
    radius = np.clip(radius_of_cross_section(area, len(point)), THINNEST, inscribed + slack)
    return VesselEnd(point + across[in_section].mean(axis=0), float(radius), tangent)


def bridge_radii(first: VesselEnd, second: VesselEnd) -> tuple[float, float]:
    """Between two tips a bridge tapers. At a vessel's side it is as wide as the thinner one."""
    if first.tangent is not None and second.tangent is not None:
        return first.radius, second.radius
    thinner = min(first.radius, second.radius)
    return thinner, thinner
