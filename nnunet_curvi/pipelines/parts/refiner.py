"""Refine one case in memory, class by class. Nothing is written or printed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.safely import digest
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.pipelines.parts.arguments import StrPath, require_device
from nnunet_curvi.postprocessing import Step, open_embedded, read_steps, reconnect_labels
from pnp_postprocess import Change, Reconnector, apply_changes, find_label_changes
from pnp_postprocess.morphology.components import component_voxels, label_components


@dataclass
class Refinement:
    """What became of a case."""

    case: Case
    labels: np.ndarray
    changes: list[tuple[Structure, Change]] = field(default_factory=list)
    not_tubular: list[Structure] = field(default_factory=list)  # and so left as they are
    seconds: float = 0.0


class Refiner:
    """The settings of a run, as `pipelines.refine` documents them.

    Attributes:
        fingerprint: differs between two refiners whenever their results might.
    """

    def __init__(
        self,
        *,
        strength: str | None,
        max_length: float | None,
        labels: Sequence[int] | None,
        reconnector: StrPath | None,
        postprocessing: StrPath | None,
        device: str,
    ) -> None:
        require_device(device)
        self._only_labels = set(labels or ())
        self._steps = None if postprocessing is None else read_steps(Path(postprocessing))
        given = {
            "strength": strength,
            "max_length": max_length,
            "reconnector": None if reconnector is None else Reconnector.open(reconnector),
            "device": device,
        }
        self._options = {name: value for name, value in given.items() if value is not None}
        digests = [file and digest(Path(file)) for file in (reconnector, postprocessing)]
        self.fingerprint = (strength, max_length, sorted(self._only_labels), device, digests)

    def refine(self, case: Case, schema: LabelSchema) -> Refinement:
        """Each class or step starts from the result of the one before it."""
        start = time.perf_counter()
        result = Refinement(case, case.labels)
        if self._steps is None:
            for structure in schema.structures:
                self._reconnect(result, structure, self._options)
        else:
            for step in self._steps:
                self._run_step(result, schema, step)
        result.seconds = time.perf_counter() - start
        return result

    def _reconnect(self, result: Refinement, structure: Structure, options: dict[str, Any]) -> None:
        if self._only_labels and not self._only_labels.issuperset(structure.labels):
            return
        probabilities = result.case.probabilities
        changes = find_label_changes(
            result.labels,
            structure.labels,
            spacing=result.case.geometry.spacing,
            probabilities=None if probabilities is None else probabilities[structure.channel],
            **options,
        )
        if changes is None:
            result.not_tubular.append(structure)
        elif changes:
            result.labels = apply_changes(result.labels, changes)
            result.changes += [(structure, change) for change in changes]

    def _run_step(self, result: Refinement, schema: LabelSchema, step: Step) -> None:
        function, arguments = step
        if function is reconnect_labels:
            # Not called as stored, since here the case's own spacing and probabilities are known.
            options = _stored_options(arguments) | self._options
            for structure in schema.structures:
                if set(structure.labels) == set(arguments["labels"]):
                    self._reconnect(result, structure, options)
        else:  # nnU-Net's own step, which only removes
            kept = function(result.labels.copy(), **arguments)
            result.changes += _removals(result.labels, kept, schema)
            result.labels = kept


def _stored_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a stored `reconnect_labels`, as options of `find_label_changes`."""
    options = {key: value for key, value in arguments.items() if key not in ("labels", "spacing")}
    if options.get("reconnector"):
        options["reconnector"] = open_embedded(options["reconnector"])
    return options


def _removals(
    before: np.ndarray, after: np.ndarray, schema: LabelSchema
) -> list[tuple[Structure, Change]]:
    return [
        (structure, Change.removal(voxels))
        for structure in schema.structures
        for voxels in component_voxels(label_components(structure.mask(before) & (after == 0))[0])
    ]
