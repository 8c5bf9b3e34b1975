"""`curvi apply`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnunet_curvi.io.changes import COLUMNS
from nnunet_curvi.io.decisions import read_decisions
from nnunet_curvi.io.discovery import without_suffix
from nnunet_curvi.io.formats.tiff import copy_spacing_file
from nnunet_curvi.io.history import History, read_history
from nnunet_curvi.io.log import log
from nnunet_curvi.io.output import OutputFormat, own_suffix
from nnunet_curvi.io.restoring import unrefined_mask
from nnunet_curvi.io.scans import scans_of
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
from nnunet_curvi.pipelines.parts.deciding import Outcome, outcomes, verdicts_by_file
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.results import RefinedCase
from nnunet_curvi.pipelines.parts.resuming import Record, guarded, record_of, records_in, renewed
from pnp_postprocess import apply_changes
from pnp_postprocess.core.errors import InputError

REVIEW_COLUMNS = ("case", "id", "decision", "run", "was", "applied", "left_out_because")


@dataclass(frozen=True)
class AppliedCases:
    cases: dict[str, RefinedCase]  # with what was applied as `changes`, and the rest as `proposals`
    review: list[dict[str, Any]]  # the rows of `review.csv` for these cases
    review_csv: Path | None = None  # None if no case was written
    changes_csv: Path | None = None


def apply(
    source: StrPath,
    decisions: StrPath,
    output: StrPath,
    *,
    output_format: str | None = None,
    images: StrPath | None = None,
    progress: Progress = no_progress,
) -> AppliedCases:
    """Make the final masks from a review's decisions, and record them in `review.csv`.

    A change without a decision keeps its state. One that builds on a change that is not applied,
    or conflicts with an earlier one that is, is left out with a warning.

    Args:
        source: a folder that `refine` or `predict` wrote, or one mask in it.
        decisions: a CSV with the columns `case`, `id` and `decision`: "accept" or "reject".
        output: a folder or, if `source` is a file, a file.
        output_format: "dicom-seg" or "seg.nrrd". Default: that of each refined mask.
        images: the DICOM series, for a DICOM SEG. Default: those that the refinement was given.
        progress: wraps the loop over cases, as `tqdm.tqdm` does.

    Raises:
        InputError: before anything is written, if a decision fits no change of this run.
        FailedCases: if any case failed, once the others are written.
    """
    source, images = Path(source), optional_path(images)
    folder = source.parent if source.is_file() else source
    in_folder = [record for record in records_in(folder) if "run" in record]
    refined = _cases_of(source, in_folder)
    verdicts = verdicts_by_file(read_decisions(Path(decisions)), in_folder)
    files = {name: folder / record["file"] for name, record in refined.items()}
    scans = scans_of(files, images)
    result_format = OutputFormat(output_format)
    destination = Destination(Path(output), source, folder, images)

    from nnunet_curvi.pipelines.parts.writer import RefinementWriter

    writer = RefinementWriter(change_maps=False, report=False)

    def apply_to_case(name: str) -> Record:
        file, earlier = files[name], refined[name]
        history = read_history(file)
        if history is None:
            raise InputError(
                f"{file} is not as curvi left it, so its changes cannot be told from the edits. "
                "Move it away, and refine the case again."
            )
        series = scans[name] or _series_still_there(history)
        suffix = result_format.suffix(own_suffix(file), series)
        target = destination.image(without_suffix(file), suffix, [file, *series])
        like = unrefined_mask(file, history, result_format, series)
        decided = outcomes(history.entries, verdicts[file.name])
        entries = [
            replace(entry, made=outcome.applied)
            for entry, outcome in zip(history.entries, decided, strict=True)
        ]
        final = replace(history, entries=entries, pixels=None if like.writer else history.pixels)
        rows = {row["id"]: row for row in earlier["changes"] + earlier["proposals"]}
        review = _review_rows(history, rows, verdicts[file.name], decided)
        _require_no_decision_lost(target, review)
        note: Record = {}
        with guarded(target, note):
            copy_spacing_file(file, target)
            labels = apply_changes(history.labels, final.made)
            note["record"] = record = writer.write_masks(final, labels, rows, target, like=like)
            # With the settings, a second refinement does not make the rejected changes again.
            record.update(case=earlier["case"], settings=earlier["settings"], review=review)
        _tell(target, review)
        return record

    batch = Batch(progress)
    records = batch.each(files, "Applying", apply_to_case)
    if not records:
        return batch.finish(AppliedCases({}, []))
    written = writer.write_run(records, destination, None)
    listed = records.values() if destination.file else records_in(destination.folder)
    with renewed(destination.extra("review.csv")) as table:
        columns = list(dict.fromkeys([*REVIEW_COLUMNS, *COLUMNS]))
        write_csv(table, columns, (row for record in listed for row in record.get("review", ())))
    log.info(f"What was decided is recorded in {table}")
    review = [row for record in records.values() for row in record["review"]]
    return batch.finish(AppliedCases(written.cases, review, table, written.changes_csv))


def _cases_of(source: Path, records: Sequence[Record]) -> dict[str, Record]:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    cases: dict[str, Record] = {}
    for record in (one for one in records if source.is_dir() or one["file"] == source.name):
        if (twin := cases.setdefault(record["case"], record)) is not record:
            raise InputError(
                f"{source} holds the case {record['case']!r} as {twin['file']} and as "
                f"{record['file']}. Move one of them away, or give -i one file."
            )
    if not cases:
        raise InputError(
            f"{source} is not a result of `curvi refine` or `curvi predict` of this version, or "
            "was copied without the hidden folder .curvi. Copy that too, or refine again."
        )
    return cases


def _series_still_there(history: History) -> list[Path]:
    return [Path(history.series)] if history.series and Path(history.series).exists() else []


def _review_rows(
    history: History,
    rows: Mapping[str, Record],
    verdicts: Mapping[str, str],
    decided: Sequence[Outcome],
) -> list[Record]:
    return [
        rows[entry.change.id]
        | {
            "decision": verdicts.get(entry.change.id, ""),
            "run": history.run,
            "was": "made" if entry.made else "proposed",
            "applied": "yes" if outcome.applied else "no",
            "left_out_because": outcome.obstacle,
        }
        for entry, outcome in zip(history.entries, decided, strict=True)
    ]


def _require_no_decision_lost(target: Path, review: Sequence[Record]) -> None:
    """A second file of decisions, such as a colleague's on other cases, must not undo the first."""
    earlier = {row["id"]: row for row in record_of(target).get("review", ()) if row["decision"]}
    for row in review:
        before = earlier.get(row["id"])
        if before and not row["decision"] and row["applied"] != before["applied"]:
            raise InputError(
                f"{target} was made with the decision to {before['decision']} {row['id']}, which "
                "these decisions lack. It stays as it is. Put all decisions into one file, or give "
                "-o another place."
            )


def _tell(target: Path, review: Sequence[Record]) -> None:
    counts = Counter(row["decision"] for row in review)
    applied = [row for row in review if row["applied"] == "yes"]
    unseen = sum(not row["decision"] for row in applied)
    log.info(
        f"{target.name}: {counts['accept']} accepted, {counts['reject']} rejected, {counts['']} "
        f"undecided; {len(applied)} changes applied, {unseen} of them without a decision"
    )
    for row in review:
        if row["left_out_because"]:
            log.warning(f"{target.name}: {row['id']} is left out: {row['left_out_because']}.")
