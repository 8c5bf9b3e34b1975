"""Local walks in a flattened mask: asking what is near, and giving a path its width."""

import numpy as np

from pnp_postprocess.compiled import kernel


@kernel()
def is_within(pieces: np.ndarray, start: int, goal: int, offsets: np.ndarray, moves: int) -> bool:
    """Whether a walk of so many moves inside the mask leads from `start` to `goal`."""
    seen, ring = {start}, [start]
    for _ in range(moves):
        following = ring[:0]
        for at in ring:
            for offset in offsets:
                to = at + offset
                if to == goal:
                    return True
                if pieces[to] and to not in seen:
                    seen.add(to)
                    following.append(to)
        ring = following
    return False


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
    ring = [(at, np.float64(min(level, level * 2 * belief[at]))) for at in added]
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
