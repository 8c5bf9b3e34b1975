"""Refine one case's file and account for every change. `refine` and `predict` share this."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.cli.console import out
from nnunet_curvi.io.changes import CHANGE_CODES, COLUMNS, caption, change_row, write_change_map
from nnunet_curvi.io.conversion import lossless_suffix
from nnunet_curvi.io.discovery import case_name
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.safely import digest
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.shared.batch import Destination, Record, guarded
from nnunet_curvi.pipelines.shared.devices import require_device
from nnunet_curvi.postprocessing import Step, open_embedded, read_steps, reconnect_labels
from nnunet_curvi.report.figures import case_figures
from nnunet_curvi.report.page import write_report
from pnp_postprocess.changes import Change, apply_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.label_maps import find_label_changes
from pnp_postprocess.morphology.components import component_voxels, label_components
from pnp_postprocess.reconnector.trained import Reconnector


@dataclass
class Refiner:
    """The settings of a run. Those given here win over those in `postprocessing`."""

    strength: str | None = None
    max_length: float | None = None
    reconnector: Path | None = None
    postprocessing: Path | None = None
    only_labels: list[int] = field(default_factory=list)
    change_maps: bool = False
    report: bool = False
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_device(self.device)
        self.steps = None if self.postprocessing is None else read_steps(self.postprocessing)
        given = {
            "strength": self.strength,
            "max_length": self.max_length,
            "reconnector": self.reconnector and Reconnector.open(self.reconnector),
            "device": self.device,
        }
        self.options: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }

    @cached_property
    def fingerprint(self) -> object:
        files = filter(None, (self.reconnector, self.postprocessing))
        return repr(self), [digest(file) for file in files]

    def refine(
        self, name: str, mask: Mask, schema: LabelSchema, probabilities: np.ndarray | None, to: Path
    ) -> Record:
        if unknown := schema.unknown(mask.classes):
            raise InputError(
                f"{mask.image.path} holds the label {unknown[0]}, which its dataset.json lacks. "
                "Move one of them away."
            )
        start = time.perf_counter()
        refined, changes, notes = mask.labels.copy(), [], []
        for structure, made in self._apply(refined, mask.image, schema, probabilities):
            if made is None:
                notes.append(f"; class {structure.name} is not tubular and stays as it is")
            changes += [(structure.name, change) for change in made or []]
        if self.change_maps:
            with guarded(
                to.parent / "change_maps" / (case_name(to) + lossless_suffix(mask.image))
            ) as file:
                write_change_map(mask, [change for _, change in changes], file)
        mask.write(refined, to)

        counts: Counter[str] = Counter(change.kind for _, change in changes)
        before, after = (label_components(labels)[1] for labels in (mask.labels, refined))
        summary = {"pieces before": before, "pieces after": after} | {
            f"{kind}s": counts[kind] for kind in CHANGE_CODES
        }
        tally = ", ".join(f"{counts[kind]} {kind}s" for kind in CHANGE_CODES)
        source = "the mask" if probabilities is None else "probabilities"
        out.print(
            f"{to.name}: {before} -> {after} pieces; {tally}; from {source}{''.join(notes)} "
            f"({time.perf_counter() - start:.1f} s)"
        )
        rows = [
            change_row(name, class_name, change, mask.image, probabilities is not None)
            for class_name, change in changes
        ]
        record: Record = {"summary": summary, "changes": rows}
        if self.report:
            spots = [
                (caption(row), change.voxels)
                for row, (_, change) in zip(rows, changes, strict=True)
            ]
            record["figures"] = case_figures(
                refined, before=mask.labels, spacing=mask.image.spacing, spots=spots
            )
        return record

    def _apply(
        self,
        labels: np.ndarray,
        image: Image,
        schema: LabelSchema,
        probabilities: np.ndarray | None,
    ) -> Iterator[tuple[Structure, list[Change] | None]]:
        every: list[Step] = [(reconnect_labels, {"labels": s.labels}) for s in schema.structures]
        for function, stored in every if self.steps is None else self.steps:
            if function is not reconnect_labels:  # nnU-Net's own, which only removes
                yield from _apply_foreign(labels, schema, function, stored)
                continue
            options = {
                key: value for key, value in stored.items() if key not in ("labels", "spacing")
            }
            options["reconnector"] = options.get("reconnector") and open_embedded(
                options["reconnector"]
            )
            for structure in schema.structures:
                if set(structure.labels) == set(stored["labels"]) and set(structure.labels) <= set(
                    self.only_labels or structure.labels
                ):
                    evidence = None if probabilities is None else probabilities[structure.channel]
                    found = find_label_changes(
                        labels,
                        structure.labels,
                        spacing=image.spacing,
                        probabilities=evidence,
                        **options | self.options,
                    )
                    labels[...] = apply_changes(labels, found or [])
                    yield structure, found

    def conclude(
        self, records: Mapping[str, Record], destination: Destination, part: str = ""
    ) -> None:
        if not records:
            return
        table = destination.extra(f"changes{part}.csv")
        write_csv(table, COLUMNS, (row for record in records.values() for row in record["changes"]))
        out.print(f"Every change is listed in {table}")
        if self.report:
            cases = [
                {"name": name, "rows": [record["summary"]], **record["figures"]}
                for name, record in records.items()
            ]
            cases.sort(key=lambda case: -case["rows"][0]["bridges"])
            totals = {
                key: sum(case["rows"][0][key] for case in cases) for key in cases[0]["rows"][0]
            }
            write_report(
                destination.extra(f"report{part}.html"),
                "Refinement",
                {"Totals": [totals]},
                cases,
                "Cases with the most bridges come first.",
            )


def _apply_foreign(
    labels: np.ndarray, schema: LabelSchema, function: Any, stored: dict[str, Any]
) -> Iterator[tuple[Structure, list[Change]]]:
    kept = function(labels, **stored)
    for structure in schema.structures:
        pieces = label_components(structure.mask(labels) & (kept == 0))[0]
        yield (
            structure,
            [Change.removal(voxels) for voxels in component_voxels(pieces)],
        )
    labels[...] = kept
