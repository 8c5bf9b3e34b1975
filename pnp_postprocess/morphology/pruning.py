"""Remove from a branch graph what a rough wall or the voxels have put there, and no vessel."""

import math
from functools import partial

import networkx as nx
import numpy as np
from scipy.spatial.distance import cdist

from pnp_postprocess.morphology.branch_graph import contract, dissolve, shortest_way
from pnp_postprocess.morphology.graph import CenterlineGraph

CORNER_SLOPE = 0.4  # from a right-angled corner, the radius grows by 0.7 of the distance
PINHOLE_RADIUS = 1.0  # coarsest voxel edges
TRUNK_RATIO = 4  # a strand is part of a trunk's wall only if it is this many times as thin


class Pruning:
    """Each step edits the graph, and keeps its components."""

    def __init__(self, graph: nx.MultiGraph, centerline: CenterlineGraph, coarsest: float) -> None:
        self._graph = graph
        self._centerline = centerline
        self._points = centerline.points
        self._radii = centerline.radii
        self._finest = centerline.finest_edge
        self._coarsest = coarsest
        # From each node, how far a spur would reach. Thick slices make a wall rougher.
        self._reaches = centerline.longest_spur(self._radii) + coarsest
        self._longest_reach = float(self._reaches.max())

    def open_false_loops(self) -> None:
        """Cut each loop around a tunnel about a voxel wide, or through a trunk's porous wall."""
        graph = self._graph
        real = {frozenset(pair) for pair in nx.bridges(graph)}
        edges = [e for e in graph.edges(keys=True, data=True) if frozenset(e[:2]) not in real]
        most_nodes = 2 * math.pi * self._longest_reach / self._finest
        for a, b, key, edge in sorted(edges, key=lambda e: self._radii[e[3]["path"]].min()):
            graph.remove_edge(a, b, key)
            way_back = shortest_way(graph, a, b, most_nodes - len(edge["path"]))
            is_false = way_back is not None and (
                self._is_pinhole(edge["path"] + way_back) or self._lies_in_a_wall(edge["path"])
            )
            if not is_false:
                graph.add_edge(a, b, key, **edge)
        for vertex in list(graph):
            dissolve(graph, vertex)

    def remove_spurs(self) -> None:
        graph = self._graph
        waiting = sorted(graph, key=lambda vertex: -self._radii[vertex])
        while waiting:
            junction = waiting.pop()
            if junction not in graph or graph.degree(junction) < 3:
                continue
            tips = [vertex for vertex in graph[junction] if graph.degree(vertex) == 1]
            spurs = [tip for tip in tips if self._is_spur(tip, junction)]
            if len(spurs) == graph.degree(junction):
                # A short, thick component keeps its longest way through.
                spurs = sorted(spurs, key=partial(self._distance, junction))[:-2]
            if spurs:
                graph.remove_nodes_from(spurs)
                waiting += graph[junction]
                dissolve(graph, junction)

    def merge_close_junctions(self) -> None:
        """A junction within the ball around another is the same one."""
        graph = self._graph
        links = {
            (a, b) for a, b in graph.edges() if a != b and min(graph.degree(a), graph.degree(b)) > 2
        }
        merged_into: dict[int, int] = {}

        def current(vertex: int) -> int:
            while vertex in merged_into:
                vertex = merged_into[vertex]
            return vertex

        for pair in sorted(links, key=lambda pair: (self._distance(*pair), pair)):
            dropped, kept = sorted(map(current, pair), key=lambda vertex: self._radii[vertex])
            if 0 < self._distance(dropped, kept) <= self._radii[kept] + self._finest / 2:
                contract(graph, dropped, kept)
                merged_into[dropped] = kept

    def _is_spur(self, tip: int, junction: int) -> bool:
        """Whether it barely leaves a vessel's wall, or only runs into a corner of a blunt end."""
        to_wall = self._distance(tip, junction) + self._radii[tip] - self._finest / 2
        if to_wall <= self._reaches[junction]:
            return True
        (edge,) = self._graph[tip][junction].values()
        path = edge["path"]
        from_tip = np.linalg.norm(self._points[path] - self._points[tip], axis=1)
        widening = self._radii[path] - self._radii[tip] + self._coarsest - self._finest / 2
        return bool((widening >= CORNER_SLOPE * from_tip).all()) or self._lies_in_a_wall(path)

    def _is_pinhole(self, loop: list[int]) -> bool:
        from_middle = np.linalg.norm(self._points[loop] - self._points[loop].mean(axis=0), axis=1)
        return bool((from_middle - self._radii[loop]).mean() <= PINHOLE_RADIUS * self._coarsest)

    def _lies_in_a_wall(self, path: list[int]) -> bool:
        """Whether one node of a much wider vessel has all of the path within a spur's reach."""
        points = self._points[path]
        near = np.array(self._centerline.node_tree.query_ball_point(points[0], self._longest_reach))
        wide = near[self._radii[near] >= TRUNK_RATIO * (self._radii[path].min() + self._finest / 2)]
        if not len(wide):
            return False
        return bool((cdist(self._points[wide], points).max(axis=1) <= self._reaches[wide]).any())

    def _distance(self, a: int, b: int) -> float:
        return math.dist(self._points[a], self._points[b])
