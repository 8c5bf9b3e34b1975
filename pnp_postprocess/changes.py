"""A change to a mask, and the one function that applies changes."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pnp_postprocess.core.errors import InputError

Kind = Literal["bridge", "extension", "removal"]
ID_BYTES = 6
POSSIBLE_FINDING = "possible finding"  # starts the reason of a proposal that may hide a disease


@dataclass(frozen=True)
class Change:
    """One claim about the anatomy: voxels added to a mask, or a component removed from it.

    Attributes:
        kind: "bridge", "extension" or "removal".
        voxels: the indices `(n, ndim)` that it writes.
        position: the index `(ndim,)` of its middle.
        path: the indices `(m, ndim)` of its whole path, with both ends and with the voxels that
            earlier changes wrote. An extension's runs from the vessel to the new tip. A removal's
            is empty, and so are those of the method "fbpd".
        length: of the path, in the units of the spacing. None without a path.
        lowest_probability: of the input, along the path or within the removed component.
        label: the value that it writes, which is 0 for a removal.
        confidence: from 0 to 1, an estimate of how likely an addition is to be right.
        reason: why it is made, or why it is only proposed.
        needs: the ids of the earlier changes without which it would not connect its ends.
        id: derived from the kind, label and voxels, so it is the same on every run.
    """

    kind: Kind
    voxels: np.ndarray = field(compare=False)
    position: np.ndarray = field(compare=False)
    path: np.ndarray = field(compare=False)
    length: float | None
    lowest_probability: float | None
    label: int
    confidence: float | None = None
    reason: str = ""
    needs: tuple[str, ...] = ()
    id: str = field(init=False)

    def __post_init__(self) -> None:
        content = np.append(self.voxels, self.label).astype("<i8").tobytes()
        digest = hashlib.blake2b(content, digest_size=ID_BYTES).hexdigest()
        # The prefix also keeps a spreadsheet from reading the id as a number.
        object.__setattr__(self, "id", f"{self.kind}-{digest}")

    @staticmethod
    def removal(
        voxels: np.ndarray, reason: str, lowest_probability: float | None = None
    ) -> "Change":
        """The removal of the component with the indices `voxels`."""
        return Change(
            "removal",
            voxels,
            position=voxels[len(voxels) // 2],
            path=voxels[:0],
            length=None,
            lowest_probability=lowest_probability,
            label=0,
            reason=reason,
        )

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Change":
        """The same change in another array, into whose indices `move` translates."""
        return replace(
            self, voxels=move(self.voxels), position=move(self.position), path=move(self.path)
        )

    @property
    def is_possible_finding(self) -> bool:
        return self.reason.startswith(POSSIBLE_FINDING)

    @property
    def ends(self) -> np.ndarray:
        """The indices `(2, ndim)` of the two voxels that it connects, if it has a path."""
        return self.path[[0, -1]] if len(self.path) else self.path


def apply_changes(labels: np.ndarray, changes: Iterable[Change]) -> np.ndarray:
    """A copy of a mask or label map with the changes made, in the order given.

    Any subset of the changes found for `labels` applies, if it holds all that its members need.
    """
    changes = list(changes)
    given = {change.id for change in changes}
    edited = np.array(labels)
    for change in changes:
        if missing := [needed for needed in change.needs if needed not in given]:
            raise InputError(
                f"The change {change.id} builds on {', '.join(missing)}. "
                f"Apply them together, or leave {change.id} out."
            )
        if change.voxels.shape[1] != edited.ndim or (change.voxels >= edited.shape).any():
            raise InputError(
                f"The change {change.id} lies outside an array of shape {edited.shape}. "
                "Pass the mask for which it was found."
            )
        edited[tuple(change.voxels.T)] = change.label
    return edited


def link_changes(changes: Iterable[Change]) -> list[Change]:
    """The changes, each with the `needs` that its path has of those before it."""
    added_by: dict[tuple[int, ...], str] = {}
    linked = []
    for change in changes:
        on_path = (added_by.get(tuple(voxel)) for voxel in change.path.tolist())
        linked.append(replace(change, needs=tuple(dict.fromkeys(filter(None, on_path)))))
        if change.kind != "removal":
            added_by.update(dict.fromkeys(map(tuple, change.voxels.tolist()), change.id))
    return linked
