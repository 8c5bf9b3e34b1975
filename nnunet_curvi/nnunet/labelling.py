"""From the values in a team's masks to the classes or regions of `dataset.json`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nnunet_curvi.io.schema import LabelSchema
from pnp_postprocess.core.errors import InputError

Member = int | str  # a value in the masks, or a segment's name
Classes = Mapping[str, Member | Sequence[Member]]
BACKGROUND = "background"
IGNORE = "ignore"


class Labelling:
    """nnU-Net wants labels that count from 1, and the ignore label last.

    Args:
        found: the masks' own structures. Those without a name are named by their value.
        present: the values that occur in the masks.
        classes: the user's names. One of several members merges them, and names that share a
            member become regions.
        has_fov: whether the ignore label is needed in any case.

    Attributes:
        labels: for each value in the masks, its label in the dataset.
    """

    def __init__(
        self, found: LabelSchema, present: Collection[int], classes: Classes | None, has_fov: bool
    ) -> None:
        values_of = _given(classes, found, present) if classes else _own(found, present)
        special = {name: set[int]() for name in (BACKGROUND, IGNORE)}
        for name in list(values_of):
            if name.casefold() in special:
                special[name.casefold()] |= values_of.pop(name)
        values_of = {name: values - special[IGNORE] for name, values in values_of.items()}
        if not set(present) & set().union(*values_of.values()):
            raise InputError(
                "No mask holds a class besides the background. Check -ref and --class."
            )
        names_of = {
            value: frozenset(name for name, values in values_of.items() if value in values)
            for value in sorted(set().union(*values_of.values()))
        }
        # A predicted region is written as the label of itself and of the regions that contain it.
        self._written_as = {
            name: frozenset(other for other in values_of if values <= values_of[other])
            for name, values in values_of.items()
            if values
        }
        meanings = dict.fromkeys([*self._written_as.values(), *names_of.values()])
        self._label_of = {meaning: label for label, meaning in enumerate(meanings, 1)}
        self.ignore = len(meanings) + 1 if has_fov or special[IGNORE] else None
        self.labels = {value: self._label_of[names] for value, names in names_of.items()}
        self.labels |= dict.fromkeys(special[IGNORE], len(meanings) + 1)

    def apply(self, values: np.ndarray, fov: np.ndarray | None) -> np.ndarray:
        fits_in_a_byte = len(self._label_of) + 1 < np.iinfo(np.uint8).max  # with the ignore label
        size = max(*self.labels, int(values.max())) + 1
        lookup = np.zeros(size, np.uint8 if fits_in_a_byte else np.uint16)
        lookup[list(self.labels)] = list(self.labels.values())
        labels = lookup[values]
        if fov is not None:
            labels[~fov] = self.ignore
        return labels

    def description(self) -> dict[str, Any]:
        """The entries `labels` and, for regions, `regions_class_order` of `dataset.json`."""
        labels_of = {
            name: [label for meaning, label in self._label_of.items() if name in meaning]
            for name in self._written_as
        }
        ignore = {IGNORE: self.ignore} if self.ignore else {}
        if all(len(meaning) == 1 for meaning in self._label_of):
            classes = {name: labels[0] for name, labels in labels_of.items()}
            return {"labels": {BACKGROUND: 0, **classes, **ignore}}
        if all(len(labels) == 1 for labels in labels_of.values()):  # nnU-Net would see classes
            twins = next(sorted(meaning) for meaning in self._label_of if len(meaning) > 1)
            raise InputError(
                f"{twins[0]!r} and {twins[1]!r} cover just the same voxels. Keep one with --class."
            )
        # Later regions are drawn over earlier ones, so those that contain others come first.
        order = sorted(labels_of, key=lambda name: len(self._written_as[name]))
        return {
            "labels": {BACKGROUND: 0, **{name: labels_of[name] for name in order}, **ignore},
            "regions_class_order": [self._label_of[self._written_as[name]] for name in order],
        }


def _own(found: LabelSchema, present: Collection[int]) -> dict[str, set[int]]:
    """The names of the segments that are ever drawn, or names for plain values."""
    structures = [s for s in found.structures if set(s.labels) & set(present)]
    values_of = {}
    for structure in structures:
        name = structure.name
        if name == str(structure.labels[0]):
            name = "vessel" if len(structures) == 1 else f"class_{name}"
        values_of[name] = set(structure.labels) & set(present)
    return values_of


def _given(classes: Classes, found: LabelSchema, present: Collection[int]) -> dict[str, set[int]]:
    by_name = {s.name: set(s.labels) & set(present) for s in found.structures}
    known = {str(value): {value} for value in present} | by_name
    values_of: dict[str, set[int]] = {}
    for name, members in classes.items():
        values_of[name] = set()
        for member in map(str, np.ravel(members)):
            if member == "0" and name.casefold() == BACKGROUND:
                continue
            if not known.get(member):
                raise InputError(
                    f"The class {name!r} is given as {member}, which no mask holds. They hold: "
                    f"{', '.join(own for own, values in by_name.items() if values)}."
                )
            values_of[name] |= known[member]
    named = set().union(*values_of.values())
    if left_out := [name for name, values in by_name.items() if values - named]:
        raise InputError(
            f"The masks hold {left_out[0]}, which no class takes. Add --class NAME={left_out[0]}, "
            f"or drop it with --class {BACKGROUND}={left_out[0]}."
        )
    return values_of
