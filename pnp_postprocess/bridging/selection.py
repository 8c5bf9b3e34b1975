"""The third step: choose among the ranked candidates, each in the light of those before it."""

from collections.abc import Iterator

import numpy as np

from pnp_postprocess.bridging.candidates import Candidates, cost_budget
from pnp_postprocess.bridging.course import Course, bridge_course, extension_course
from pnp_postprocess.bridging.direction import heads_for
from pnp_postprocess.bridging.draft import Draft
from pnp_postprocess.bridging.ends import VesselEnd, find_end, find_ends
from pnp_postprocess.bridging.facing import find_facing_gaps
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.scoring import Ranking, shortest_extension
from pnp_postprocess.bridging.search import trace
from pnp_postprocess.bridging.verdicts import is_thick, is_visible, judge_bridge, judge_extension
from pnp_postprocess.bridging.walks import is_connected_within
from pnp_postprocess.changes import Change
from pnp_postprocess.rules import Rules

SMALLEST_CELL = 2  # voxels; loop bridges whose ends lie in the same cells count as alike
LONGER_THAN_SEARCHED = 5  # by up to this factor, a gap between facing tips goes before a path
DETOUR_PER_LENGTH = 2  # the way round a loop must exceed this many bridge lengths plus the detour


class Selection:
    """No argument is edited. The changes are in the indices of the unpadded grid.

    Args:
        max_length: of a bridge, in units of the finest voxel edge.
    """

    def __init__(
        self,
        candidates: Candidates,
        ranking: Ranking,
        grid: PaddedGrid,
        rules: Rules,
        max_length: float,
    ) -> None:
        self._candidates = candidates
        self._ranking = ranking
        self._grid = grid
        self._rules = rules
        self._max_length = max_length
        self._vessels: dict[int, tuple[VesselEnd, VesselEnd]] = {}  # by candidate

    def safe_changes(self) -> list[Change]:
        """Join components, close loops and extend tips, wherever that needs no review."""
        draft = Draft(self._grid, self._candidates.components)
        self._add_searched(draft, only_safe=True)
        return draft.changes

    def proposals(self) -> list[Change]:
        """All that could be added to a mask for which no safe change is left."""
        draft = Draft(self._grid, self._candidates.components)
        # In a thick vessel's gap a searched path strays from the lumen, so the tips lead there.
        later = []
        for gap in find_facing_gaps(self._grid):
            if is_thick(self._grid, gap.vessels, self._rules) and self._is_direct(gap.whole_path):
                self._add_facing(draft, *gap)
            else:
                later.append(gap)
        self._add_searched(draft, only_safe=False)
        for gap in later:
            self._add_facing(draft, *gap)
        return draft.changes

    def joined_groups(self) -> Draft:
        """A draft without changes, whose groups are as all possible joins would leave them."""
        draft = Draft(self._grid, self._candidates.components)
        for bridge in self._joins(draft):
            draft.join(self._candidates.ends[bridge])
        return draft

    def _add_searched(self, draft: Draft, *, only_safe: bool) -> None:
        for bridges in (self._joins, self._loops):
            for bridge in bridges(draft):
                self._add_bridge(draft, bridge, only_safe)
        for path in self._extensions(draft):
            verdict = judge_extension(self._grid, path[1:], self._rules)
            if verdict.is_safe or not only_safe:
                points = self._grid.points(path)
                course = extension_course(find_end(self._grid, path[0], points[-1]), points)
                draft.add("extension", path, course, verdict)

    def _add_bridge(self, draft: Draft, bridge: int, only_safe: bool) -> None:
        path = self._candidates.path(bridge)
        ends = path[[0, -1]]
        if self._goes_around_something(path):
            return
        if bridge not in self._vessels:
            self._vessels[bridge] = find_ends(self._grid, ends)
        vessels = self._vessels[bridge]
        verdict = judge_bridge(self._grid, draft.groups, path, vessels, self._rules)
        if verdict.is_safe or not only_safe:
            draft.join(ends)
            draft.add("bridge", path, bridge_course(*vessels, self._grid.points(path)), verdict)

    def _add_facing(
        self, draft: Draft, path: np.ndarray, vessels: tuple[VesselEnd, VesselEnd], course: Course
    ) -> None:
        ends = path[[0, -1]]
        length = self._grid.length_of(path)
        groups = draft.group_at(ends)
        touched = draft.group_at(path[1:-1, None] + self._grid.offsets)
        if length > self._max_length or not np.isin(touched, [0, *groups]).all():
            return
        if groups[0] == groups[1] and self._is_a_shortcut(draft.components, ends, length):
            return
        if not self._goes_around_something(path):
            verdict = judge_bridge(self._grid, draft.groups, path, vessels, self._rules)
            if verdict.is_safe:
                verdict = verdict._replace(reason="the ends face each other, but no path was found")
            draft.join(ends)
            draft.add("bridge", path, course, verdict)

    def _joins(self, draft: Draft) -> Iterator[int]:
        """Kruskal's method, in which a bridge's cost must fit the smaller group's budget."""
        candidates, groups, rules = self._candidates, draft.groups, self._rules
        waiting = self._ranking.joins.tolist()
        while waiting:
            too_costly = []
            for bridge in waiting:
                small, large = draft.sides(candidates.ends[bridge])
                if small == large:
                    continue
                if candidates.costs[bridge] > cost_budget(groups.weighted_length[small], rules):
                    too_costly.append(bridge)
                    continue
                has_no_direction = groups.length[small] <= rules.small_length
                if has_no_direction or self._is_plausible(draft, bridge):
                    yield bridge
            # A group that has grown has a larger budget, so the costly bridges get another trial.
            waiting = too_costly if len(too_costly) < len(waiting) else []

    def _loops(self, draft: Draft) -> Iterator[int]:
        candidates, loops = self._candidates, self._ranking.loops
        first_group, second_group = draft.group_at(candidates.ends[loops]).T
        for bridge in _without_alike(loops[first_group == second_group], candidates, self._grid):
            ends, length = candidates.ends[bridge], candidates.lengths[bridge]
            is_needed = not self._is_a_shortcut(draft.components, ends, length)
            if is_needed and self._is_plausible(draft, bridge):
                yield bridge

    def _extensions(self, draft: Draft) -> Iterator[np.ndarray]:
        """Paths from a mask voxel past a vessel's end, where the input shows a trace of it."""
        grid, groups, rules = self._grid, draft.groups, self._rules
        forest, tips = self._candidates.forest, self._ranking.tips
        # A short loose component is too often false to be extended.
        owners = draft.group_at(forest.root[tips])
        for tip in tips[(groups.length[owners] >= rules.small_length) | (owners == groups.largest)]:
            if draft.components[forest.voxel[tip] + grid.offsets].any():
                continue
            # The path stops where it first touches the mask, which earlier changes may have grown.
            path = trace(forest, tip)
            neighbours = path[:, None] + grid.offsets
            arrival = draft.components[neighbours].any(axis=1).argmax()
            path = path[: arrival + 1]
            beside = neighbours[arrival][draft.components[neighbours[arrival]] != 0]
            if (
                len(path) >= shortest_extension(grid)
                and grid.input_probability_at(path).min() >= rules.extension_input_probability
                and (draft.group_at(beside) == draft.group_at(forest.root[tip])).all()
            ):
                # Start at a voxel of the input if there is one, so as to need no other change.
                yield np.append(beside[np.argmax(grid.components[beside] != 0)], path[::-1])

    def _is_direct(self, path: np.ndarray) -> bool:
        """Whether no searched join reaches the smaller side of a path in a far shorter way."""
        candidates, joins = self._candidates, self._ranking.joins
        sides = self._grid.components[path[[0, -1]]]
        smaller = sides[candidates.components.length[sides].argmin()]
        rivals = joins[(self._grid.components[candidates.ends[joins]] == smaller).any(axis=1)]
        shortest = candidates.lengths[rivals].min(initial=np.inf)
        return bool(self._grid.length_of(path) <= LONGER_THAN_SEARCHED * shortest)

    def _is_plausible(self, draft: Draft, bridge: int) -> bool:
        """A bridge must show in the input probability, or continue the tip at one of its ends."""
        ends = self._candidates.ends[bridge]
        return (
            is_visible(self._grid, self._candidates.path(bridge)[1:-1], self._rules)
            or heads_for(draft, ends, self._rules)
            or heads_for(draft, ends[::-1], self._rules)
        )

    def _is_a_shortcut(self, walkable: np.ndarray, ends: np.ndarray, length: float) -> bool:
        """Whether a way not much longer than a bridge already leads between its ends."""
        grid = self._grid
        moves = int(DETOUR_PER_LENGTH * length + self._rules.loop_detour * grid.radius)
        return is_connected_within(walkable, *ends, grid.offsets, moves, *grid.shape[-2:])

    def _goes_around_something(self, path: np.ndarray) -> bool:
        """Whether its ends are connected through what is forbidden, such as a crossing vessel."""
        grid = self._grid
        return grid.forbidden is not None and self._is_a_shortcut(
            grid.occupied, path[[0, -1]], grid.length_of(path)
        )


def _without_alike(bridges: np.ndarray, candidates: Candidates, grid: PaddedGrid) -> np.ndarray:
    """Keep the first of all bridges that link the same two cells and have about the same length."""
    cells = (grid.points(candidates.ends[bridges]) // max(grid.radius, SMALLEST_CELL)).astype(int)
    cell_numbers = np.ravel_multi_index(tuple(cells.T), cells.max(axis=(0, 1), initial=0) + 1).T
    length_classes = np.log2(candidates.lengths[bridges]).astype(int)
    keys = np.column_stack([np.sort(cell_numbers), length_classes])
    return bridges[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
