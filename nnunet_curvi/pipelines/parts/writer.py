"""The files of a refinement: masks, change maps, the two tables and the report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nnunet_curvi.io.changes import CHANGE_CODES, COLUMNS, change_row, write_change_map
from nnunet_curvi.io.conversion import lossless_suffix
from nnunet_curvi.io.discovery import case_name
from nnunet_curvi.io.history import write_history
from nnunet_curvi.io.log import log
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.recording import history_of
from nnunet_curvi.pipelines.parts.refiner import Refinement
from nnunet_curvi.pipelines.parts.results import RefinedCase, RefinedCases
from nnunet_curvi.pipelines.parts.resuming import Record, clear, guarded, records_in, renewed
from nnunet_curvi.report.refinement import refinement_section, write_refinement_report
from pnp_postprocess.morphology.components import label_components

TABLES = ("changes", "proposals")


@dataclass(frozen=True)
class RefinementWriter:
    change_maps: bool
    report: bool

    def write_case(self, refinement: Refinement, target: Path, *, like: Mask) -> Record:
        """Write one case in the format of `like`. Returns what `write_run` needs of it."""
        case = refinement.case
        changes = [change for _, change in refinement.changes]
        map_file = target.parent / "change_maps" / (case_name(target) + lossless_suffix(like.image))
        if self.change_maps:
            with guarded(map_file):
                write_change_map(like, changes, map_file)
        like.write(refinement.labels, target)
        write_history(history_of(refinement, like), target)
        if not self.change_maps:
            clear(map_file)

        summary = _summary(refinement)
        log.info(f"{target.name}: {_describe(refinement, summary)}")
        for warning in refinement.warnings:
            log.warning(f"{target.name}: {warning}.")
        rows, proposals = (
            [change_row(case, structure, change) for structure, change in entries]
            for entries in (refinement.changes, refinement.proposals)
        )
        record: Record = {
            "case": case.name,
            "file": target.name,
            "settings": refinement.settings,
            "summary": summary,
            "changes": rows,
            "proposals": proposals,
        }
        if self.report:
            record["section"] = refinement_section(case, refinement.labels, changes, rows, summary)
        return record

    def write_run(
        self,
        records: Mapping[str, Record],
        destination: Destination,
        part_id: int | None,
        failed: Mapping[str, str] | None = None,
    ) -> RefinedCases:
        """Write the files that cover the folder, with the cases that earlier runs left in it.

        A single output file has its own, and so has each part of a split run.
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
            with renewed(page):
                write_refinement_report(page, list(map(_section, listed)))
            log.info(f"The report is {page}")
        else:
            clear(page)
        cases = {
            name: RefinedCase(
                destination.folder / record["file"],
                record["summary"]["components before"],
                record["summary"]["components after"],
                record["changes"],
                record.get("proposals", []),
            )
            for name, record in records.items()
        }
        return RefinedCases(cases, changes, page if self.report else None, proposals)


def _section(record: Record) -> Record:
    """A case that was refined without a report has its counts and no pictures."""
    name = record.get("case", record["file"])
    return record.get("section") or {"name": name, "rows": [record["summary"]]}


def _summary(refinement: Refinement) -> dict[str, int]:
    counts: Counter[str] = Counter(change.kind for _, change in refinement.changes)
    return {
        "components before": label_components(refinement.case.labels)[1],
        "components after": label_components(refinement.labels)[1],
        **{f"{kind}s": counts[kind] for kind in CHANGE_CODES},
        "proposals": len(refinement.proposals),
    }


def _describe(refinement: Refinement, summary: Mapping[str, int]) -> str:
    findings = sum(change.is_possible_finding for _, change in refinement.proposals)
    clauses = [
        f"{summary['components before']} -> {summary['components after']} components",
        ", ".join(f"{summary[f'{kind}s']} {kind}s" for kind in CHANGE_CODES),
        f"{summary['proposals']} proposals"
        + f", {findings} of them possible findings" * bool(findings),
    ]
    if refinement.max_lengths:
        unit = refinement.case.geometry.unit
        clauses += [
            "from probabilities" if refinement.used_probabilities else "from the mask",
            f"bridges up to {max(refinement.max_lengths):.3g} {unit} long, "
            f"vessels thick from {refinement.thick_diameter:.3g} {unit}",
        ]
    return f"{'; '.join(clauses + refinement.notes)} ({refinement.seconds:.1f} s)"
