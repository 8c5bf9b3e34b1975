"""From a belief to a list of changes: join pieces, close loops, follow faint tips, drop specks."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pnp_postprocess import brush
from pnp_postprocess.fronts import Limits, Steps, meetings, spread, trace
from pnp_postprocess.grid import as_triple, as_volume, flat_offsets, neighbour_offsets
from pnp_postprocess.rules import Rules
from pnp_postprocess.scaling import FAMILIAR_RADIUS
from pnp_postprocess.shape import cross_section, label_pieces, spreads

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
    """Edits a copy of a mask. Radius and lengths are in units of the finest voxel edge.

    Args:
        closed: voxels that belong to something else. Nothing added enters them, and a piece
            that reaches into them is attached to that something, so it stays.
        coarseness: how many voxels one voxel of the belief's own grid spans.
    """

    def __init__(
        self,
        mask: np.ndarray,
        evidence: np.ndarray,
        belief: np.ndarray,
        closed: np.ndarray | None,
        *,
        spacing: np.ndarray,
        radius: float,
        coarseness: np.ndarray,
        max_length: float,
        rules: Rules,
    ) -> None:
        self.rules, self.radius, self.spacing, self.evidence = rules, radius, spacing, evidence
        self.changes: list[Change] = []
        pieces, count = label_pieces(np.pad(mask, 1))
        self.shape, self.pieces = pieces.shape, pieces.reshape(-1)
        self.belief = np.pad(belief, 1).reshape(-1)
        self.passable = np.pad(~mask if closed is None else ~(mask | closed), 1).reshape(-1)
        self.inside = np.flatnonzero(self.pieces)
        self.group = np.arange(count + 1)  # pieces that are joined share a group

        # A piece's size is the length of a tube of the mean radius with its volume, in radii.
        unit = min(radius, FAMILIAR_RADIUS)  # beside thick trunks, a capillary is still no speck
        per_voxel = spacing.prod() / cross_section(unit, mask.ndim) / unit
        owners = self.pieces[self.inside]
        voxels = np.bincount(owners)
        self.size = voxels * per_voxel
        if mask.ndim == 3:  # where a thin thread has next to no volume
            extent = np.sqrt(
                12 * spreads(owners, np.unravel_index(self.inside, self.shape), spacing)
            )
            self.size = np.maximum(self.size, extent / unit)
        self.believed = (
            self.size * np.bincount(owners, self.belief[self.inside]) / np.maximum(voxels, 1)
        )
        self.leaves = np.zeros(count + 1, bool)
        for axis, side in itertools.product(range(mask.ndim), (1, -2)):
            self.leaves[pieces.take(side, axis)] = True
        self.attached = np.zeros(count + 1, bool)
        if closed is not None:
            self.attached[owners[closed[tuple(self._indices(self.inside).T)]]] = True

        moves = neighbour_offsets(mask.ndim)
        lengths = np.linalg.norm(moves * spacing, axis=1)
        self.steps = Steps(
            flat_offsets(self.shape), lengths / (coarseness * spacing).min(), lengths
        )
        self.faces = self.steps.offsets[np.abs(moves).sum(axis=1) == 1]
        entry = np.zeros(len(self.pieces), np.int32)
        # Every join involves a piece other than the largest, so only those need to search far.
        faintest = np.full(count + 1, rules.join_belief)
        faintest[self.size.argmax()] = min(rules.loop_belief, rules.extension_belief)
        limits = Limits(self._budget(3 * self.believed), faintest, max_length)
        self.fronts = spread(
            self.inside,
            self.pieces,
            self.passable,
            self.belief,
            self.steps,
            limits,
            entry,
            np.zeros(len(entry), np.float32),
        )
        self.ends, self.costs, self.lengths = meetings(
            self.fronts, entry, self.pieces, self.steps, rules.loop_belief, max_length
        )
        self.weakest = self.fronts.weakest[self.ends].min(axis=1)
        self.roots = self.fronts.root[self.ends]

    def edit(self) -> list[Change]:
        self._join_pieces()
        self._close_loops()
        self._drop_specks()
        self._extend_tips()
        return self.changes

    def _budget(self, believed: np.ndarray) -> np.ndarray:
        return self.rules.join_budget * np.log1p(np.minimum(believed, LONGEST_COUNTED))

    def _join_pieces(self) -> None:
        """Kruskal's method. The more a piece is believed, the dearer the bridge that it merits."""
        pairs = np.sort(self.pieces[self.roots].astype(np.int64), axis=1)
        usable = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        cheapest = np.unique(pairs[usable] @ [len(self.group), 1], return_index=True)[1]
        waiting = usable[np.sort(cheapest)].tolist()
        members = {piece: [piece] for piece in range(len(self.group))}
        while waiting:
            refused = []
            for k in waiting:
                small, large = sorted(self.group[pairs[k]], key=self.believed.__getitem__)
                if small == large:
                    continue
                # Two pieces that both leave the image may well meet outside it, or nowhere.
                needless = self.leaves[small] and self.leaves[large]
                if needless and self.weakest[k] < self.rules.needless_belief:
                    continue
                if self.costs[k] > self._budget(self.believed[small]):
                    refused.append(k)
                    continue
                if self.size[small] > self.rules.speck_length and not self._is_plausible(k):
                    continue
                self.group[members[small]] = large
                members[large] += members.pop(small)
                for total in (self.size, self.believed, self.attached, self.leaves):
                    total[large] += total[small]
                self._bridge(k)
            waiting = refused if len(refused) < len(waiting) else []  # grown groups merit more

    def _close_loops(self) -> None:
        groups = self.group[self.pieces[self.roots]]
        found = np.flatnonzero(
            (groups[:, 0] == groups[:, 1]) & (self.weakest >= self.rules.loop_belief)
        )
        found = found[self._haze(self.fronts.voxel[self.ends[found, 0]]) <= self.rules.loop_haze]
        # Paths that left a wall side by side also meet, but their roots are not opposite.
        roots = self._indices(self.roots[found]) * self.spacing
        opposite = np.linalg.norm(roots[:, 0] - roots[:, 1], axis=1) >= 0.7 * self.lengths[found]
        found, cells = found[opposite], (roots[opposite] // max(self.radius, 2)).astype(int)
        # One trial serves all bridges of about one length between the same two small places.
        places = np.sort(
            np.ravel_multi_index(tuple(cells.T), cells.max(axis=(0, 1), initial=0) + 1).T
        )
        kinds = np.c_[places, np.log2(self.lengths[found]).astype(int)]
        for k in found[np.sort(np.unique(kinds, axis=0, return_index=True)[1])]:
            walk = int(2 * self.lengths[k] + self.rules.loop_detour * self.radius)
            joined = brush.is_within(
                self.pieces, *self.roots[k], self.steps.offsets, walk, *self.shape[-2:]
            )
            if not joined and self._is_plausible(k):
                self._bridge(k)

    def _is_plausible(self, k: int) -> bool:
        """A bridge that the input does not show must continue a tip, and not cross from a flank."""
        if self._evidence_at(self._path(k)).min() >= self.rules.shown_evidence:
            return True
        return self._points_at(*self.roots[k]) or self._points_at(*self.roots[k, ::-1])

    def _points_at(self, start: int, goal: int) -> bool:
        """Whether the vessel at `start` heads for `goal`, and does not just run beside its vessel."""
        behind = self._indices(
            brush.walk_inward(self.pieces, start, self.steps.offsets, int(4 * self.radius + 4))
        )
        tip, target = self._indices(np.array([start, goal]))
        back, ahead = (tip - behind) * self.spacing, (target - tip) * self.spacing
        cosines = back @ ahead / np.maximum(np.linalg.norm(back, axis=1) * np.linalg.norm(ahead), 1)
        own, other = self.group[self.pieces[[start, goal]]]
        if cosines.mean() < self.rules.aim:
            return False
        if own == other or min(self.size[own], self.size[other]) < self.rules.doubted_length:
            return True
        tails = behind[:: len(behind) // 12 + 1]
        walked = np.linalg.norm(tip - tails, axis=1).mean()
        limit, volume = (
            int(np.linalg.norm(target - tip) + walked + 1),
            as_volume(self.pieces.reshape(self.shape)),
        )
        near, *far = (
            brush.distance_to(volume, at, self.group, other, limit)
            for at in as_triple(np.vstack([tip, tails]) + 1, 0)
        )
        return bool(min(far) - near >= self.rules.approach * walked)

    def _drop_specks(self) -> None:
        rules = self.rules
        doubted = (self.believed < self.size / 2) & (self.size < rules.doubted_length)
        # A short piece at the edge of the image may be the corner of a long vessel.
        dropped = (((self.size < rules.speck_length) & ~self.leaves) | doubted) & ~self.attached
        dropped[self.group[self.size.argmax()]] = False  # the structure itself is never lost
        voxels = self.inside[dropped[self.group[self.pieces[self.inside]]]]
        kept = []
        for change in self.changes:  # a bridge between two specks goes with them
            flat = np.ravel_multi_index(tuple(change.voxels.T + 1), self.shape)
            if dropped[self.group[self.pieces[flat[0]]]]:
                self.pieces[flat] = 0
            else:
                kept.append(change)
        self.changes = kept
        voxels = voxels[np.argsort(self.pieces[voxels], kind="stable")]
        for piece in np.split(voxels, np.flatnonzero(np.diff(self.pieces[voxels])) + 1):
            self._record("removal", piece, piece, None)
        self.pieces[voxels] = 0

    def _extend_tips(self) -> None:
        """Follow a vessel past its end, but only where the input itself shows a trace of it."""
        fronts, shortest = self.fronts, 1.5 * self.radius + 1
        tips = np.flatnonzero(
            (fronts.weakest >= self.rules.extension_belief) & (fronts.length >= shortest)
        )
        tips = tips[self._evidence_at(fronts.voxel[tips]) >= self.rules.extension_evidence]
        tips = tips[self._haze(fronts.voxel[tips]) <= self.rules.tip_haze]
        for tip in tips[np.argsort(-fronts.length[tips], kind="stable")]:
            piece = self.pieces[fronts.root[tip]]
            if not piece or self.pieces[fronts.voxel[tip] + self.steps.offsets].any():
                continue
            path = trace(fronts, tip)
            beside = self.pieces[path[:, None] + self.steps.offsets]
            arrival = beside.any(axis=1).argmax()
            path, met = path[: arrival + 1], beside[arrival]
            shown = self._evidence_at(path).min() >= self.rules.extension_evidence
            if (
                shown
                and len(path) >= shortest
                and (self.group[met[met > 0]] == self.group[piece]).all()
            ):
                self._add("extension", path, piece, fronts.length[tip] * len(path) / len(beside))

    def _haze(self, flat: np.ndarray) -> np.ndarray:
        """In how many directions the belief goes on outside the mask: at most two along a line."""
        voxels, moves = self._indices(flat) + 1, neighbour_offsets(len(self.shape))
        moves = np.rint(moves * np.ceil((self.radius + 1) / self.spacing)).astype(int)
        around = (
            np.ravel_multi_index(tuple((voxels + move).T), self.shape, "clip") for move in moves
        )
        return np.sum([(self.belief[at] >= 0.3) & self.passable[at] for at in around], axis=0)

    def _path(self, k: int) -> np.ndarray:
        one, other = (trace(self.fronts, end) for end in self.ends[k])
        return np.concatenate([one[::-1], other])

    def _bridge(self, k: int) -> None:
        self._add(
            "bridge",
            self._path(k),
            self.pieces[self.roots[k, 0]],
            self.lengths[k],
        )

    def _add(self, kind: Kind, path: np.ndarray, piece: int, length: float) -> None:
        width = int(np.ceil(1.5 * self.radius))
        added = brush.paint(
            self.pieces,
            path,
            int(piece),
            self.group,
            self.passable,
            self.belief,
            self.steps.offsets,
            self.faces,
            width,
            self.rules.width_belief,
        )
        self._record(kind, added, path, float(length))

    def _record(
        self, kind: Kind, voxels: np.ndarray, path: np.ndarray, length: float | None
    ) -> None:
        if len(voxels):
            lowest = float(self._evidence_at(path).min())
            self.changes.append(
                Change(
                    kind, self._indices(voxels), self._indices(path[len(path) // 2]), length, lowest
                )
            )

    def _indices(self, flat: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(flat, self.shape), axis=-1) - 1

    def _evidence_at(self, flat: np.ndarray) -> np.ndarray:
        return self.evidence[tuple(self._indices(flat).T)]
