"""Gaps that the centerline alone shows: a tip that faces another tip, or a vessel's side.

They include the long gaps of thick vessels, which the reconnector does not close.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pnp_postprocess.bridging.course import Course, smooth_course
from pnp_postprocess.bridging.ends import VesselEnd, measure_side, measure_tip
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.morphology.graph import CenterlineGraph

FACING_COSINE = 0.55  # the least between each tip's tangent and the line to the other tip
# The longest gap between two tips is this many of the thinner one's radii, plus so many voxels.
GAP_RADII = 10
GAP_VOXELS = 4
NEARBY_TIPS = 12
THINNEST_AT_A_SIDE = 1.2  # voxels of radius; a thinner tip's tangent is too unsure to aim by
RAY_STEP = 0.5  # voxels


class FacingGap(NamedTuple):
    whole_path: np.ndarray  # flat indices, from a mask voxel to a mask voxel
    vessels: tuple[VesselEnd, VesselEnd]
    course: Course


def facing_tips(graph: CenterlineGraph) -> np.ndarray:
    """The pairs `(n, 2)` of tips that head for each other, the nearest first."""
    tips = graph.tips
    if not len(tips.nodes):
        return np.empty((0, 2), int)
    distances, others = graph.tip_tree.query(tips.points, NEARBY_TIPS)
    first, rank = np.nonzero(np.isfinite(distances) & (distances > 0))
    second, distances = others[first, rank], distances[first, rank]
    directions = (tips.points[second] - tips.points[first]) / distances[:, None]
    facing = (directions * tips.tangents[first]).sum(axis=1) >= FACING_COSINE
    facing &= (directions * tips.tangents[second]).sum(axis=1) <= -FACING_COSINE
    radii = tips.radii[[first, second]]
    facing &= distances - radii.sum(axis=0) <= GAP_RADII * radii.min(axis=0) + GAP_VOXELS
    pairs = np.sort(np.stack([first, second], axis=1)[facing], axis=1)
    pairs = pairs[np.argsort(distances[facing], kind="stable")]
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def find_facing_gaps(grid: PaddedGrid) -> Iterator[FacingGap]:
    """Tip to tip first. Each tip has one gap at most."""
    used: set[int] = set()
    for first, second in facing_tips(grid.graph).tolist():
        if used.isdisjoint((first, second)) and (
            gap := _gap_between(grid, measure_tip(grid, first), measure_tip(grid, second))
        ):
            used.update((first, second))
            yield gap
    for tip in np.flatnonzero(grid.graph.tips.radii >= THINNEST_AT_A_SIDE).tolist():
        if tip not in used and (gap := _gap_ahead(grid, tip)):
            yield gap


def _gap_ahead(grid: PaddedGrid, tip: int) -> FacingGap | None:
    """To the side of another component, which the tip's tangent runs into."""
    point, node, tangent, radius = (values[tip] for values in grid.graph.tips)
    along = np.arange(0, (GAP_RADII + 1) * radius + GAP_VOXELS, RAY_STEP)
    ray = grid.voxels_at(point + along[:, None] * tangent)
    met = grid.components[ray]
    hits = ray[(met != 0) & (met != grid.node_components[node])]
    if not len(hits):
        return None
    side = measure_side(grid, hits[0])._replace(point=grid.points(hits[0]))
    return _gap_between(grid, measure_tip(grid, tip), side)


def _gap_between(grid: PaddedGrid, first: VesselEnd, second: VesselEnd) -> FacingGap | None:
    """None unless the smooth course leaves the mask exactly once, and may run where it does."""
    course = smooth_course(first, second)
    voxels = grid.voxels_at(course.points)
    voxels = voxels[np.append(True, np.diff(voxels) != 0)]
    inside = np.flatnonzero(grid.components[voxels])
    (breaks,) = np.nonzero(np.diff(inside) > 1)
    if len(breaks) != 1:
        return None
    whole_path = voxels[inside[breaks[0]] : inside[breaks[0] + 1] + 1]
    if not grid.passable[whole_path[1:-1]].all():
        return None
    return FacingGap(whole_path, (first, second), course)
