"""From a skeleton's staircase of voxels to smooth centerlines with radii.

In each round, every point moves to the centre of its cross-section, and then every end is found
anew. Lengths are in units of the finest voxel edge.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_curvi.measurement.curves import arc_lengths
from nnunet_curvi.measurement.ends import free_end, junction_point, shared_length
from nnunet_curvi.measurement.lumen import Lumen
from nnunet_curvi.measurement.trace import Trace
from pnp_postprocess.morphology.branches import Branch

ROUNDS = 3


@dataclass
class _Vertex:
    sides: list[tuple[Trace, int]]  # the traces that meet here, and with which side
    in_skeleton: np.ndarray

    def place(self, lumen: Lumen) -> None:
        axes = [trace.axes[side] for trace, side in self.sides]
        if len(axes) > 1:
            point = junction_point(axes, self.in_skeleton, lumen)
            margins = [shared_length(axis, axes) for axis in axes]
        else:
            trace, _ = self.sides[0]
            is_twig = trace.is_stub and not all(trace.free)  # its axis lies in its parent
            point = self.in_skeleton if is_twig else free_end(axes[0], self.in_skeleton, lumen)
            margins = [axes[0].radius / 2]
        for (trace, side), margin in zip(self.sides, margins, strict=True):
            trace.ends[side] = point
            trace.margins[side] = margin + lumen.coarsest


def trace_branches(branches: Sequence[Branch], lumen: Lumen, finest: float) -> list[Trace]:
    """`finest` is the length of the finest voxel edge, in the units of the branches' radii."""
    degrees = Counter(vertex for branch in branches for vertex in (branch.start, branch.end))
    traces = [
        Trace(branch, (degrees[branch.start], degrees[branch.end]), lumen, finest)
        for branch in branches
    ]
    meeting = defaultdict(list)
    for trace in traces:
        for side, number in enumerate(trace.vertices):
            meeting[number].append((trace, side))
    vertices = {
        number: _Vertex(sides, np.mean([trace.ends[side] for trace, side in sides], axis=0))
        for number, sides in meeting.items()
    }
    for _ in range(ROUNDS):
        for trace in traces:
            trace.centre()
        for vertex in vertices.values():
            vertex.place(lumen)
        traces = [trace for trace in traces if not _contract(trace, vertices)]
    return [trace for trace in traces if not _is_round(trace)]


def _is_round(trace: Trace) -> bool:
    """A speck or a ball is a component without a branch, and a loop around nothing is none."""
    is_whole = all(trace.free) or trace.is_closed
    return is_whole and arc_lengths(trace.points())[-1] < max(trace.radius, 1)


def _contract(link: Trace, vertices: dict[int, _Vertex]) -> bool:
    """Make one junction of two that have met, as where a skeleton has split a crossing."""
    kept, dropped = link.vertices
    if any(link.free) or link.is_closed or not link.is_stub:
        return False
    if math.dist(*link.ends) > max(link.radius, 1.5):
        return False
    first, second = vertices[kept], vertices.pop(dropped)
    sides = [(trace, side) for trace, side in first.sides + second.sides if trace is not link]
    for trace, side in sides:
        trace.vertices[side] = kept
    vertices[kept] = _Vertex(sides, (link.ends[0] + link.ends[1]) / 2)
    vertices[kept].place(link.lumen)
    return True
