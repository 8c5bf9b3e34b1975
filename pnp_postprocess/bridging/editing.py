"""From a belief to a list of changes: join pieces, close loops, follow faint tips, drop specks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pnp_postprocess.bridging.canvas import Canvas
from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.search import Limits, Steps, meetings, spread, trace
from pnp_postprocess.rules import Rules

Kind = Literal["bridge", "extension", "removal"]
LONGEST_COUNTED = 200.0  # radii; a longer piece merits no dearer bridge


@dataclass(frozen=True)
class Change:
    """One claim about the anatomy: voxels added to the mask, or a piece taken from it."""

    kind: Kind
    voxels: np.ndarray  # (n, ndim) indices
    position: np.ndarray  # (ndim,): the index of its middle
    length: float | None  # of the path, in the units of the spacing
    lowest_probability: float | None  # of the input, along the path or within the piece


class Editor:
    """Decides which of the cheapest paths through the belief to add, and which pieces to drop.

    Args:
        stride: the length over which the belief was judged, which is what a path pays for.
        max_length: of a bridge. Both are in units of the finest voxel edge.
    """

    def __init__(self, canvas: Canvas, rules: Rules, *, stride: float, max_length: float) -> None:
        self.canvas, self.rules, self.groups = canvas, rules, Groups(canvas)
        self.changes: list[tuple[int, Change]] = []  # each with the piece that it belongs to
        lengths = np.linalg.norm(canvas.moves * canvas.spacing, axis=1)
        steps = Steps(canvas.offsets, lengths / stride, lengths)
        # Every join involves a piece other than the largest, so only those need to search far.
        faintest = np.full(canvas.count + 1, rules.join_belief)
        faintest[self.groups.largest] = min(rules.loop_belief, rules.extension_belief)
        limits = Limits(self._budget(3 * self.groups.believed), faintest, max_length)
        entry, cheapest = (np.zeros(len(canvas.pieces), kind) for kind in (np.int32, np.float32))
        self.fronts = spread(
            canvas.inside,
            canvas.pieces,
            canvas.passable,
            canvas.belief,
            steps,
            limits,
            entry,
            cheapest,
        )
        # From here on, `k` numbers a possible bridge.
        self.ends, self.costs, self.lengths = meetings(
            self.fronts, entry, canvas.pieces, steps, rules.loop_belief, max_length
        )
        self.weakest = self.fronts.weakest[self.ends].min(axis=1)
        self.roots = self.fronts.root[self.ends]

    def edit(self) -> list[Change]:
        self._join_pieces()
        self._close_loops()
        self._drop_specks()
        self._extend_tips()
        return [change for _, change in self.changes]

    def _budget(self, believed: np.ndarray) -> np.ndarray:
        return self.rules.join_budget * np.log1p(np.minimum(believed, LONGEST_COUNTED))

    def _join_pieces(self) -> None:
        """Kruskal's method. The more a piece is believed, the dearer the bridge that it merits."""
        groups, rules = self.groups, self.rules
        pairs = np.sort(self.canvas.pieces[self.roots].astype(np.int64), axis=1)
        usable = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        cheapest = np.unique(pairs[usable] @ [len(groups.of), 1], return_index=True)[1]
        waiting = usable[np.sort(cheapest)].tolist()
        while waiting:
            too_dear = []
            for k in waiting:
                small, large = sorted(groups.of[pairs[k]], key=groups.believed.__getitem__)
                # Two pieces that both leave the image may well meet outside it, or nowhere.
                needless = groups.leaves_image[small] and groups.leaves_image[large]
                if small == large or (needless and self.weakest[k] < rules.needless_belief):
                    continue
                if self.costs[k] > self._budget(groups.believed[small]):
                    too_dear.append(k)
                elif groups.size[small] <= rules.speck_length or self._is_plausible(k):
                    groups.merge(small, large)
                    self._bridge(k)
            waiting = too_dear if len(too_dear) < len(waiting) else []  # grown groups merit more

    def _close_loops(self) -> None:
        canvas, rules = self.canvas, self.rules
        one, other = self.groups.of[canvas.pieces[self.roots]].T
        found = np.flatnonzero((one == other) & (self.weakest >= rules.loop_belief))
        found = found[canvas.haze(self.fronts.voxel[self.ends[found, 0]]) <= rules.loop_haze]
        # Paths that left a wall side by side also meet, but their roots are not opposite.
        roots = canvas.indices(self.roots[found]) * canvas.spacing
        opposite = np.linalg.norm(roots[:, 0] - roots[:, 1], axis=1) >= 0.7 * self.lengths[found]
        found, cells = found[opposite], (roots[opposite] // max(canvas.radius, 2)).astype(int)
        # One trial serves all bridges of about one length between the same two small places.
        places = np.ravel_multi_index(tuple(cells.T), cells.max(axis=(0, 1), initial=0) + 1).T
        kinds = np.c_[np.sort(places), np.log2(self.lengths[found]).astype(int)]
        for k in found[np.sort(np.unique(kinds, axis=0, return_index=True)[1])]:
            start, goal = self.roots[k]
            walk = int(2 * self.lengths[k] + rules.loop_detour * canvas.radius)
            if not canvas.is_within(start, goal, walk) and self._is_plausible(k):
                self._bridge(k)

    def _is_plausible(self, k: int) -> bool:
        """A bridge that the input does not show must continue a tip, and not leave a flank."""
        shown = self.canvas.evidence_at(self._path(k)).min() >= self.rules.shown_evidence
        return shown or self._points_at(self.roots[k]) or self._points_at(self.roots[k, ::-1])

    def _points_at(self, ends: np.ndarray) -> bool:
        """Whether the vessel at one end heads for the other, and does not just run beside it."""
        canvas, groups = self.canvas, self.groups
        behind, (tip, target) = canvas.behind(ends[0]), canvas.indices(ends)
        back, ahead = (tip - behind) * canvas.spacing, (target - tip) * canvas.spacing
        cosines = back @ ahead / np.maximum(np.linalg.norm(back, axis=1) * np.linalg.norm(ahead), 1)
        if cosines.mean() < self.rules.aim:
            return False
        own, other = groups.of[canvas.pieces[ends]]
        if own == other or min(groups.size[own], groups.size[other]) < self.rules.doubted_length:
            return True
        tails = behind[:: len(behind) // 12 + 1]
        walked = np.linalg.norm(tip - tails, axis=1).mean()
        limit = int(np.linalg.norm(target - tip) + walked + 1)
        near, *far = canvas.distances(np.vstack([tip, tails]), groups.of, other, limit)
        return bool(min(far) - near >= self.rules.approach * walked)

    def _drop_specks(self) -> None:
        groups, pieces, rules = self.groups, self.canvas.pieces, self.rules
        doubted = (groups.believed < groups.size / 2) & (groups.size < rules.doubted_length)
        short = (groups.largest_member < rules.speck_length) & (groups.size < rules.chain_length)
        short &= ~groups.leaves_image  # where it may be the corner of a long vessel
        dropped = (short | doubted) & ~groups.attached
        dropped[groups.largest] = False
        dropped = dropped[groups.of]
        for piece, bridge in self.changes:  # a bridge between two specks goes with them
            if dropped[piece]:
                pieces.reshape(self.canvas.shape)[tuple(bridge.voxels.T + 1)] = 0
        self.changes = [(piece, bridge) for piece, bridge in self.changes if not dropped[piece]]
        voxels = self.canvas.inside[dropped[pieces[self.canvas.inside]]]
        voxels = voxels[np.argsort(pieces[voxels], kind="stable")]
        for speck in np.split(voxels, np.flatnonzero(np.diff(pieces[voxels])) + 1):
            self._record("removal", speck, speck, None)
        pieces[voxels] = 0

    def _extend_tips(self) -> None:
        """Follow a vessel past its end, but only where the input itself shows a trace of it."""
        canvas, fronts, rules, group = self.canvas, self.fronts, self.rules, self.groups.of
        shortest = 1.5 * canvas.radius + 1
        tips = np.flatnonzero(
            (fronts.weakest >= rules.extension_belief) & (fronts.length >= shortest)
        )
        owners = group[canvas.pieces[fronts.root[tips]]]  # a short loose piece is too often false
        tips = tips[
            (self.groups.size[owners] >= rules.chain_length) | (owners == self.groups.largest)
        ]
        tips = tips[canvas.evidence_at(fronts.voxel[tips]) >= rules.extension_evidence]
        tips = tips[canvas.haze(fronts.voxel[tips]) <= rules.tip_haze]
        for tip in tips[np.argsort(-fronts.length[tips], kind="stable")]:
            piece = canvas.pieces[fronts.root[tip]]
            if not piece or canvas.pieces[fronts.voxel[tip] + canvas.offsets].any():
                continue
            path = trace(fronts, tip)
            beside = canvas.pieces[path[:, None] + canvas.offsets]
            arrival = beside.any(axis=1).argmax()  # earlier additions may have come closer
            path, met = path[: arrival + 1], beside[arrival]
            shown = canvas.evidence_at(path).min() >= rules.extension_evidence
            if shown and len(path) >= shortest and (group[met[met > 0]] == group[piece]).all():
                added = canvas.paint(path, path[[0, -1]], piece, group, rules.width_belief)
                self._record("extension", added, path, fronts.length[tip] * len(path) / len(beside))

    def _path(self, k: int) -> np.ndarray:
        one, other = (trace(self.fronts, end) for end in self.ends[k])
        return np.concatenate([one[::-1], other])

    def _bridge(self, k: int) -> None:
        path, piece = self._path(k), self.canvas.pieces[self.roots[k, 0]]
        added = self.canvas.paint(
            path, self.roots[k], piece, self.groups.of, self.rules.width_belief
        )
        self._record("bridge", added, path, self.lengths[k])

    def _record(
        self, kind: Kind, voxels: np.ndarray, path: np.ndarray, length: float | None
    ) -> None:
        if len(voxels):
            canvas = self.canvas
            middle, lowest = canvas.indices(path[len(path) // 2]), canvas.evidence_at(path).min()
            change = Change(
                kind, canvas.indices(voxels), middle, length and float(length), float(lowest)
            )
            self.changes.append((canvas.pieces[voxels[0]], change))
