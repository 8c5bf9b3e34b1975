"""Gaps that the centerline alone shows: a tip that faces another tip, or a vessel's side.

They include the long gaps of thick vessels, which the reconnector does not close.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pnp_postprocess.bridging.course import Course, near_the_wall, smooth_course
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
CONE_COSINE = 0.8  # the least between a loose tip's tangent and a vessel that it nearly heads for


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
    """To the side of another component, which the tip's tangent runs into or narrowly misses."""
    point, node, tangent, radius = (values[tip] for values in grid.graph.tips)
    own = grid.node_components[node]
    reach = (GAP_RADII + 1) * radius + GAP_VOXELS
    hit = _first_hit(grid, point, tangent * reach, own)
    if hit is None and own != grid.largest_component:
        reach = (GAP_RADII + 1) * measure_tip(grid, tip).radius + GAP_VOXELS
        nodes = np.array(grid.graph.node_tree.query_ball_point(point, reach))
        ahead = grid.graph.points[nodes[grid.node_components[nodes] != own]] - point
        cosines = ahead @ tangent / np.linalg.norm(ahead, axis=1)
        if cosines.max(initial=0) >= CONE_COSINE:
            hit = _first_hit(grid, point, ahead[cosines.argmax()], own)
    if hit is None:
        return None
    start = measure_tip(grid, tip)
    side = near_the_wall(measure_side(grid, hit), grid.points(np.asarray(hit)), start.radius)
    return _gap_between(grid, start, side)


def _first_hit(grid: PaddedGrid, start: np.ndarray, span: np.ndarray, own: int) -> int | None:
    """The first voxel along a ray that belongs to a component other than `own`."""
    along = np.linspace(0, 1, int(np.linalg.norm(span) / RAY_STEP) + 2)
    ray = grid.voxels_at(start + along[:, None] * span)
    met = grid.components[ray]
    return next(iter(ray[(met != 0) & (met != own)].tolist()), None)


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
