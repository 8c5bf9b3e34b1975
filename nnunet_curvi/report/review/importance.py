"""How much vessel depends on each change, by which the page orders them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from nnunet_curvi.io.history import Entry, flat_indices
from pnp_postprocess.core.grid import neighbour_offsets
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.skeleton import skeletonize


def connected_lengths(
    labels: np.ndarray, entries: Sequence[Entry], spacing: np.ndarray
) -> dict[str, float]:
    """By id, the length of centerline that is at stake, in the units of the spacing.

    For a bridge that is its smaller side, with all that the other made bridges attach to it, and
    0 if it closes a loop with those before it. For an extension or a removal, it is its own
    length. An extension without a path has none.
    """
    components, count = label_components(labels)
    nodes, steps = _centerline_steps(labels, spacing)
    lengths = np.bincount(components.flat[nodes], steps, minlength=count + 1).astype(float)
    lengths[1:] = lengths[1:].clip(spacing.min())
    step_at = dict(zip(nodes.tolist(), steps.tolist(), strict=True))
    added: dict[int, int] = {}  # by flat index: the component from which an added voxel grew

    def flat(voxels: np.ndarray) -> list[int]:
        return np.unique(flat_indices(voxels, labels.shape)).tolist()

    at_stake = {}
    sides = {}  # by a bridge's id: the two components that it joins
    for change in (entry.change for entry in entries):
        if change.kind == "removal":
            removed = sum(step_at.get(at, 0) for at in flat(change.voxels))
            at_stake[change.id] = max(removed, spacing.min())
        elif len(change.path):
            ends = flat_indices(change.ends, labels.shape).tolist()
            joined = [int(components.flat[at]) or added.get(at, 0) for at in ends]
            added.update(dict.fromkeys(flat(change.voxels), joined[0]))
            if change.kind == "bridge":
                sides[change.id] = joined
            else:
                at_stake[change.id] = change.length
        elif change.kind == "bridge":
            around = flat(change.voxels[:, None] + neighbour_offsets(labels.ndim))
            touched = np.unique(components.flat[around])
            sides[change.id] = np.resize(touched[np.argsort(-lengths[touched])], 2).tolist()
    made = {entry.change.id for entry in entries if entry.made}
    at_stake |= _smaller_sides(sides, made, lengths)
    return {name: round(float(length), 4) for name, length in at_stake.items()}


def _centerline_steps(labels: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the skeleton, and the mean step from each to its neighbours."""
    graph = CenterlineGraph(skeletonize(labels), labels != 0, spacing)
    nodes, neighbours = graph.links.nonzero()
    steps = np.linalg.norm(graph.points[nodes] - graph.points[neighbours], axis=1)
    means = np.bincount(nodes, steps / graph.degrees[nodes], minlength=len(graph.voxels))
    return flat_indices(graph.voxels, labels.shape), means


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
