"""The files of a refinement: masks, change maps, `changes.csv` and the report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nnunet_curvi.io.changes import CHANGE_CODES, COLUMNS, change_row, write_change_map
from nnunet_curvi.io.conversion import lossless_suffix
from nnunet_curvi.io.discovery import case_name
from nnunet_curvi.io.log import log
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.refiner import Refinement
from nnunet_curvi.pipelines.parts.results import RefinedCase, RefinedCases
from nnunet_curvi.pipelines.parts.resuming import Record, guarded
from nnunet_curvi.report.refinement import refinement_section, write_refinement_report
from pnp_postprocess.morphology.components import label_components


@dataclass(frozen=True)
class RefinementWriter:
    change_maps: bool
    report: bool

    def write_case(self, refinement: Refinement, target: Path, *, like: Mask) -> Record:
        """Write one case in the format of `like`. Returns what `write_run` needs of it."""
        case = refinement.case
        changes = [change for _, change in refinement.changes]
        if self.change_maps:
            name = case_name(target) + lossless_suffix(like.image)
            with guarded(target.parent / "change_maps" / name) as file:
                write_change_map(like, changes, file)
        like.write(refinement.labels, target)

        summary = _summary(refinement)
        log.info(f"{target.name}: {_describe(refinement, summary)}")
        rows = [change_row(case, structure, change) for structure, change in refinement.changes]
        record: Record = {"file": target.name, "summary": summary, "changes": rows}
        if self.report:
            record["section"] = refinement_section(case, refinement.labels, changes, rows, summary)
        return record

    def write_run(
        self, records: Mapping[str, Record], destination: Destination, part_id: int | None
    ) -> RefinedCases:
        """Write the files that cover all cases. Each part of a split run has its own."""
        if not records:
            return RefinedCases({})
        cases = {
            name: RefinedCase(
                destination.folder / record["file"],
                record["summary"]["components before"],
                record["summary"]["components after"],
                record["changes"],
            )
            for name, record in records.items()
        }
        part = "" if part_id is None else f".{part_id}"
        table = destination.extra(f"changes{part}.csv")
        write_csv(table, COLUMNS, (row for case in cases.values() for row in case.changes))
        log.info(f"Every change is listed in {table}")
        if not self.report:
            return RefinedCases(cases, table)
        page = destination.extra(f"report{part}.html")
        write_refinement_report(page, [record["section"] for record in records.values()])
        log.info(f"The report is {page}")
        return RefinedCases(cases, table, page)


def _summary(refinement: Refinement) -> dict[str, int]:
    counts: Counter[str] = Counter(change.kind for _, change in refinement.changes)
    return {
        "components before": label_components(refinement.case.labels)[1],
        "components after": label_components(refinement.labels)[1],
        **{f"{kind}s": counts[kind] for kind in CHANGE_CODES},
    }


def _describe(refinement: Refinement, summary: Mapping[str, int]) -> str:
    clauses = [
        f"{summary['components before']} -> {summary['components after']} components",
        ", ".join(f"{summary[f'{kind}s']} {kind}s" for kind in CHANGE_CODES),
        "from the mask" if refinement.case.probabilities is None else "from probabilities",
        *(f"class {s.name} is not tubular and stays as it is" for s in refinement.not_tubular),
    ]
    return f"{'; '.join(clauses)} ({refinement.seconds:.1f} s)"
