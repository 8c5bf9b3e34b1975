"""A change to a mask, and the one function that applies changes."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pnp_postprocess.core.errors import InputError

Kind = Literal["bridge", "extension", "removal"]
ID_BYTES = 6


@dataclass(frozen=True)
class Change:
    """One claim about the anatomy: voxels added to a mask, or a component removed from it.

    Attributes:
        kind: "bridge", "extension" or "removal".
        voxels: the indices `(n, ndim)` that it writes.
        position: the index `(ndim,)` of its middle.
        path: the indices `(m, ndim)` of its whole path, with both ends and with the voxels that
            earlier changes wrote. An extension's runs from the vessel to the new tip. A removal's
            is empty.
        length: of the path, in the units of the spacing. None for a removal.
        lowest_probability: of the input, along the path or within the removed component.
        label: the value that it writes, which is 0 for a removal.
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
    needs: tuple[str, ...] = ()
    id: str = field(init=False)

    def __post_init__(self) -> None:
        content = np.append(self.voxels, self.label).astype("<i8").tobytes()
        digest = hashlib.blake2b(content, digest_size=ID_BYTES).hexdigest()
        # The prefix also keeps a spreadsheet from reading the id as a number.
        object.__setattr__(self, "id", f"{self.kind}-{digest}")

    @staticmethod
    def removal(voxels: np.ndarray, lowest_probability: float | None = None) -> "Change":
        """The removal of the component with the indices `voxels`."""
        return Change(
            "removal",
            voxels,
            position=voxels[len(voxels) // 2],
            path=voxels[:0],
            length=None,
            lowest_probability=lowest_probability,
            label=0,
        )

    @property
    def ends(self) -> np.ndarray:
        """The indices `(2, ndim)` of the two voxels that it connects. A removal has none."""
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


def revise_changes(
    changes: Iterable[Change], revise: Callable[[Change], Change | None]
) -> list[Change]:
    """Replace each change by `revise(change)`, or leave it out where that is None.

    A revision can alter a change's id, so the `needs` of later changes are brought up to date.
    """
    new_ids: dict[str, str] = {}
    kept = []
    for change in changes:
        if (revised := revise(change)) is not None:
            new_ids[change.id] = revised.id
            needs = tuple(new_ids[needed] for needed in change.needs if needed in new_ids)
            kept.append(revised if needs == revised.needs else replace(revised, needs=needs))
    return kept
