"""A mask's centerline, divided into branches that run between junctions and free ends."""

from dataclasses import dataclass
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph

from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.orientation import CanonicalOrientation
from pnp_postprocess.morphology.components import split_by_component
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.skeleton import lee_skeleton, skeletonize

SMALLEST_SHELL = 6  # skeleton voxels around a cavity
MAX_JUNCTION_VOXELS = 200_000  # the vessels of a whole lung have about 3,000


@dataclass(frozen=True)
class Branch:
    voxels: np.ndarray  # indices `(n, ndim)` in the mask, from `start` to `end`
    radii: np.ndarray  # of the largest ball around each, in the units of the spacing
    start: int  # the number of a junction or a free end. A ring starts where it ends
    end: int


@dataclass(frozen=True)
class Branches:
    branches: list[Branch]
    components: int  # with those that are too small or round to have a branch
    cavities: np.ndarray  # indices `(n, ndim)` of enclosed background, which counts as vessel


def find_branches(mask: np.ndarray, spacing: np.ndarray) -> Branches:
    """The branches of a 2D or 3D mask, whichever way it is turned. Loops are kept.

    Spurs are pruned, and junctions that lie within a radius of each other are one.
    """
    if not mask.any():
        return Branches([], 0, np.empty((0, mask.ndim), int))
    orientation = CanonicalOrientation(mask, spacing / spacing.min(), margin=1)
    turned = orientation.view(mask)
    edges = spacing[orientation.order]
    centerline = _centerline(turned, edges)
    cavities = _cavities(centerline, turned)
    if len(cavities):
        turned[tuple(cavities.T)] = True
        centerline = _centerline(turned, edges)
    graph = _BranchGraph(centerline)
    graph.prune_spurs(coarseness=float(np.ptp(spacing)))
    graph.merge_close_junctions()
    branches = [
        Branch(orientation.original(centerline.voxels[path]), centerline.radii[path], start, end)
        for path, start, end in graph.paths()
    ]
    components = nx.number_connected_components(graph.graph)
    return Branches(branches, components, orientation.original(cavities))


def branch_voxels(mask: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    """The indices `(n, ndim)` of each branch's centerline. A junction is in all that meet there.

    >>> mask = np.zeros((40, 40), bool)
    >>> mask[5:8] = mask[5:, 19:22] = True
    >>> len(branch_voxels(mask, np.ones(2)))
    3
    """
    found = find_branches(mask.astype(bool, copy=False), np.asarray(spacing, float))
    return [branch.voxels for branch in found.branches]


def _centerline(mask: np.ndarray, spacing: np.ndarray) -> CenterlineGraph:
    skeleton = skeletonize(mask) if mask.ndim == 2 else lee_skeleton(mask, keep_ribbons=True)
    centerline = CenterlineGraph(skeleton, mask, spacing)
    if np.count_nonzero(centerline.degrees > 2) > MAX_JUNCTION_VOXELS:
        raise InputError(
            f"The mask's centerline has over {MAX_JUNCTION_VOXELS:,} junction voxels, as noise or "
            "a sponge has. Remove the noise, or split the mask."
        )
    return centerline


def _junctions(centerline: CenterlineGraph) -> list[np.ndarray]:
    """The nodes of each cluster of nodes that have three links or more."""
    nodes = np.flatnonzero(centerline.degrees > 2)
    _, clusters = csgraph.connected_components(centerline.links[nodes][:, nodes], directed=False)
    return split_by_component(nodes, clusters)


def _cavities(centerline: CenterlineGraph, mask: np.ndarray) -> np.ndarray:
    """Thinning leaves a shell around a cavity. To look only there saves a pass over the volume."""
    found = [np.empty((0, mask.ndim), int)]
    for nodes in _junctions(centerline) if mask.ndim == 3 else []:
        if len(nodes) >= SMALLEST_SHELL:
            voxels = centerline.voxels[nodes]
            corner = voxels.min(axis=0)
            part = mask[tuple(map(slice, corner, voxels.max(axis=0) + 1))]
            found.append(corner + np.argwhere(ndimage.binary_fill_holes(part) & ~part))
    return np.concatenate(found)


class _BranchGraph:
    """A vertex is a junction or a free end, numbered as its widest node of the centerline.

    An edge is a branch. It has the `path` of its nodes, which begins at its vertex `start`.
    """

    def __init__(self, centerline: CenterlineGraph) -> None:
        self.centerline = centerline
        self.graph = nx.MultiGraph()
        vertex_of = {node: node for node in np.flatnonzero(centerline.degrees < 2).tolist()}
        for nodes in _junctions(centerline):
            widest = int(nodes[centerline.radii[nodes].argmax()])
            vertex_of.update(dict.fromkeys(nodes.tolist(), widest))
        self.graph.add_nodes_from(vertex_of.values())
        self._trace(vertex_of)
        for vertex in list(self.graph):
            self._dissolve(vertex)

    def paths(self) -> list[tuple[list[int], int, int]]:
        """Each branch's nodes, start and end."""
        return [
            (edge["path"], edge["start"], b if edge["start"] == a else a)
            for a, b, edge in self.graph.edges(data=True)
        ]

    def prune_spurs(self, coarseness: float) -> None:
        """Coarse slices make a wall rougher, by how much they exceed the finest voxel edge."""
        graph = self.graph
        pruned = True
        while pruned:
            pruned = False
            for junction in [vertex for vertex, degree in graph.degree if degree > 2]:
                longest = self.centerline.longest_spur(self.centerline.radii[junction]) + coarseness
                tips = [vertex for vertex in graph[junction] if graph.degree(vertex) == 1]
                reaches = {tip: self._distance(tip, junction) for tip in tips}
                spurs = sorted((tip for tip in tips if reaches[tip] <= longest), key=reaches.get)
                if len(spurs) == graph.degree(junction):
                    spurs = spurs[:-2]  # a short, thick component keeps its longest way through
                graph.remove_nodes_from(spurs)
                self._dissolve(junction)
                pruned |= bool(spurs)

    def merge_close_junctions(self) -> None:
        graph = self.graph
        radii = self.centerline.radii
        links = {
            (a, b) for a, b in graph.edges() if a != b and min(graph.degree(a), graph.degree(b)) > 2
        }
        merged_into: dict[int, int] = {}
        for pair in sorted(links, key=lambda pair: (self._distance(*pair), pair)):
            ends = []
            for vertex in pair:
                while vertex in merged_into:
                    vertex = merged_into[vertex]
                ends.append(vertex)
            dropped, kept = sorted(ends, key=lambda vertex: radii[vertex])
            if dropped == kept or self._distance(dropped, kept) > radii[kept] + radii.min():
                continue
            between = graph[dropped][kept]
            key = min(between, key=lambda key: len(between[key]["path"]))
            link = self._path_from(kept, between[key])
            graph.remove_edge(dropped, kept, key)
            for _, other, edge in list(graph.edges(dropped, data=True)):
                path = link[:-1] + self._path_from(dropped, edge)
                graph.add_edge(kept, kept if other == dropped else other, path=path, start=kept)
            graph.remove_node(dropped)
            merged_into[dropped] = kept

    def _trace(self, vertex_of: dict[int, int]) -> None:
        """Walk from each vertex along each of its lines, and then around each ring."""
        links = self.centerline.links
        indices = links.indices.tolist()
        neighbours = [indices[first:last] for first, last in pairwise(links.indptr.tolist())]
        walked: set[int] = set()

        def walk_from(node: int) -> None:
            for following in neighbours[node]:
                if following in walked or vertex_of.get(following) == vertex_of[node]:
                    continue
                path = [node, following]
                while path[-1] not in vertex_of:
                    path.append(sum(neighbours[path[-1]]) - path[-2])
                walked.update(path[1:-1])
                start = vertex_of[node]
                self.graph.add_edge(start, vertex_of[path[-1]], path=path, start=start)
            walked.add(node)

        for node in list(vertex_of):
            walk_from(node)
        for node in range(len(neighbours)):
            if node not in walked:
                vertex_of[node] = node
                walk_from(node)

    def _dissolve(self, vertex: int) -> None:
        """If just two branches meet at the vertex, make them one."""
        if self.graph.degree(vertex) != 2 or self.graph.has_edge(vertex, vertex):
            return
        (_, a, first), (_, b, second) = self.graph.edges(vertex, data=True)
        before = self._path_from(vertex, first)[::-1]
        after = self._path_from(vertex, second)
        self.graph.remove_node(vertex)
        self.graph.add_edge(a, b, path=before + after[before[-1] == after[0] :], start=a)

    def _distance(self, a: int, b: int) -> float:
        return float(np.linalg.norm(self.centerline.points[a] - self.centerline.points[b]))

    @staticmethod
    def _path_from(vertex: int, edge: dict) -> list[int]:
        return edge["path"] if edge["start"] == vertex else edge["path"][::-1]
