"""Local walks in a padded grid of components, to ask what lies near a voxel."""

import heapq

import numpy as np

from pnp_postprocess.core.compiled import kernel

MOST_VISITS = 5000  # bounds each walk, whatever the thickness of the mask


@kernel()
def displacement(start: int, end: int, height: int, width: int) -> tuple[int, int, int]:
    """The vector (z, y, x) between two flat indices."""
    z = end // (height * width) - start // (height * width)
    y = end // width % height - start // width % height
    x = end % width - start % width
    return z, y, x


@kernel()
def is_connected_within(
    components: np.ndarray,
    start: int,
    goal: int,
    offsets: np.ndarray,
    moves: int,
    height: int,
    width: int,
) -> bool:
    """Whether a walk of so many moves inside the mask leads from `start` to `goal` (by A*).

    If it runs out of visits it says yes, so that no bridge is built.
    """
    moves_to = {start: 0}
    queue = [(0, 0, start)]
    while queue and len(moves_to) < MOST_VISITS:
        at = heapq.heappop(queue)[2]
        walked = moves_to[at] + 1
        for offset in offsets:
            to = at + offset
            if to == goal:
                return True
            if components[to] and (to not in moves_to or walked < moves_to[to]):
                z, y, x = displacement(to, goal, height, width)
                lower_bound = walked + max(abs(z), abs(y), abs(x))
                if lower_bound <= moves:
                    moves_to[to] = walked
                    heapq.heappush(queue, (lower_bound, z * z + y * y + x * x, to))
    return len(queue) > 0


@kernel()
def walk_inward(components: np.ndarray, start: int, offsets: np.ndarray, moves: int) -> np.ndarray:
    """The voxels at which walks of so many moves inside the mask end."""
    seen = {start}
    front = [start]
    for _ in range(moves):
        next_front = front[:0]
        for at in front:
            for offset in offsets:
                if components[at + offset] and at + offset not in seen:
                    seen.add(at + offset)
                    next_front.append(at + offset)
        if not next_front or len(seen) > MOST_VISITS:
            break
        front = next_front
    return np.array(front)


@kernel()
def distance_to_group(
    volume: np.ndarray, voxel: np.ndarray, group_of: np.ndarray, group: int, limit: int
) -> float:
    """In voxels, from the index (z, y, x) of a volume of components to a group, up to `limit`."""
    nearest = limit * limit
    cz, cy, cx = voxel
    for z in range(max(cz - limit, 0), min(cz + limit + 1, volume.shape[0])):
        for y in range(max(cy - limit, 0), min(cy + limit + 1, volume.shape[1])):
            across = (z - cz) ** 2 + (y - cy) ** 2
            if across < nearest:
                for x in range(max(cx - limit, 0), min(cx + limit + 1, volume.shape[2])):
                    if volume[z, y, x] and group_of[volume[z, y, x]] == group:
                        nearest = min(nearest, across + (x - cx) ** 2)
    return np.sqrt(nearest)
