"""Refine one case in memory, class by class. Nothing is written or printed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.safely import digest
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.pipelines.parts.arguments import StrPath, require_device
from nnunet_curvi.pipelines.parts.naming import named_structures
from nnunet_curvi.postprocessing import Step, read_steps, reconnect_labels, stored_options
from pnp_postprocess import (
    Change,
    Reconnector,
    apply_changes,
    assess_labels,
    find_gaps_between_labels,
)
from pnp_postprocess.changes import link_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import mask_of_labels
from pnp_postprocess.morphology.components import component_voxels, label_components
from pnp_postprocess.morphology.shape import is_tubular
from pnp_postprocess.rules import NEVER, require_method

ONLY_PROPOSE = {"method": "paths", "min_confidence": NEVER, "remove_specks": False}
NOT_CHOSEN = "`curvi determine` found that changes do not help"


@dataclass
class Refinement:
    """What became of a case. Lengths are in the unit of its geometry."""

    case: Case
    labels: np.ndarray
    schema: LabelSchema
    settings: str  # the refiner's fingerprint
    options: dict[str, Any]  # those that the user gave
    changes: list[tuple[Structure, Change]] = field(default_factory=list)
    proposals: list[tuple[Structure, Change]] = field(default_factory=list)
    max_lengths: list[float] = field(default_factory=list)  # of a bridge, per refined class
    thick_diameter: float | None = None
    used_probabilities: bool = False
    used_image: bool = False
    notes: list[str] = field(default_factory=list)  # what was left unchanged, and why
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def apply(self, changes: Sequence[tuple[Structure, Change]]) -> None:
        if changes:
            self.labels = apply_changes(self.labels, [change for _, change in changes])
            self.changes += changes


class Refiner:
    """The settings of a run, as `pipelines.refine` documents them.

    Attributes:
        fingerprint: differs between two refiners whenever their results might.
    """

    def __init__(
        self,
        *,
        method: str | None,
        strength: str | None,
        max_length: float | None,
        min_confidence: float | None,
        remove_specks: bool,
        accept_proposals: bool,
        labels: Sequence[int | str] | None,
        reconnector: StrPath | None,
        postprocessing: StrPath | None,
        device: str,
    ) -> None:
        require_device(device)
        require_method(method or "paths")
        self._names = sorted(set(map(str, [labels] if isinstance(labels, str) else labels or ())))
        self._steps = None if postprocessing is None else read_steps(Path(postprocessing))
        given = {
            "method": method,
            "strength": strength,
            "max_length": max_length,
            "min_confidence": min_confidence,
            "remove_specks": remove_specks or None,
            "accept_proposals": accept_proposals or None,
        }
        self._options: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        if method == "fbpd" and (others := sorted(self._options.keys() - {"method"})):
            flag = others[0].replace("_", "-")
            raise InputError(f"--method fbpd takes the solver's result whole. Leave out --{flag}.")
        files = {"reconnector": reconnector, "pp_pkl_file": postprocessing}
        self._shown = self._options | {key: Path(file).name for key, file in files.items() if file}
        self._shown |= {"label": self._names} if self._names else {}
        digests = [file and digest(Path(file)) for file in files.values()]
        self.fingerprint = repr((self._options, self._names, digests))
        self._options["device"] = device
        if reconnector is not None:
            self._options["reconnector"] = Reconnector.open(reconnector)

    def refine(self, case: Case, schema: LabelSchema, *, is_final: bool = False) -> Refinement:
        """Each class or step starts from the result of the one before it.

        Args:
            is_final: the labels are this refiner's own result, so nothing more is changed.
        """
        start = time.perf_counter()
        result = Refinement(case, case.labels, schema, self.fingerprint, self._shown)
        named = named_structures(self._names, schema, case.name)
        if is_final:
            result.notes.append(
                "it was refined with these settings before, and stays as it is: to use further "
                "inputs, refine the original prediction"
            )
        elif self._steps is not None:
            stepped = self._run_steps(result, schema, self._steps, named)
            others = self._propose_for_others(result, stepped, named)
            self._propose_between(result, stepped + others)
        elif named:
            for structure in named:
                self._reconnect(result, structure, self._options)
            self._propose_between(result, named)
        elif len(schema.structures) == 1:
            self._reconnect_if_tubular(result, schema.structures[0])
        else:
            result.notes.append(
                f"none of its {len(schema.structures)} classes is changed: name the vessels with "
                f"--label, such as --label {schema.structures[0].labels[0]} or --label all, or let "
                "`curvi determine` choose"
            )
        result.seconds = time.perf_counter() - start
        return result

    def _reconnect_if_tubular(self, result: Refinement, structure: Structure) -> None:
        mask = structure.mask(result.labels)
        if not mask.any() or is_tubular(mask, result.case.geometry.spacing):
            self._reconnect(result, structure, self._options)
            return
        self._reconnect(result, structure, self._options | ONLY_PROPOSE, "the class is not tubular")
        if not result.warnings and not result.changes:
            result.notes.append(
                f"class {structure.name} is not tubular, so changes are only proposed: "
                f"--label {structure.labels[0]} makes them"
            )

    def _reconnect(
        self,
        result: Refinement,
        structure: Structure,
        options: dict[str, Any],
        doubt: str | None = None,
        *,
        uses_probabilities: bool = True,
        uses_image: bool = True,
    ) -> None:
        """`doubt` is the reason for proposals, where the options allow no change."""
        case = result.case
        channels = case.probabilities if uses_probabilities else None
        image = case.intensities() if uses_image else None
        found = assess_labels(
            result.labels,
            structure.labels,
            spacing=case.geometry.spacing,
            probabilities=None if channels is None else channels[structure.channel],
            image=image,
            fov=case.fov,
            **options,
        )
        result.used_image |= image is not None
        result.used_probabilities |= channels is not None

        def recorded(change: Change) -> tuple[Structure, Change]:
            if channels is None:
                change = replace(change, lowest_probability=None)
            if doubt and not change.is_possible_finding:
                change = replace(change, reason=doubt)
            return structure, change

        result.apply(list(map(recorded, found.changes)))
        result.proposals += map(recorded, found.proposals)
        if found.max_length is not None:
            result.max_lengths.append(found.max_length)
            result.thick_diameter = found.thick_diameter
        if found.warning:
            result.warnings.append(f"class {structure.name} {found.warning}")
        _drop_overtaken(result, structure, found.changes)

    def _propose_between(self, result: Refinement, structures: Sequence[Structure]) -> None:
        """Gaps from one vessel class to another, which no class's own refinement sees."""
        owners = {label: structure for structure in structures for label in structure.labels}
        if len(structures) < 2:
            return
        gaps = find_gaps_between_labels(
            result.labels,
            list(owners),
            spacing=result.case.geometry.spacing,
            image=result.case.intensities(),
            fov=result.case.fov,
            **self._options,
        )
        taken = _voxels_of([change for _, change in result.proposals])
        proposals = [
            (owners[gap.label], replace(gap, lowest_probability=None))
            for gap in gaps
            if taken.isdisjoint(_voxels_of([gap]))
        ]
        # Never made unseen, even if proposals are accepted: it may join an artery to a vein.
        linked = link_changes(change for _, change in (*result.changes, *proposals))
        own = linked[len(result.changes) :]
        result.proposals += [(owner, gap) for (owner, _), gap in zip(proposals, own, strict=True)]

    def _run_steps(
        self,
        result: Refinement,
        schema: LabelSchema,
        steps: Sequence[Step],
        named: Sequence[Structure],
    ) -> list[Structure]:
        """Returns the structures that a step reconnected."""
        allowed = [label for structure in named for label in structure.labels]
        vessels = []
        if not steps:
            result.notes.append("the stored postprocessing is to change nothing")
        for function, arguments in steps:
            if function is not reconnect_labels:  # nnU-Net's own step, which only removes
                removed = function(result.labels.copy(), **arguments) != result.labels
                if allowed and (spared := removed & ~mask_of_labels(result.labels, allowed)).any():
                    result.notes.append("--label keeps a stored step from removing other classes")
                    removed &= ~spared
                result.apply(_removals(result, removed, schema))
                continue
            labels = tuple(arguments["labels"])
            name = "+".join(map(str, labels))
            if allowed and not set(labels) <= set(allowed):
                result.notes.append(f"--label leaves out the stored step for label {name}")
                continue
            # Not called as stored, since here the case's own spacing and probabilities are known.
            known = next((s for s in schema.structures if set(s.labels) == set(labels)), None)
            has_probabilities = known is not None and result.case.probabilities is not None
            options, uses_probabilities, uses_image = stored_options(
                arguments, has_probabilities=has_probabilities, has_image=bool(result.case.image)
            )
            if "strength" in self._options or self._options.get("method") == "fbpd":
                options.pop("min_confidence", None)
                options.pop("calibration", None)
            options |= self._options
            only_proposes = (
                options.get("min_confidence") == NEVER and options.get("method") != "fbpd"
            )
            vessels.append(known or Structure(name, labels, channel=0))
            self._reconnect(
                result,
                vessels[-1],
                options,
                NOT_CHOSEN if only_proposes else None,
                uses_probabilities=uses_probabilities,
                uses_image=uses_image,
            )
        return vessels

    def _propose_for_others(
        self, result: Refinement, stepped: Sequence[Structure], named: Sequence[Structure]
    ) -> list[Structure]:
        """A gap may be a finding, even in a vessel that no step changes. Returns those vessels."""
        covered = {label for structure in stepped for label in structure.labels}
        options = self._options | ONLY_PROPOSE | {"accept_proposals": False}
        vessels = []
        for structure in named or result.schema.structures:
            if covered >= set(structure.labels):
                continue
            mask = structure.mask(result.labels)
            if named or (mask.any() and is_tubular(mask, result.case.geometry.spacing)):
                self._reconnect(result, structure, options, "no stored step bridges this class")
                vessels.append(structure)
        return vessels


def _voxels_of(changes: Sequence[Change]) -> set[tuple[int, ...]]:
    return {tuple(voxel) for change in changes for voxel in change.voxels.tolist()}


def _drop_overtaken(result: Refinement, structure: Structure, changes: Sequence[Change]) -> None:
    """Withdraw the other classes' proposals that would overwrite what `changes` have added."""
    taken = _voxels_of(changes)
    dropped: set[str] = set()
    for owner, proposal in result.proposals if taken else ():
        overwrites = owner != structure and not taken.isdisjoint(_voxels_of([proposal]))
        if overwrites or not dropped.isdisjoint(proposal.needs):
            dropped.add(proposal.id)
    result.proposals = [entry for entry in result.proposals if entry[1].id not in dropped]


def _removals(
    result: Refinement, removed: np.ndarray, schema: LabelSchema
) -> list[tuple[Structure, Change]]:
    """A removal per component. One that reaches outside the field of view stays."""
    fov = result.case.fov
    removals = []
    for structure in schema.structures:
        own = structure.mask(result.labels) & removed
        removed = removed & ~own  # regions overlap
        removals += [
            (structure, Change.removal(voxels, "not the largest component"))
            for voxels in component_voxels(label_components(own)[0])
            if fov is None or fov[tuple(voxels.T)].all()
        ]
    return removals
