"""Local walks in a flattened mask: asking what is near, and giving a path its width."""

import heapq

import numpy as np

from pnp_postprocess.compiled import kernel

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
def aim(
    pieces: np.ndarray,
    start: int,
    goal: int,
    offsets: np.ndarray,
    moves: int,
    height: int,
    width: int,
) -> float:
    """How squarely the mask at `start` points at `goal`: 1 for a tip that does, 0 for a flank.

    It is the mean cosine between the way to `goal` and the way from where a walk inward ends.
    """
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
    if len(seen) == 1:
        return 1.0
    a, b, c = _apart(start, goal, height, width)
    total = 0.0
    for at in ring:
        z, y, x = _apart(at, start, height, width)
        total += (a * z + b * y + c * x) / np.sqrt(max(z * z + y * y + x * x, 1))
    return total / len(ring) / np.sqrt(a * a + b * b + c * c)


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
    pieces: np.ndarray,
    path: np.ndarray,
    piece: int,
    group: np.ndarray,
    passable: np.ndarray,
    belief: np.ndarray,
    offsets: np.ndarray,
    faces: np.ndarray,
    width: int,
    level: float,
) -> np.ndarray:
    """Give a path to `piece`, and up to `width` voxels beside it where the belief holds up.

    Returns the voxels added. The widening never touches a piece that the path does not join.
    """
    added = [at for at in path if not pieces[at]]
    pieces[np.array(added)] = piece
    ring = [(at, np.float64(min(level, 0.75 * belief[at]))) for at in added]
    for _ in range(width):
        following = ring[:0]
        for at, enough in ring:
            for face in faces:
                to = at + face
                free = passable[to] and not pieces[to] and belief[to] >= enough
                if free and not touches_another(pieces, to, offsets, group, group[piece]):
                    pieces[to] = piece
                    added.append(to)
                    following.append((to, enough))
        ring = following
    return np.array(added)
