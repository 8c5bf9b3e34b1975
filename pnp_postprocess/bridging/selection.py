"""The third step: choose among the ranked candidates, each in the light of those before it."""

import numpy as np

from pnp_postprocess.bridging.candidates import Candidates, cost_budget
from pnp_postprocess.bridging.direction import heads_for
from pnp_postprocess.bridging.draft import Draft
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.scoring import Ranking, shortest_extension
from pnp_postprocess.bridging.search import PathForest, trace
from pnp_postprocess.bridging.walks import is_connected_within
from pnp_postprocess.changes import Change
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.rules import Rules

SMALLEST_CELL = 2  # voxels; loop bridges whose ends lie in the same cells count as alike
DETOUR_PER_LENGTH = 2  # the way round a loop must exceed this many bridge lengths plus the detour


def select_changes(
    candidates: Candidates, ranking: Ranking, grid: PaddedGrid, rules: Rules
) -> list[Change]:
    """Join components, close loops, remove small components and extend tips, in that order.

    No argument is edited. The changes are in the indices of the unpadded grid.
    """
    draft = Draft(grid, candidates.components, rules.width_probability)
    _join_components(draft, candidates, ranking.joins, rules)
    _close_loops(draft, candidates, ranking.loops, rules)
    _remove_small_components(draft, rules)
    _extend_tips(draft, candidates.forest, ranking.tips, rules)
    return draft.changes


def _join_components(draft: Draft, candidates: Candidates, joins: np.ndarray, rules: Rules) -> None:
    """Kruskal's method, in which a bridge's cost must fit the smaller group's budget."""
    groups = draft.groups
    waiting = joins.tolist()
    while waiting:
        too_costly = []
        for bridge in waiting:
            ends = candidates.ends[bridge]
            small, large = sorted(draft.group_at(ends), key=groups.weighted_length.__getitem__)
            if small == large:
                continue
            # Two vessels that both leave the image may well meet outside it, or nowhere.
            both_leave = groups.reaches_border[small] and groups.reaches_border[large]
            probability = candidates.lowest_probabilities[bridge]
            if both_leave and probability < rules.border_join_probability:
                continue
            if candidates.costs[bridge] > cost_budget(groups.weighted_length[small], rules):
                too_costly.append(bridge)
                continue
            path = candidates.path(bridge)
            has_no_direction = groups.length[small] <= rules.small_length
            if has_no_direction or _is_plausible(draft, path, ends, rules):
                groups.merge(small, large)
                draft.add_bridge(path, ends, candidates.lengths[bridge])
        # A group that has grown has a larger budget, so the costly bridges get another trial.
        waiting = too_costly if len(too_costly) < len(waiting) else []


def _close_loops(draft: Draft, candidates: Candidates, loops: np.ndarray, rules: Rules) -> None:
    grid = draft.grid
    first_group, second_group = draft.group_at(candidates.ends[loops]).T
    for bridge in _without_alike(loops[first_group == second_group], candidates, grid):
        ends = candidates.ends[bridge]
        length = candidates.lengths[bridge]
        moves = int(DETOUR_PER_LENGTH * length + rules.loop_detour * grid.radius)
        if is_connected_within(draft.components, *ends, grid.offsets, moves, *grid.shape[-2:]):
            continue
        path = candidates.path(bridge)
        if _is_plausible(draft, path, ends, rules):
            draft.add_bridge(path, ends, length)


def _without_alike(bridges: np.ndarray, candidates: Candidates, grid: PaddedGrid) -> np.ndarray:
    """Keep the first of all bridges that link the same two cells and have about the same length."""
    ends = grid.indices(candidates.ends[bridges]) * grid.spacing
    cells = (ends // max(grid.radius, SMALLEST_CELL)).astype(int)
    cell_numbers = np.ravel_multi_index(tuple(cells.T), cells.max(axis=(0, 1), initial=0) + 1).T
    length_classes = np.log2(candidates.lengths[bridges]).astype(int)
    keys = np.column_stack([np.sort(cell_numbers), length_classes])
    return bridges[np.sort(np.unique(keys, axis=0, return_index=True)[1])]


def _is_plausible(draft: Draft, path: np.ndarray, ends: np.ndarray, rules: Rules) -> bool:
    """A bridge must show in the input probability, or else continue the tip at one of its ends."""
    visible = draft.grid.input_probability_at(path).min() >= rules.visible_input_probability
    return visible or heads_for(draft, ends, rules) or heads_for(draft, ends[::-1], rules)


def _remove_small_components(draft: Draft, rules: Rules) -> None:
    groups = draft.groups
    improbable = groups.weighted_length < FOREGROUND_THRESHOLD * groups.length
    improbable &= groups.length < rules.improbable_length
    small = (groups.longest_member < rules.small_length) & (groups.length < rules.chain_length)
    small &= ~groups.reaches_border  # there it may be the corner of a long vessel
    removed = (small | improbable) & ~groups.attached
    removed[groups.largest] = False
    draft.remove(removed[groups.of])


def _extend_tips(draft: Draft, forest: PathForest, tips: np.ndarray, rules: Rules) -> None:
    """Follow a vessel past its end, but only where the input itself shows a trace of it."""
    grid = draft.grid
    groups = draft.groups
    # A short loose component is too often false to be extended.
    owners = draft.group_at(forest.root[tips])
    tips = tips[(groups.length[owners] >= rules.chain_length) | (owners == groups.largest)]
    for tip in tips:
        component = draft.components[forest.root[tip]]
        if not component or draft.components[forest.voxel[tip] + grid.offsets].any():
            continue
        # The path stops where it first touches the mask, which earlier changes may have grown.
        whole_path = trace(forest, tip)
        neighbours = draft.components[whole_path[:, None] + grid.offsets]
        arrival = neighbours.any(axis=1).argmax()
        path = whole_path[: arrival + 1]
        touched = neighbours[arrival][neighbours[arrival] != 0]
        if (
            len(path) >= shortest_extension(grid)
            and grid.input_probability_at(path).min() >= rules.extension_input_probability
            and (groups.of[touched] == groups.of[component]).all()
        ):
            draft.add_extension(path, component, forest.length[tip] * len(path) / len(whole_path))
