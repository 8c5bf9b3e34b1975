"""Turn a path and its course into voxels."""

import numpy as np

from pnp_postprocess.bridging.course import Course
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.walks import displacement
from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import as_triple

# A thin vessel's tip fades, and so understates its calibre. The refined probability may widen a
# tube up to this radius, where it reaches this share of its median on the path, and this much.
WIDENED_RADIUS = {2: 1.5, 3: 1.0}  # in a volume, 1.5 would make a thread nine voxels thick
WALL_SHARE = 0.3
LOWEST_WALL = 0.12


def rasterize(
    grid: PaddedGrid,
    components: np.ndarray,
    group_of: np.ndarray,
    *,
    path: np.ndarray,
    course: Course,
    component: int,
) -> np.ndarray:
    """Add a path to `component` in `components`, and return the voxels that were not yet set.

    The path grows, face to face, into the tube around its course. What it gains never touches a
    component of another group.
    """
    wall = max(WALL_SHARE * np.median(grid.refined_probability[path[1:]]), LOWEST_WALL)
    return _rasterize(
        (components, grid.passable, group_of, grid.refined_probability),
        (grid.offsets, grid.faces, *grid.shape[-2:]),
        path,
        as_triple(course.points + grid.spacing, 0.0),  # the grid has a border of one voxel
        course.radii,
        (float(wall), WIDENED_RADIUS[grid.mask.ndim]),
        as_triple(grid.spacing, 1.0),
        int(component),
    )


def face_connected(grid: PaddedGrid, components: np.ndarray, path: np.ndarray) -> np.ndarray:
    """The path with each diagonal step taken axis by axis, through the most probable voxels.

    A path from a vessel that is itself connected only diagonally stays as it is.
    """
    if not components[path[0] + grid.faces].any():
        return path
    strides = np.abs(grid.faces[: len(grid.shape)])
    steps = np.diff(grid.indices(path), axis=0) * strides
    connected = [int(path[0])]
    for goal, moves in zip(path[1:].tolist(), steps.tolist(), strict=True):
        moves = [move for move in moves if move]
        while len(moves) > 1:
            at = connected[-1]
            free = [m for m in moves if components[at + m] or grid.passable[at + m]]
            if not free:
                break
            best = max(
                free, key=lambda m: (components[at + m] != 0, grid.refined_probability[at + m])
            )
            moves.remove(best)
            connected.append(at + best)
        connected.append(goal)
    return np.array(connected)


@kernel()
def _rasterize(
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    geometry: tuple[np.ndarray, np.ndarray, int, int],
    path: np.ndarray,
    points: np.ndarray,
    radii: np.ndarray,
    widening: tuple[float, float],
    spacing: np.ndarray,
    component: int,
) -> np.ndarray:
    components, passable, group_of, probability = arrays
    offsets, faces, height, width = geometry
    wall, widened_radius = widening
    added = [path[0]][:0]
    for at in path:
        if not components[at]:
            components[at] = component
            added.append(at)
    grown = 0
    while grown < len(added):
        for face in faces:
            to = added[grown] + face
            if components[to] or not passable[to]:
                continue
            z, y, x = displacement(0, to, height, width)
            least_radius = widened_radius if probability[to] >= wall else 0.0
            if _is_in_tube(
                z * spacing[0], y * spacing[1], x * spacing[2], points, radii, least_radius
            ) and not _touches_another_group(
                components, to, offsets, group_of, group_of[component]
            ):
                components[to] = component
                added.append(to)
        grown += 1
    return np.array(added)


@kernel()
def _is_in_tube(
    z: float, y: float, x: float, points: np.ndarray, radii: np.ndarray, least_radius: float
) -> bool:
    """The tube's ends are flat, so that it does not thicken the vessels that it joins."""
    nearest = 0
    least = np.inf
    for i in range(len(points)):
        squared = (points[i, 0] - z) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - x) ** 2
        if squared < least:
            nearest, least = i, squared
    return 0 < nearest < len(points) - 1 and least <= max(radii[nearest], least_radius) ** 2


@kernel()
def _touches_another_group(
    components: np.ndarray, at: int, offsets: np.ndarray, group_of: np.ndarray, group: int
) -> bool:
    for offset in offsets:  # noqa: SIM110  # Numba has no generator expressions
        if components[at + offset] and group_of[components[at + offset]] != group:
            return True
    return False
