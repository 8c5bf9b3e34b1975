"""Which branch leaves which."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx

TRUNK_SHARE = 0.75  # a branch with a free end is the trunk if it has this share of the top radius


class Link(NamedTuple):
    vertices: Sequence[int]
    length: float
    radius: float


class Place(NamedTuple):
    """A branch's place in its tree. Branches are named by their index among the links."""

    branch: int
    side: int  # the one that faces the root: 0 for the start, 1 for the end
    parent: int | None
    parent_side: int  # the side of the parent from which it leaves
    generation: int
    component: int


def arrange(links: Sequence[Link]) -> list[Place]:
    """Every branch once, after its parent, with the longest component first."""
    meeting = defaultdict(list)
    for branch, link in enumerate(links):
        for side, vertex in enumerate(link.vertices):
            meeting[vertex].append((branch, side))
    components = [
        sorted({branch for vertex in vertices for branch, _ in meeting[vertex]})
        for vertices in nx.connected_components(nx.Graph(link.vertices for link in links))
    ]
    components.sort(key=lambda branches: -sum(links[branch].length for branch in branches))
    places: dict[int, Place] = {}
    for component, branches in enumerate(components):
        root, side = _root(branches, links, meeting)
        # Where a loop offers two ways, the parent is on the one that resists a flow less.
        queue = [(0.0, Place(root, side, None, 0, 0, component))]
        reached = set()
        while queue:
            resistance, place = heapq.heappop(queue)
            places.setdefault(place.branch, place)
            far_sides = (0, 1) if place.parent is None else (1 - place.side,)
            for far_side in far_sides:
                vertex = links[place.branch].vertices[far_side]
                if vertex in reached:
                    continue
                reached.add(vertex)
                for child, side in meeting[vertex]:
                    if child not in places:
                        generation = place.generation + 1
                        places[child] = Place(
                            child, side, place.branch, far_side, generation, component
                        )
                        added = links[child].length / links[child].radius ** 4
                        heapq.heappush(queue, (resistance + added, places[child]))
    return sorted(places.values(), key=lambda place: (place.component, place.generation))


def _root(
    branches: Sequence[int], links: Sequence[Link], meeting: dict[int, list[tuple[int, int]]]
) -> tuple[int, int]:
    """The trunk and its free side or, as in a retina, the widest branch wherever it lies."""

    def width(branch: int) -> float:
        """A stub is mostly junction or bulge, so it counts as no wider than it is long."""
        return min(links[branch].radius, links[branch].length / 3)

    widest = max(branches, key=width)
    trunks = [
        (branch, side)
        for branch in branches
        for side, vertex in enumerate(links[branch].vertices)
        if len(meeting[vertex]) == 1 and width(branch) >= TRUNK_SHARE * width(widest)
    ]
    return max(trunks, key=lambda trunk: width(trunk[0]), default=(widest, 0))
