"""The measurements of one class's mask."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from nnunet_curvi.measurement.curves import arc_lengths, points_at
from nnunet_curvi.measurement.hierarchy import Link, Place, arrange
from nnunet_curvi.measurement.lumen import Lumen
from nnunet_curvi.measurement.stenosis import find_stenosis, radius_profile
from nnunet_curvi.measurement.trace import Trace
from nnunet_curvi.measurement.tracing import trace_branches
from pnp_postprocess.core.grid import as_triple, bounding_box
from pnp_postprocess.morphology.branches import find_branches

MARGIN = 2  # voxels of background around the crop, so that only the image's edge cuts a vessel


@dataclass(frozen=True)
class Centerline:
    """One branch, from its parent outward, with points about a voxel apart.

    Attributes:
        points: `(n, ndim)`, as fractional indices in the array's axis order.
        radii: at each point, in the spacing's unit.
        bridged: whether each point lies in what refinement added.
    """

    points: np.ndarray
    radii: np.ndarray
    bridged: np.ndarray


class MeasuredBranch(NamedTuple):
    centerline: Centerline
    vertices: tuple[int, int]  # the junctions or free ends at its first and last point
    parent: int | None  # an index into the tree's branches
    values: dict[str, float | int | None]  # by the columns of `branches.csv`


class Tree(NamedTuple):
    branches: list[MeasuredBranch]
    components: int


class _Bridges:
    """The added voxels of a lumen."""

    def __init__(self, voxels: np.ndarray, lumen: Lumen) -> None:
        self._lumen = lumen
        voxels = as_triple(voxels, 0)
        self._added = np.zeros(lumen.volume.shape, np.uint8)
        self._added[tuple(voxels.T)] = 1
        self._search = KDTree(voxels * lumen.edges)

    def contain(self, points: np.ndarray) -> np.ndarray:
        """Whether most of the vessel right around each point was added."""
        added, whole = (
            ndimage.map_coordinates(volume, (points / self._lumen.edges).T, float, 1, "nearest")
            for volume in (self._added, self._lumen.volume)
        )
        return added > whole / 2

    def are_near(self, points: np.ndarray, distance: float) -> np.ndarray:
        return np.isfinite(self._search.query(points, distance_upper_bound=distance)[0])


def measure_tree(mask: np.ndarray, spacing: np.ndarray, added: np.ndarray | None) -> Tree:
    """`added` has the indices of the voxels that refinement added, to this class or any other."""
    if not mask.any():
        return Tree([], 0)
    box = bounding_box(mask, MARGIN)
    corner = np.array([side.start for side in box])
    cropped = mask[box].copy()
    found = find_branches(cropped, spacing)
    cropped[tuple(found.filled.T)] = True
    lumen = Lumen(cropped, spacing)
    own = [] if added is None else added[mask[tuple(added.T)]] - corner
    bridges = _Bridges(np.asarray(own), lumen) if len(own) else None
    traces = trace_branches(found.branches, lumen, float(spacing.min()))
    places = arrange([Link(t.vertices, arc_lengths(t.points())[-1], t.radius) for t in traces])
    numbers = {place.branch: number for number, place in enumerate(places)}
    branches = []
    for place in places:
        trace = traces[place.branch]
        start, end = trace.vertices
        line, values = _measure_branch(trace, place.side, bridges, float(spacing.min()))
        values |= {
            "generation": place.generation,
            "component": place.component + 1,
            "angle": _branching_angle(place, traces),
            "free_ends": sum(trace.free),
        }
        if added is None:
            values["bridged"] = None
        branches.append(
            MeasuredBranch(
                Centerline(line.points[:, -mask.ndim :] + corner, line.radii, line.bridged),
                (end, start) if place.side else (start, end),
                None if place.parent is None else numbers[place.parent],
                values,
            )
        )
    return Tree(branches, found.components)


def _measure_branch(
    trace: Trace, side: int, bridges: _Bridges | None, finest: float
) -> tuple[Centerline, dict[str, float | int | None]]:
    """The centerline starts at `side`, and its points are indices of the lumen's volume."""
    lumen = trace.lumen
    outward = slice(None, None, -1 if side else 1)
    course = trace.points()[outward].copy()
    core = trace.core[outward].copy()
    radii = radius_profile(trace.radii, lumen.ndim, lumen.coarsest)[outward]
    along_course = arc_lengths(course)
    length = float(along_course[-1])
    along = np.linspace(0, length, int(length) + 2)
    along_core = arc_lengths(core)
    middle = len(core) // 2
    nearest = np.linalg.norm(course - core[middle], axis=1).argmin()
    along_core = (along_core + along_course[nearest] - along_core[middle]).clip(0, length)
    points = points_at(course, along_course, along)

    bridged = np.zeros(len(points), bool)
    clear = np.ones(len(core), bool)
    if bridges:
        bridged = bridges.contain(points)
        # The stumps of a broken vessel are rounded, so they are no evidence of its width either.
        clear = ~bridges.are_near(core, trace.radius + lumen.coarsest)
    known = radii[clear] if clear.any() else radii
    stenosis = find_stenosis(radii, clear, trace.free[outward], lumen.coarsest)
    chord = math.dist(course[0], course[-1])
    is_open = not trace.is_closed and chord > 0
    values = {
        "length": length * finest,
        "mean_radius": float(known.mean()) * finest,
        "least_radius": float(known.min()) * finest,
        "stenosis": stenosis.percent if stenosis else None,
        "stenosis_at": float(along_core[stenosis.point]) * finest
        if stenosis and round(stenosis.percent, 4)  # the taper's fit leaves rounding errors
        else None,
        "tortuosity": max(length / chord, 1.0) if is_open else None,
        "bridged": 100 * float((bridged[1:].mean() + bridged[:-1].mean()) / 2),
    }
    line = Centerline(points / lumen.edges, np.interp(along, along_core, radii) * finest, bridged)
    return line, values


def _branching_angle(place: Place, traces: list[Trace]) -> float | None:
    """In degrees, by which the branch turns away from its parent's course."""
    if place.parent is None:
        return None
    arriving = traces[place.parent].axes[place.parent_side].direction
    leaving = -traces[place.branch].axes[place.side].direction
    return math.degrees(math.acos(min(max(float(arriving @ leaving), -1), 1)))
