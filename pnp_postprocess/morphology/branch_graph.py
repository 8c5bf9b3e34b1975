"""A centerline as a graph of junctions, free ends and the branches between them."""

from itertools import pairwise

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

from pnp_postprocess.morphology.components import split_by_component
from pnp_postprocess.morphology.graph import CenterlineGraph


def junction_clusters(centerline: CenterlineGraph) -> list[np.ndarray]:
    """The nodes of each cluster of nodes that have three links or more."""
    nodes = np.flatnonzero(centerline.degrees > 2)
    _, clusters = csgraph.connected_components(centerline.links[nodes][:, nodes], directed=False)
    return split_by_component(nodes, clusters)


def branch_graph(centerline: CenterlineGraph) -> nx.MultiGraph:
    """A vertex is a junction or a free end, and has the number of its widest node.

    An edge is a branch. It has the `path` of its nodes, which begins at its vertex `start`.
    """
    vertex_of = {node: node for node in np.flatnonzero(centerline.degrees < 2).tolist()}
    for nodes in junction_clusters(centerline):
        widest = int(nodes[centerline.radii[nodes].argmax()])
        vertex_of.update(dict.fromkeys(nodes.tolist(), widest))
    graph = nx.MultiGraph()
    graph.add_nodes_from(vertex_of.values())
    indices = centerline.links.indices.tolist()
    neighbours = [indices[first:last] for first, last in pairwise(centerline.links.indptr.tolist())]
    walked: set[int] = set()

    def walk_from(node: int) -> None:
        start = vertex_of[node]
        for following in neighbours[node]:
            if following in walked or vertex_of.get(following) == start:
                continue
            path = [node, following]
            while path[-1] not in vertex_of:
                path.append(sum(neighbours[path[-1]]) - path[-2])
            walked.update(path[1:-1])
            end = vertex_of[path[-1]]
            if end != start or len(path) > 3:  # a loop through one node encloses nothing
                graph.add_edge(start, end, path=path, start=start)
        walked.add(node)

    for node in list(vertex_of):
        walk_from(node)
    for node in range(len(neighbours)):
        if node not in walked:  # a ring without a junction
            vertex_of[node] = node
            walk_from(node)
    for vertex in list(graph):
        dissolve(graph, vertex)
    return graph


def path_from(vertex: int, edge: dict) -> list[int]:
    return edge["path"] if edge["start"] == vertex else edge["path"][::-1]


def dissolve(graph: nx.MultiGraph, vertex: int) -> None:
    """If just two branches meet at the vertex, make them one."""
    if graph.degree(vertex) != 2 or graph.has_edge(vertex, vertex):
        return
    (_, a, first), (_, b, second) = graph.edges(vertex, data=True)
    before = path_from(vertex, first)[::-1]
    after = path_from(vertex, second)
    graph.remove_node(vertex)
    graph.add_edge(a, b, path=before + after[before[-1] == after[0] :], start=a)


def contract(graph: nx.MultiGraph, dropped: int, kept: int) -> None:
    """Remove the shortest branch between two vertices. Those of `dropped` run on to `kept`."""
    between = graph[dropped][kept]
    key = min(between, key=lambda key: len(between[key]["path"]))
    link = path_from(kept, between[key])
    graph.remove_edge(dropped, kept, key)
    for _, other, edge in list(graph.edges(dropped, data=True)):
        path = link[:-1] + path_from(dropped, edge)
        graph.add_edge(kept, kept if other == dropped else other, path=path, start=kept)
    graph.remove_node(dropped)


def shortest_way(graph: nx.MultiGraph, a: int, b: int, most_nodes: float) -> list[int] | None:
    """The nodes from one vertex to another, or None if there are too many or there is no way."""

    def shortest(between: dict) -> list[int]:
        return min((edge["path"] for edge in between.values()), key=len)

    try:
        _, vertices = nx.single_source_dijkstra(
            graph, a, b, most_nodes, lambda _a, _b, between: len(shortest(between))
        )
    except nx.NetworkXNoPath:
        return None
    return [node for u, v in pairwise(vertices) for node in shortest(graph[u][v])]
