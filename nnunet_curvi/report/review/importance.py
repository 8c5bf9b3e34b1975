"""How much vessel depends on each change, by which the page orders them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from nnunet_curvi.io.history import Entry
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.skeleton import skeletonize


def connected_lengths(
    labels: np.ndarray, entries: Sequence[Entry], spacing: np.ndarray
) -> dict[str, float]:
    """By id, the length of centerline that is at stake, in the units of the spacing.

    For a bridge that is its smaller side, with all that the other made bridges attach to it, and
    0 if it closes a loop with those before it. For an extension or a removal, it is its own length.
    """
    if not entries:
        return {}
    components, count = label_components(labels)
    lengths = _centerline_lengths(labels, components, count, spacing)
    at_stake = {}
    sides = {}  # by a bridge's id: the components of its ends
    added: dict[tuple[int, ...], int] = {}  # the component from which an added voxel grew
    for entry in entries:
        change = entry.change
        if change.kind == "removal":
            at_stake[change.id] = lengths[np.unique(components[tuple(change.voxels.T)])].sum()
            continue
        ends = [int(components[at]) or added.get(at, 0) for at in map(tuple, change.ends.tolist())]
        added.update(dict.fromkeys(map(tuple, change.voxels.tolist()), ends[0]))
        if change.kind == "bridge":
            sides[change.id] = ends
        else:
            at_stake[change.id] = change.length
    made = {entry.change.id for entry in entries if entry.made}
    at_stake |= _smaller_sides(sides, made, lengths)
    return {name: round(float(length), 4) for name, length in at_stake.items()}


def _centerline_lengths(
    labels: np.ndarray, components: np.ndarray, count: int, spacing: np.ndarray
) -> np.ndarray:
    """By component. Each voxel of the skeleton counts as its mean step to a neighbour."""
    graph = CenterlineGraph(skeletonize(labels), labels != 0, spacing)
    nodes, neighbours = graph.links.nonzero()
    steps = np.linalg.norm(graph.points[nodes] - graph.points[neighbours], axis=1)
    owners = components[tuple(graph.voxels[nodes].T)]
    lengths = np.bincount(owners, steps / graph.degrees[nodes], minlength=count + 1).astype(float)
    lengths[1:] = lengths[1:].clip(spacing.min())
    return lengths


def _smaller_sides(
    sides: dict[str, list[int]], made: set[str], lengths: np.ndarray
) -> dict[str, float]:
    """Made bridges join the components into trees. Each splits one; a proposal joins two."""
    trees = DisjointSet({side for ends in sides.values() for side in ends})
    edges = {name: ends for name, ends in sides.items() if name in made and trees.merge(*ends)}
    top = len(lengths)  # an extra node above each tree's root, so that one search covers all
    links = np.array([*edges.values(), *([top, root] for root in trees if trees[root] == root)])
    links = links.reshape(-1, 2).astype(np.int32)
    forest = sparse.csr_array((np.ones(len(links)), tuple(links.T)), shape=(top + 1, top + 1))
    order, parents = csgraph.breadth_first_order(forest, top, directed=False)
    below = np.append(lengths, 0)
    for node in order[:0:-1]:
        below[parents[node]] += below[node]

    def smaller_side(name: str, one: int, other: int) -> float:
        if name in edges:
            part = below[one if parents[one] == other else other]
            return min(part, below[trees[one]] - part)
        return 0 if trees.connected(one, other) else min(below[trees[one]], below[trees[other]])

    return {name: smaller_side(name, *ends) for name, ends in sides.items()}
