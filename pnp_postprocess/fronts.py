"""The cheapest paths out of a mask, and the places where two of them meet."""

import heapq
from typing import NamedTuple

import numpy as np

from pnp_postprocess.compiled import kernel

TOLL = 0.05  # per voxel, so that the shorter of two certain paths wins


class Steps(NamedTuple):
    """The moves to a neighbour in a flattened array that has a closed border."""

    offsets: np.ndarray
    efforts: np.ndarray  # what a move weighs in a path's cost
    lengths: np.ndarray  # in the units of the spacing


class Limits(NamedTuple):
    """Where the paths out of each piece stop."""

    cost: np.ndarray  # per piece
    belief: np.ndarray  # per piece
    length: float


class Fronts(NamedTuple):
    """A forest of paths rooted in the mask, with one entry per voxel that it reached."""

    voxel: np.ndarray
    parent: np.ndarray  # -1 at a root
    root: np.ndarray  # the mask voxel at which the path starts
    cost: np.ndarray
    length: np.ndarray
    weakest: np.ndarray  # the lowest belief on the path


@kernel()
def _surprise(belief: float) -> float:
    return TOLL - np.log(belief)


@kernel()
def spread(
    seeds: np.ndarray,
    pieces: np.ndarray,
    passable: np.ndarray,
    belief: np.ndarray,
    steps: Steps,
    limits: Limits,
    entry: np.ndarray,
    cheapest: np.ndarray,
) -> Fronts:
    """Dijkstra's search from all seeds at once, at -log(belief) per unit of effort.

    `entry` and `cheapest` come in as zeros. `entry` leaves as 1 + each voxel's place in the result.
    """
    voxel, parent, root = [seeds[0]][:0], [0][:0], [seeds[0]][:0]
    cost, length, weakest = [0.0][:0], [0.0][:0], [0.0][:0]
    queue = [(0.0, 0, 0, 0)][:0]
    waiting = 0
    while waiting < len(seeds) or queue:
        if waiting < len(seeds):
            at, price, far, low, before = seeds[waiting], 0.0, 0.0, 1.0, -1
            root.append(at)
            waiting += 1
        else:
            price, at, before, move = heapq.heappop(queue)
            if entry[at]:
                continue
            far, low = length[before] + steps.lengths[move], min(weakest[before], belief[at])
            root.append(root[before])
        voxel.append(at)
        parent.append(before)
        cost.append(price)
        length.append(far)
        weakest.append(low)
        entry[at], piece = len(voxel), pieces[root[-1]]
        for move in range(len(steps.offsets)):
            to = at + steps.offsets[move]
            believed = passable[to] and belief[to] >= limits.belief[piece]
            if believed and not entry[to] and far + steps.lengths[move] <= limits.length:
                total = np.float32(price + steps.efforts[move] * _surprise(belief[to]))
                if total <= limits.cost[piece] and (cheapest[to] == 0 or total < cheapest[to]):
                    cheapest[to] = total
                    heapq.heappush(queue, (np.float64(total), to, len(voxel) - 1, move))
    return Fronts(
        np.array(voxel),
        np.array(parent),
        np.array(root),
        np.array(cost),
        np.array(length),
        np.array(weakest),
    )


@kernel()
def meetings(
    fronts: Fronts,
    entry: np.ndarray,
    pieces: np.ndarray,
    steps: Steps,
    loop_belief: float,
    max_length: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Touching pairs of paths that would make a bridge, with its cost and length, cheapest first.

    Paths out of one piece count only if all of both is believed, and their roots lie apart.
    """
    pairs, costs, lengths = [(0, 0)][:0], [0.0][:0], [0.0][:0]
    for a in range(len(fronts.voxel)):
        if fronts.parent[a] < 0:
            continue
        for move in range(len(steps.offsets)):
            b = entry[fronts.voxel[a] + steps.offsets[move]] - 1
            if b < 0 or b > a or fronts.root[a] == fronts.root[b]:
                continue
            length = fronts.length[a] + fronts.length[b] + steps.lengths[move]
            if length > max_length:
                continue
            if pieces[fronts.root[a]] == pieces[fronts.root[b]] and (
                min(fronts.weakest[a], fronts.weakest[b]) < loop_belief
                or fronts.root[a] - fronts.root[b] in steps.offsets
            ):
                continue
            pairs.append((a, b))
            costs.append(fronts.cost[a] + fronts.cost[b] + TOLL * steps.efforts[move])
            lengths.append(length)
    order = np.argsort(np.array(costs), kind="mergesort")
    ends = np.empty((len(order), 2), np.int64)
    for i, k in enumerate(order):
        ends[i, 0], ends[i, 1] = pairs[k]
    return ends, np.array(costs)[order], np.array(lengths)[order]


@kernel()
def trace(fronts: Fronts, end: int) -> np.ndarray:
    """The voxels of a path, from `end` back to the last one outside the mask."""
    path = [fronts.voxel[0]][:0]
    while fronts.parent[end] >= 0:
        path.append(fronts.voxel[end])
        end = fronts.parent[end]
    return np.array(path)
