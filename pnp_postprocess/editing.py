"""From a belief to a list of changes: join pieces, close loops, follow faint tips, drop specks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pnp_postprocess import brush
from pnp_postprocess.fronts import Steps, meetings, spread, trace
from pnp_postprocess.grid import flat_offsets, neighbour_offsets
from pnp_postprocess.rules import Rules
from pnp_postprocess.shape import cross_section, label_pieces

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
        self.rules, self.radius, self.evidence = rules, radius, evidence
        self.changes: list[Change] = []
        pieces, count = label_pieces(np.pad(mask, 1))
        self.shape, self.pieces = pieces.shape, pieces.reshape(-1)
        self.belief = np.pad(belief, 1).reshape(-1)
        self.passable = np.pad(~mask if closed is None else ~(mask | closed), 1).reshape(-1)
        self.inside = np.flatnonzero(self.pieces)
        self.group = np.arange(count + 1)  # pieces that are joined share a group

        # A piece's size is the length of a tube of the mean radius with its volume, in radii.
        per_voxel = spacing.prod() / cross_section(radius, mask.ndim) / radius
        owners = self.pieces[self.inside]
        self.size = np.bincount(owners, minlength=count + 1) * per_voxel
        self.believed = (
            np.bincount(owners, self.belief[self.inside], minlength=count + 1) * per_voxel
        )
        self.attached = np.zeros(count + 1, bool)
        if closed is not None:
            self.attached[owners[closed[tuple(self._indices(self.inside).T)]]] = True

        moves = neighbour_offsets(mask.ndim)
        efforts, lengths = (
            np.linalg.norm(moves * scale, axis=1) for scale in (1 / coarseness, spacing)
        )
        self.steps = Steps(flat_offsets(self.shape), efforts, lengths)
        self.faces = self.steps.offsets[np.abs(moves).sum(axis=1) == 1]
        entry = np.zeros(len(self.pieces), np.int32)
        max_cost = rules.join_budget * np.log1p(LONGEST_COUNTED) / 2
        self.fronts = spread(
            self.inside,
            self.passable,
            self.belief,
            self.steps,
            max_cost,
            max_length,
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

    def _join_pieces(self) -> None:
        """Kruskal's method. The more a piece is believed, the dearer the bridge that it merits."""
        pairs = np.sort(self.pieces[self.roots].astype(np.int64), axis=1)
        usable = np.flatnonzero(
            (pairs[:, 0] != pairs[:, 1]) & (self.weakest >= self.rules.join_belief)
        )
        cheapest = np.unique(pairs[usable] @ [len(self.group), 1], return_index=True)[1]
        waiting = usable[np.sort(cheapest)].tolist()
        members = {piece: [piece] for piece in range(len(self.group))}
        while waiting:
            refused = []
            for k in waiting:
                small, large = sorted(self.group[pairs[k]], key=self.believed.__getitem__)
                if small == large:
                    continue
                if self.costs[k] > self.rules.join_budget * np.log1p(
                    min(self.believed[small], LONGEST_COUNTED)
                ):
                    refused.append(k)
                    continue
                self.group[members[small]] = large
                members[large] += members.pop(small)
                for total in (self.size, self.believed, self.attached):
                    total[large] += total[small]
                self._bridge(k)
            waiting = refused if len(refused) < len(waiting) else []  # grown groups merit more

    def _close_loops(self) -> None:
        groups = self.group[self.pieces[self.roots]]
        for k in np.flatnonzero(
            (groups[:, 0] == groups[:, 1]) & (self.weakest >= self.rules.loop_belief)
        ):
            walk = int(2 * self.lengths[k] + self.rules.loop_detour * self.radius)
            if not brush.is_within(self.pieces, *self.roots[k], self.steps.offsets, walk):
                self._bridge(k)

    def _drop_specks(self) -> None:
        rules = self.rules
        doubted = (self.believed < rules.doubted_belief * self.size) & (
            self.size < rules.doubted_length
        )
        dropped = ((self.size < rules.speck_length) | doubted) & ~self.attached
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

    def _bridge(self, k: int) -> None:
        one, other = (trace(self.fronts, end) for end in self.ends[k])
        self._add(
            "bridge",
            np.concatenate([one[::-1], other]),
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
