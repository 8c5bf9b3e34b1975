"""Local walks in a flattened mask: asking what is near, and giving a path its width."""

import heapq

import numpy as np

from pnp_postprocess.core.compiled import kernel

MOST_VISITS = 5000  # bounds each walk, whatever the thickness of the mask


@kernel()
def _apart(one: int, other: int, height: int, width: int) -> tuple[int, int, int]:
    z = other // (height * width) - one // (height * width)
    return z, other // width % height - one // width % height, other % width - one % width


@kernel()
def is_within(
    pieces: np.ndarray,
    start: int,
    goal: int,
    offsets: np.ndarray,
    moves: int,
    height: int,
    width: int,
) -> bool:
    """Whether a walk of so many moves inside the mask leads from `start` to `goal` (by A*).

    In doubt it says yes, so that no bridge is built.
    """
    taken, queue = {start: 0}, [(0, 0, start)]
    while queue and len(taken) < MOST_VISITS:
        at = heapq.heappop(queue)[2]
        far = taken[at] + 1
        for offset in offsets:
            to = at + offset
            if to == goal:
                return True
            if pieces[to] and (to not in taken or far < taken[to]):
                z, y, x = _apart(to, goal, height, width)
                least = far + max(abs(z), abs(y), abs(x))
                if least <= moves:
                    taken[to] = far
                    heapq.heappush(queue, (least, z * z + y * y + x * x, to))
    return len(queue) > 0


@kernel()
def walk_inward(pieces: np.ndarray, start: int, offsets: np.ndarray, moves: int) -> np.ndarray:
    """The voxels at which walks of so many moves inside the mask end."""
    seen, ring = {start}, [start]
    for _ in range(moves):
        following = ring[:0]
        for at in ring:
            for offset in offsets:
                if pieces[at + offset] and at + offset not in seen:
                    seen.add(at + offset)
                    following.append(at + offset)
        if not following or len(seen) > MOST_VISITS:
            break
        ring = following
    return np.array(ring)


@kernel()
def distance_to(
    pieces: np.ndarray, voxel: np.ndarray, group: np.ndarray, wanted: int, limit: int
) -> float:
    """From a voxel of a volume of pieces to the group `wanted`, if under `limit`."""
    nearest = limit * limit
    cz, cy, cx = voxel
    for z in range(max(cz - limit, 0), min(cz + limit + 1, pieces.shape[0])):
        for y in range(max(cy - limit, 0), min(cy + limit + 1, pieces.shape[1])):
            across = (z - cz) ** 2 + (y - cy) ** 2
            if across < nearest:
                for x in range(max(cx - limit, 0), min(cx + limit + 1, pieces.shape[2])):
                    if pieces[z, y, x] and group[pieces[z, y, x]] == wanted:
                        nearest = min(nearest, across + (x - cx) ** 2)
    return np.sqrt(nearest)


@kernel()
def touches_another(
    pieces: np.ndarray, at: int, offsets: np.ndarray, group: np.ndarray, own: int
) -> bool:
    """Whether a neighbour belongs to a piece outside the group `own`."""
    for offset in offsets:  # noqa: SIM110  # Numba has no generator expressions
        if pieces[at + offset] and group[pieces[at + offset]] != own:
            return True
    return False


@kernel()
def paint(
    layers: tuple[np.ndarray, np.ndarray, np.ndarray],
    steps: tuple[np.ndarray, np.ndarray, int, int],
    path: np.ndarray,
    ends: np.ndarray,
    piece: int,
    group: np.ndarray,
    reach: int,
    level: float,
) -> np.ndarray:
    """Give a path to `piece`, and up to `reach` voxels beside it where the belief holds up.

    The widening stays between the two ends, and never touches a piece that the path does not join.
    """
    pieces, passable, belief = layers
    offsets, faces, height, width = steps
    a, b, c = _apart(ends[0], ends[1], height, width)
    span = np.sqrt(a * a + b * b + c * c)
    added = [at for at in path if not pieces[at]]
    pieces[np.array(added)] = piece
    ring = [(at, np.float64(min(level, 0.75 * belief[at]))) for at in added]
    for step in range(reach):
        following = ring[:0]
        for at, enough in ring:
            if enough < level and 3 * step >= reach:  # a doubtful path stays thin
                continue
            for face in faces:
                to = at + face
                z, y, x = _apart(ends[0], to, height, width)
                between = -1 <= (a * z + b * y + c * x) / span <= span + 1
                free = between and passable[to] and not pieces[to] and belief[to] >= enough
                if free and not touches_another(pieces, to, offsets, group, group[piece]):
                    pieces[to] = piece
                    added.append(to)
                    following.append((to, enough))
        ring = following
    return np.array(added)
