"""`curvi evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.safely import write_json
from nnunet_curvi.io.scans import scans_of
from nnunet_curvi.io.schema import SchemaLookup
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
from nnunet_curvi.pipelines.parts.naming import ALL, named_structures
from nnunet_curvi.pipelines.parts.resuming import clear, renewed, require_no_review_page
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values

Table = list[dict[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    cases: Table  # as in `metrics.csv`
    mean: Table  # as in `summary.csv`
    comparisons: Table  # as in `comparisons.csv`
    headline: dict[str, Table]  # the main metrics of the last two, by title
    report: Path | None


def evaluate(
    sources: StrPath | Sequence[StrPath],
    references: StrPath,
    output: StrPath,
    *,
    before: StrPath | None = None,
    images: StrPath | None = None,
    fov: StrPath | None = None,
    labels: Sequence[str | int] = (),
    dataset_json: StrPath | None = None,
    min_piece: int = 0,
    min_hole: int = 0,
    report: bool = True,
    progress: Progress = no_progress,
) -> Evaluation:
    """Score prediction files against reference labels, and write the tables and a report.

    Args:
        sources: a folder of predictions, or several, each of which is compared with the first.
        references: the true label maps.
        output: the folder for the results.
        before: the predictions before refinement, to judge what was added and lost.
        images: the scans, as the background of the report's pictures.
        fov: masks of the field of view, outside which nothing counts.
        labels: the classes to score, by label or name. Default: all.
        dataset_json: names classes, regions and the ignore label. Default: the one beside the
            files.
        min_piece, min_hole: components and holes of fewer voxels do not count in Betti numbers.
        report: write `report.html`.
        progress: as in `refine`.

    Raises:
        FailedCases: if any case failed, once the scores of the others are written.
    """
    folders = [Path(s) for s in ([sources] if isinstance(sources, str | PathLike) else sources)]
    if not folders:
        raise InputError("Give at least one folder of predictions.")
    references = Path(references)
    output = Path(output)
    if report:
        require_no_review_page(output / "report.html")
    before = optional_path(before)
    files = find_cases(folders[0])
    predictions = {str(folder): partners(files, folder) for folder in folders}
    truths = partners(files, references)
    unrefined_files = partners(files, before)
    fov_files = partners(files, optional_path(fov))
    scans = scans_of(files, optional_path(images))
    schemas = SchemaLookup.find(optional_path(dataset_json), references, *folders, before)
    groups = (truths, *predictions.values(), unrefined_files)
    masks = MaskSet((file for group in groups for file in group.values()), schemas)
    if unscored := len(find_cases(references)) - len(files):
        log.info(f"{unscored} cases of {references} have no prediction and are not scored.")

    from nnunet_curvi.evaluation.classes import score_classes, without_needless_union
    from nnunet_curvi.evaluation.reference import Reference
    from nnunet_curvi.evaluation.summary import Score, comparisons, headline_tables, means
    from nnunet_curvi.report.evaluation import EvaluationReport

    sizes = {"min_piece": min_piece, "min_hole": min_hole}
    facts = {
        "Reference": references,
        "Before refinement": before,
        "Images": images,
        "Field of view": fov,
        "Classes": ", ".join(map(str, labels)),
        "Smallest component counted": min_piece,
        "Smallest hole counted": min_hole,
    }
    page = EvaluationReport(list(predictions), facts, len(files))

    def score_case(name: str) -> list[Score]:
        reference = Reference(
            truths[name], masks, files[name], ignore=schemas.ignore, fov=fov_files.get(name)
        )
        unrefined = reference.read(unrefined_files[name]) if before else None
        label_maps = {folder: reference.read(own[name]) for folder, own in predictions.items()}
        present = {
            int(label)
            for label_map in (reference.labels, *label_maps.values())
            for label in distinct_values(label_map)
        }
        schema = masks.schema(present, f"{truths[name]} or its prediction")
        structures = named_structures(list(map(str, labels)) or [ALL], schema, name)
        scores = list(score_classes(name, structures, reference, label_maps, unrefined, **sizes))
        if report:
            scan = reference.read_scan(scans[name][0]) if images else None
            page.add_case(name, structures, reference, label_maps, unrefined, scan)
        return scores

    batch = Batch(progress)
    with timed("Scoring"):
        scored = batch.each(files, "Scoring", score_case).values()
    scores = without_needless_union([score for case_scores in scored for score in case_scores])
    mean = list(means(scores))
    compared = list(comparisons(scores, str(folders[0])))
    result = Evaluation(
        cases=[score.row() for score in scores],
        mean=mean,
        comparisons=compared,
        headline=headline_tables(mean, compared),
        report=output / "report.html" if report and scores else None,
    )
    if scores:
        _write_tables(result, list(batch.failed), output)
    if result.report:
        page.write(result.report, result.cases, mean, compared, batch.failed)
    return batch.finish(result)


def _write_tables(result: Evaluation, failed: list[str], output: Path) -> None:
    write_json(
        output / "metrics.json",
        {
            "mean": result.mean,
            "comparisons": result.comparisons,
            "cases": result.cases,
            "failed": failed,
        },
    )
    tables = {"metrics": result.cases, "summary": result.mean, "comparisons": result.comparisons}
    for name, table in tables.items():
        if table:
            with renewed(output / f"{name}.csv") as file:
                write_csv(file, list(table[0]), table)
        else:  # an earlier run's would pass for this one's
            clear(output / f"{name}.csv")
