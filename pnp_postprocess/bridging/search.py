"""The cheapest paths out of a mask, and the places where two of them meet.

Numba infers a list's type from its first item, so `[item][:0]` spells an empty list of that type.
"""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.compiled import kernel

LENGTH_PENALTY = 0.05  # per voxel, so that the shorter of two certain paths wins


class Steps(NamedTuple):
    """The moves to a neighbour in a padded grid."""

    offsets: np.ndarray
    weights: np.ndarray  # of each move in a path's cost
    lengths: np.ndarray  # in the units of the spacing


class Limits(NamedTuple):
    """Where the paths out of each component stop."""

    cost: np.ndarray  # the highest, per component
    probability: np.ndarray  # the lowest, per component
    length: float


class PathForest(NamedTuple):
    """Paths rooted in the mask. Each voxel that they reach is a node, with an entry per array."""

    voxel: np.ndarray
    parent: np.ndarray  # the node before it, or -1 at a root
    root: np.ndarray  # the mask voxel at which its path starts
    cost: np.ndarray
    length: np.ndarray
    lowest_probability: np.ndarray  # on its path


@kernel()
def grow_paths(
    seeds: np.ndarray,
    components: np.ndarray,
    passable: np.ndarray,
    probability: np.ndarray,
    steps: Steps,
    limits: Limits,
    node_at: np.ndarray,
    cheapest: np.ndarray,
) -> PathForest:
    """Dijkstra's search from all seeds at once.

    A move costs its weight times the sum of the negative log-probability and the length penalty.
    Paths wait in buckets of cost. No move is cheaper than a bucket is wide, so the order within
    one does not matter, and the time is linear in the voxels reached.

    `node_at` and `cheapest` come in as zeros. `node_at` leaves as 1 + each reached voxel's node.
    """
    voxels = [seeds[0]][:0]
    parents = [0][:0]
    roots = [seeds[0]][:0]
    costs = [0.0][:0]
    lengths = [0.0][:0]
    lowest_probabilities = [0.0][:0]
    bucket_width = LENGTH_PENALTY * steps.weights.min()
    bucket_count = int(limits.cost.max() / bucket_width) + 2
    buckets = [[(0, 0, 0.0, 0.0, 0.0, 0)][:0] for _ in range(bucket_count)]
    for at in seeds:
        buckets[0].append((at, at, 0.0, 0.0, 1.0, -1))
    for bucket in range(bucket_count - 1):
        for at, root, cost, length, lowest, parent in buckets[bucket]:
            if cost != cheapest[at]:  # a cheaper path came later
                continue
            node = len(voxels)
            voxels.append(at)
            parents.append(parent)
            roots.append(root)
            costs.append(cost)
            lengths.append(length)
            lowest_probabilities.append(lowest)
            node_at[at] = node + 1
            component = components[root]
            for move in range(len(steps.offsets)):
                to = at + steps.offsets[move]
                new_length = length + steps.lengths[move]
                if not passable[to] or new_length > limits.length:
                    continue
                if probability[to] < limits.probability[component]:
                    continue
                weight = steps.weights[move]
                # 1 - p is at most -log p, and spares most logarithms.
                if 0 < cheapest[to] <= cost + weight * (LENGTH_PENALTY + 1 - probability[to]):
                    continue
                move_cost = weight * (LENGTH_PENALTY - np.log(probability[to]))
                new_cost = np.float64(np.float32(cost + move_cost))  # as `cheapest` will hold it
                better = cheapest[to] == 0 or (new_cost < cheapest[to] and not node_at[to])
                if better and new_cost <= limits.cost[component]:
                    cheapest[to] = new_cost
                    buckets[max(int(new_cost / bucket_width), bucket + 1)].append(
                        (to, root, new_cost, new_length, min(lowest, probability[to]), node)
                    )
        buckets[bucket] = buckets[bucket][:0]
    return PathForest(
        np.array(voxels),
        np.array(parents),
        np.array(roots),
        np.array(costs),
        np.array(lengths),
        np.array(lowest_probabilities),
    )


@kernel()
def find_meetings(
    forest: PathForest,
    node_at: np.ndarray,
    components: np.ndarray,
    steps: Steps,
    loop_probability: float,
    max_length: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Touching pairs of nodes that would make a bridge, with its cost and length, cheapest first.

    Two paths out of the same component count only if neither falls below `loop_probability`, and
    their roots are not neighbours.
    """
    pairs = [(0, 0)][:0]
    costs = [0.0][:0]
    lengths = [0.0][:0]
    for a in range(len(forest.voxel)):
        if forest.parent[a] < 0:
            continue
        for move in range(len(steps.offsets)):
            b = node_at[forest.voxel[a] + steps.offsets[move]] - 1
            if b < 0 or b > a or forest.root[a] == forest.root[b]:
                continue
            length = forest.length[a] + forest.length[b] + steps.lengths[move]
            if length > max_length:
                continue
            if components[forest.root[a]] == components[forest.root[b]] and (
                min(forest.lowest_probability[a], forest.lowest_probability[b]) < loop_probability
                or forest.root[a] - forest.root[b] in steps.offsets
            ):
                continue
            pairs.append((a, b))
            costs.append(forest.cost[a] + forest.cost[b] + LENGTH_PENALTY * steps.weights[move])
            lengths.append(length)
    order = np.argsort(np.array(costs), kind="mergesort")
    nodes = np.empty((len(order), 2), np.int64)
    for row, pair in enumerate(order):
        nodes[row, 0], nodes[row, 1] = pairs[pair]
    return nodes, np.array(costs)[order], np.array(lengths)[order]


@kernel()
def trace(forest: PathForest, node: int) -> np.ndarray:
    """The voxels of a path, from `node` back to the last one outside the mask."""
    path = [forest.voxel[0]][:0]
    while forest.parent[node] >= 0:
        path.append(forest.voxel[node])
        node = forest.parent[node]
    return np.array(path)
