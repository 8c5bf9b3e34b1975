"""The files of a refinement: masks, change maps, the two tables and the review page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.changes import CHANGE_CODES, COLUMNS, change_row, write_change_map
from nnunet_curvi.io.conversion import lossless_suffix
from nnunet_curvi.io.discovery import SLICER_SUFFIX, case_name
from nnunet_curvi.io.history import NOTES_FOLDER, History, history_file, write_history
from nnunet_curvi.io.log import log
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.output import geometry_in_slicer
from nnunet_curvi.io.slicer_changes import write_change_segments, write_markups
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.naming import named_structures
from nnunet_curvi.pipelines.parts.recording import history_of
from nnunet_curvi.pipelines.parts.results import RefinedCase, RefinedCases
from nnunet_curvi.pipelines.parts.resuming import Record, clear, guarded, records_in, renewed
from nnunet_curvi.report.review.images import IMAGES_FOLDER, images_file, write_images
from nnunet_curvi.report.review.importance import connected_lengths
from nnunet_curvi.report.review.page import write_review_page
from pnp_postprocess.morphology.components import label_components

if TYPE_CHECKING:  # it imports torch, which `curvi apply` can do without
    from nnunet_curvi.pipelines.parts.refiner import Refinement

TABLES = ("changes", "proposals")


@dataclass(frozen=True)
class RefinementWriter:
    change_maps: bool
    report: bool

    def write_case(self, refinement: "Refinement", target: Path, *, like: Mask) -> Record:
        """Write one case in the format of `like`. Returns what `write_run` needs of it."""
        case = refinement.case
        history = history_of(refinement, like)
        owners = {change.id: owner for owner, change in refinement.proposals + refinement.changes}
        changes = [entry.change for entry in history.entries]
        in_slicer = geometry_in_slicer(like.image)
        rows = {
            change.id: change_row(case, in_slicer, owners[change.id], change) for change in changes
        }
        record = self.write_masks(history, refinement.labels, rows, target, like=like)
        record.update(
            case=case.name,
            settings=refinement.settings,
            options=refinement.options,
            limits="; ".join(_limits(refinement)),
            notes=[*refinement.warnings, *refinement.notes, *_not_named(refinement)],
        )
        if self.report and changes:
            write_images(case, history, owners, like.image, target)
            record.update(
                connects=connected_lengths(case.labels, history.entries, case.geometry.spacing),
                has_scans=bool(case.image),
            )
            record["companions"].append(f"{IMAGES_FOLDER}/{images_file(target).name}")
        log.info(f"{target.name}: {_describe(refinement, record['summary'])}")
        for warning in refinement.warnings:
            log.warning(f"{target.name}: {warning}.")
        return record

    def write_masks(
        self,
        history: History,
        labels: np.ndarray,
        rows: Mapping[str, Record],
        target: Path,
        *,
        like: Mask,
    ) -> Record:
        """Write a result with its history and its maps. `rows` are those of the tables, by id."""
        maps = _change_maps(history, rows, target, like)
        written = {file: write for file, write in maps.items() if write and self.change_maps}
        for file, write in written.items():
            with guarded(file):
                write(file)
        like.write(labels, target)
        write_history(history, target)
        for file in maps.keys() - written.keys():
            clear(file)
        images_file(target).unlink(missing_ok=True)
        return {
            "file": target.name,
            "run": history.run,
            "companions": [f"{NOTES_FOLDER}/{history_file(target).name}"],
            "unit": history.geometry.unit,
            "summary": _summary(history, labels),
            "changes": [rows[change.id] for change in history.made],
            "proposals": [rows[entry.change.id] for entry in history.entries if not entry.made],
            "conflicts": {e.change.id: e.conflicts for e in history.entries if e.conflicts},
        }

    def write_run(
        self,
        records: Mapping[str, Record],
        destination: Destination,
        part_id: int | None,
        failed: Mapping[str, str] | None = None,
    ) -> RefinedCases:
        """Write the files that cover the folder, with the cases that earlier runs left in it.

        A single output file has its own, and so has each part of a split run. `failed` has the
        cause for each case that failed, which the page names.
        """
        if not records:
            return RefinedCases({})
        listed = list(records.values())
        if part_id is None and not destination.file:
            listed = [record for record in records_in(destination.folder) if "summary" in record]
        part = "" if part_id is None else f".{part_id}"
        changes, proposals = (destination.extra(f"{kind}{part}.csv") for kind in TABLES)
        page = destination.extra(f"report{part}.html")
        for table, kind in zip((changes, proposals), TABLES, strict=True):
            with renewed(table):
                write_csv(table, COLUMNS, (row for one in listed for row in one.get(kind, ())))
        log.info(f"Every change is listed in {changes}, and every proposal in {proposals}")
        if self.report:
            _write_page(page, listed, failed or {})
        else:
            clear(page)
        cases = {
            name: RefinedCase(
                destination.folder / record["file"],
                record["summary"]["components before"],
                record["summary"]["components after"],
                record["changes"],
                record["proposals"],
            )
            for name, record in records.items()
        }
        return RefinedCases(cases, changes, page if self.report else None, proposals)


def _change_maps(
    history: History, rows: Mapping[str, Record], target: Path, like: Mask
) -> dict[Path, Callable[[Path], None] | None]:
    """Each file of `--change-maps` with what writes it, or None if it would be empty."""
    name, entries = case_name(target), history.entries
    by_kind = target.parent / "change_maps" / (name + lossless_suffix(like.image))
    points, segments = (target.parent / "slicer" / (name + s) for s in (".mrk.json", SLICER_SUFFIX))
    return {
        by_kind: partial(write_change_map, like, history.made),
        points: partial(write_markups, entries, rows, like.image),
        segments: partial(write_change_segments, entries, like.image) if entries else None,
    }


def _write_page(page: Path, records: Sequence[Record], failed: Mapping[str, str]) -> None:
    cause = "Its changes are not stored in .curvi. Refine it again to review it."
    lost = {r["file"]: cause for r in records if not history_file(page.parent / r["file"]).exists()}
    with renewed(page):
        reviewable = [record for record in records if record["file"] not in lost]
        inlined = write_review_page(page, reviewable, {**lost, **failed})
    beside = "" if inlined else f", with the folder {IMAGES_FOLDER} beside it"
    log.info(f"Accept or reject them in {page}{beside}")


def _summary(history: History, labels: np.ndarray) -> dict[str, int]:
    counts: Counter[str] = Counter(change.kind for change in history.made)
    return {
        "components before": label_components(history.labels)[1],
        "components after": label_components(labels)[1],
        **{f"{kind}s": counts[kind] for kind in CHANGE_CODES},
        "proposals": len(history.entries) - len(history.made),
    }


def _not_named(refinement: "Refinement") -> list[str]:
    """A note on the classes that `--label` leaves out, which the console need not repeat."""
    schema = refinement.schema
    named = named_structures(refinement.options.get("label", []), schema, refinement.case.name)
    others = ", ".join(s.name for s in schema.structures if named and s not in named)
    return [f"not named by --label, and so unchanged: class {others}"] if others else []


def _limits(refinement: "Refinement") -> list[str]:
    if not refinement.max_lengths:
        return []
    unit = refinement.case.geometry.unit
    source = "from probabilities" if refinement.used_probabilities else "from the mask"
    return [
        source + " and the image" * refinement.used_image,
        f"bridges up to {max(refinement.max_lengths):.3g} {unit} long, "
        f"vessels thick from {refinement.thick_diameter:.3g} {unit}",
    ]


def _describe(refinement: "Refinement", summary: Mapping[str, int]) -> str:
    findings = sum(change.is_possible_finding for _, change in refinement.proposals)
    clauses = [
        f"{summary['components before']} -> {summary['components after']} components",
        ", ".join(f"{summary[f'{kind}s']} {kind}s" for kind in CHANGE_CODES),
        f"{summary['proposals']} proposals"
        + f", {findings} of them possible findings" * bool(findings),
        *_limits(refinement),
        *refinement.notes,
    ]
    return f"{'; '.join(clauses)} ({refinement.seconds:.1f} s)"
