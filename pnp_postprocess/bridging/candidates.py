"""The first step: every path that could become a bridge or an extension."""

from dataclasses import dataclass

import numpy as np

from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.search import (
    Limits,
    PathForest,
    Steps,
    find_meetings,
    grow_paths,
    trace,
)
from pnp_postprocess.rules import Rules

LONGEST_BUDGETED = 200.0  # radii; beyond this length, a component's budget grows no further
EXPECTED_GROWTH = 3  # joins lengthen a component, so it searches with the budget of a longer one


@dataclass(frozen=True)
class Candidates:
    """Possible bridges, numbered from the cheapest, and the paths that could extend a tip."""

    forest: PathForest  # each of its nodes is the possible tip of an extension
    components: Groups  # as they are before any join
    nodes: np.ndarray  # (bridges, 2): where the bridge's two paths meet
    ends: np.ndarray  # (bridges, 2): the mask voxels that it connects
    costs: np.ndarray
    lengths: np.ndarray
    lowest_probabilities: np.ndarray  # refined

    def path(self, bridge: int) -> np.ndarray:
        """The voxels of a bridge in order, with both its ends."""
        first, second = (trace(self.forest, node) for node in self.nodes[bridge])
        return np.concatenate([self.ends[bridge, :1], first[::-1], second, self.ends[bridge, 1:]])


def cost_budget(weighted_length: np.ndarray, rules: Rules) -> np.ndarray:
    """The most that a bridge to a component may cost. Long, probable components get more."""
    return rules.join_budget * np.log1p(np.minimum(weighted_length, LONGEST_BUDGETED))


def find_candidates(
    grid: PaddedGrid, rules: Rules, *, solver_edge: float, max_length: float
) -> Candidates:
    """Search the refined probability from all components at once.

    Args:
        solver_edge: of the voxels that the solver worked on. A path pays once per such voxel.
        max_length: of a bridge. Both are in units of the finest voxel edge.
    """
    components = Groups(grid)
    step_lengths = np.linalg.norm(grid.moves * grid.spacing, axis=1)
    steps = Steps(grid.offsets, step_lengths / solver_edge, step_lengths)
    # Every join involves a component other than the largest, so only those need to search far.
    lowest_allowed = np.full(grid.component_count + 1, rules.join_probability)
    lowest_allowed[components.largest] = min(rules.loop_probability, rules.extension_probability)
    budgets = cost_budget(EXPECTED_GROWTH * components.weighted_length, rules)
    # NumPy's zeros take memory only where they are written to. Numba's would take it all.
    node_at = np.zeros(len(grid.components), np.int32)
    cheapest = np.zeros(len(grid.components), np.float32)
    forest = grow_paths(
        grid.foreground,
        grid.components,
        grid.passable,
        grid.refined_probability,
        steps,
        Limits(budgets, lowest_allowed, max_length),
        node_at,
        cheapest,
    )
    nodes, costs, lengths = find_meetings(
        forest, node_at, grid.components, steps, rules.loop_probability, max_length
    )
    return Candidates(
        forest,
        components,
        nodes,
        ends=forest.root[nodes],
        costs=costs,
        lengths=lengths,
        lowest_probabilities=forest.lowest_probability[nodes].min(axis=1),
    )
