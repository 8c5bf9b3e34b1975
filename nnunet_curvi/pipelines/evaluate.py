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
from nnunet_curvi.io.schema import SchemaLookup
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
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
    fov: StrPath | None = None,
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
        fov: masks of the field of view, outside which nothing counts.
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
    before = optional_path(before)
    files = find_cases(folders[0])
    predictions = {str(folder): partners(files, folder) for folder in folders}
    truths = partners(files, references)
    unrefined_files = partners(files, before)
    fov_files = partners(files, optional_path(fov))
    schemas = SchemaLookup.find(optional_path(dataset_json), references, *folders, before)
    groups = (truths, *predictions.values(), unrefined_files)
    masks = MaskSet((file for group in groups for file in group.values()), schemas)
    if unscored := len(find_cases(references)) - len(files):
        log.info(f"{unscored} cases of {references} have no prediction and are not scored.")

    from nnunet_curvi.evaluation.reference import Reference
    from nnunet_curvi.evaluation.summary import Score, comparisons, headline_tables, means
    from nnunet_curvi.report.evaluation import evaluation_section, write_evaluation_report
    from nnunet_curvi.report.page import Section

    sizes = {"min_piece": min_piece, "min_hole": min_hole}

    def score_case(name: str) -> tuple[list[Score], list[Section]]:
        reference = Reference(
            truths[name], masks, files[name], ignore=schemas.ignore, fov=fov_files.get(name)
        )
        unrefined = reference.read(unrefined_files[name]) if before else None
        label_maps = {folder: reference.read(own[name]) for folder, own in predictions.items()}
        present = {
            int(label)
            for labels in (reference.labels, *label_maps.values())
            for label in distinct_values(labels)
        }
        schema = masks.schema(present, f"{truths[name]} or its prediction")
        scores = []
        sections = []
        for folder, labels in label_maps.items():
            per_class = [
                Score(folder, name, s.name, reference.score(s, labels, unrefined, **sizes))
                for s in schema.structures
            ]
            scores += per_class
            if report:
                title = name if len(label_maps) == 1 else f"{name} ({folder})"
                sections.append(evaluation_section(title, per_class, labels, reference, unrefined))
        return scores, sections

    batch = Batch(progress)
    with timed("Scoring"):
        scored = batch.each(files, "Scoring", score_case).values()
    scores = [score for case_scores, _ in scored for score in case_scores]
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
        sections = [section for _, case_sections in scored for section in case_sections]
        write_evaluation_report(result.report, result.headline, sections)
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
            write_csv(output / f"{name}.csv", list(table[0]), table)
