"""The cheapest paths out of a mask, and the places where two of them meet."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.compiled import kernel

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

    Paths wait in buckets of cost. No move is cheaper than a bucket is wide, so the order within
    one does not matter, and the time is linear in the voxels reached.

    `entry` and `cheapest` come in as zeros. `entry` leaves as 1 + each voxel's place in the result.
    """
    voxel, parent, root = [seeds[0]][:0], [0][:0], [seeds[0]][:0]
    cost, length, weakest = [0.0][:0], [0.0][:0], [0.0][:0]
    width = TOLL * steps.efforts.min()
    buckets = [[(0, 0, 0.0, 0.0, 0.0, 0)][:0] for _ in range(int(limits.cost.max() / width) + 2)]
    for at in seeds:
        buckets[0].append((at, at, 0.0, 0.0, 1.0, -1))
    for number in range(len(buckets) - 1):
        for at, origin, price, far, low, before in buckets[number]:
            if price != cheapest[at]:  # a cheaper path came later
                continue
            voxel.append(at)
            parent.append(before)
            root.append(origin)
            cost.append(price)
            length.append(far)
            weakest.append(low)
            entry[at], piece = len(voxel), pieces[origin]
            for move in range(len(steps.offsets)):
                to, further = at + steps.offsets[move], far + steps.lengths[move]
                if not passable[to] or further > limits.length or belief[to] < limits.belief[piece]:
                    continue
                # 1 - b is at most -log b, and spares most logarithms.
                if 0 < cheapest[to] <= price + steps.efforts[move] * (TOLL + 1 - belief[to]):
                    continue
                total = np.float64(np.float32(price + steps.efforts[move] * _surprise(belief[to])))
                better = cheapest[to] == 0 or (total < cheapest[to] and not entry[to])
                if better and total <= limits.cost[piece]:
                    cheapest[to] = total
                    buckets[max(int(total / width), number + 1)].append(
                        (to, origin, total, further, min(low, belief[to]), len(voxel) - 1)
                    )
        buckets[number] = buckets[number][:0]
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
