"""The masks of one run, read so that a label means the same in all of them."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnunet_curvi.io.image import Image
from nnunet_curvi.io.log import log
from nnunet_curvi.io.masks import Mask, read_mask
from nnunet_curvi.io.placement import enclosing
from nnunet_curvi.io.schema import LabelSchema, SchemaLookup
from nnunet_curvi.io.segments import Numbering
from pnp_postprocess.core.errors import InputError


class _Conventions(NamedTuple):
    class_values: set[int]  # those that stand beside another label somewhere, or in dataset.json
    numbering: Numbering


class MaskSet:
    """Two things cannot be told from one file, and are settled over all of them.

    A lone 255 is label 1, unless 255 is a class among others. And segments of one name get one
    label, in whichever order each file lists them.
    """

    def __init__(self, files: Iterable[Path], schemas: SchemaLookup | None = None) -> None:
        self._files = list(dict.fromkeys(files))
        self._schemas = schemas or SchemaLookup(None)
        self._has_names = False
        self._told: set[str] = set()

    def read(self, path: Path, grid: Image | None = None, *, refuse_inverted: bool = False) -> Mask:
        """One of the files, as `read_mask` reads it but for the numbers of its labels."""
        mask = read_mask(path, grid)
        if mask.looks_inverted:
            share = np.count_nonzero(mask.labels) / mask.labels.size
            message = (
                f"{path} seems to be black on white: {share:.0%} of it is foreground. Invert it, "
                "so that the background is black."
            )
            if refuse_inverted:
                raise InputError(message)
            self._tell_once(logging.WARNING, message)
        if mask.white and mask.white in self._conventions.class_values:
            return _renumbered(mask, {1: mask.white})
        if not mask.meanings:
            return mask
        self._has_names = True
        agreed = self._conventions.numbering.labels
        for label in mask.classes:
            if mask.meanings[label] not in agreed:
                self._check_unknown(path, label, sorted(mask.meanings[label]))
        changes = {label: agreed.get(meaning, label) for label, meaning in mask.meanings.items()}
        if len(set(changes.values())) < len(changes):
            raise InputError(
                f"Only some segments of {path} have their names in dataset.json, and the others' "
                "values are taken. Rename the segments as that file names its labels."
            )
        for label, meaning in mask.meanings.items():
            if changes[label] != label and len(meaning) == 1:
                message = f"{path}: the segment {min(meaning)!r} counts as label {changes[label]}."
                self._tell_once(logging.INFO, message)
        return _renumbered(mask, changes)

    def read_reference(self, path: Path, prediction: Path) -> Mask:
        """A segmentation may be cropped to its labels, so it is padded to hold the prediction."""
        mask = self.read(path)
        if not mask.image.segments:
            return mask
        return self.read(path, enclosing(mask.image, read_mask(prediction).image))

    def schema(self, present: Collection[int], source: Path | str) -> LabelSchema:
        """That of `dataset.json`, or else a class per label, with the names that segments give."""
        if self._schemas.described or not self._has_names:
            return self._schemas.for_labels(present, source)
        meanings = {label: names for names, label in self._conventions.numbering.labels.items()}
        unnamed = {label: frozenset([str(label)]) for label in present}
        return LabelSchema.of_meanings(unnamed | meanings)

    def _check_unknown(self, path: Path, label: int, names: list[str]) -> None:
        """For segments that `dataset.json` does not name."""
        if len(names) > 1:
            raise InputError(
                f"{names[0]!r} and {names[1]!r} overlap in {path}, and dataset.json has no label "
                "for that. Describe them there as regions, or remove the overlap."
            )
        if names != [str(label)]:
            message = f"dataset.json has no {names[0]!r}, so that segment counts as label {label}."
            self._tell_once(logging.WARNING, message)

    def _tell_once(self, level: int, message: str) -> None:
        if message not in self._told:
            log.log(level, message)
            self._told.add(message)

    @cached_property
    def _conventions(self) -> _Conventions:
        described = self._schemas.described
        conventions = _Conventions(set(), Numbering())
        if described:
            conventions.class_values.update(described.meanings, filter(None, [described.ignore]))
            conventions.numbering.labels = {names: n for n, names in described.meanings.items()}
            return conventions
        for file in self._files:
            with suppress(InputError):  # it is reported when its own case is read
                mask = read_mask(file)
                conventions.numbering.adopt(list(mask.meanings.items()))
                if len(mask.classes) > 1:
                    conventions.class_values.update(mask.classes)
        return conventions


def _renumbered(mask: Mask, changes: dict[int, int]) -> Mask:
    lookup = np.zeros(max(changes) + 1, np.min_scalar_type(max(changes.values())))
    lookup[list(changes)] = list(changes.values())
    return replace(
        mask,
        labels=lookup[mask.labels],
        classes=sorted(changes[label] for label in mask.classes),
        meanings={changes[label]: meaning for label, meaning in mask.meanings.items()},
    )
