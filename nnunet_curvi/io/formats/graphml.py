"""A graph in GraphML, which NetworkX, igraph and Gephi open."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from nnunet_curvi.io.safely import replacing

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

Attributes = Mapping[str, Any]


def write_graphml(
    path: Path, nodes: Mapping[int, Attributes], edges: Mapping[tuple[int, int, int], Attributes]
) -> None:
    """An edge is named by its source, its target and its own number. None is left out."""
    graph = nx.MultiDiGraph()
    graph.add_nodes_from((node, _writable(attributes)) for node, attributes in nodes.items())
    graph.add_edges_from((*edge, _writable(attributes)) for edge, attributes in edges.items())
    with replacing(path) as draft:
        nx.write_graphml(graph, draft)


def _writable(attributes: Attributes) -> dict[str, Any]:
    return {
        name: NOT_IN_XML.sub("?", value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
