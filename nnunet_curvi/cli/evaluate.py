from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import write_json
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.pipelines.shared.batch import Batch
from pnp_postprocess.core.errors import InputError

HEADLINE = ("dice", "cldice", "reach", "b0_error", "b1_error", "hd95", "new_right", "lost")
NOTE = (
    "The worst clDice comes first. dice, cldice and reach (the share of the true centerline that "
    "is "
    "connected) are in percent; b0 counts pieces and b1 loops; hd95 is in mm, or pixels for a "
    "picture."
)


def _headline(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {key: row[key] for key in (*names, *HEADLINE) if key in row}


def evaluate(
    sources: Annotated[
        list[Path], Option("-i", help="Predictions. Repeat it to compare folders with the first.")
    ],
    references: Annotated[Path, Option("-ref", help="The reference label maps.")],
    output: flags.Output,
    before: Annotated[Path | None, Option(help="The predictions before refinement.")] = None,
    fov: flags.FieldOfView = None,
    dataset_json: flags.DatasetJson = None,
    min_piece: Annotated[
        int, Option(min=0, help="Smaller pieces do not count in Betti numbers.")
    ] = 0,
    min_hole: Annotated[int, Option(min=0, help="Nor do smaller holes.")] = 0,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Score overlap and topology against reference labels, and write a report.

    Example: curvi evaluate -i refined -ref labels --before predictions -o scores
    """
    cases = find_cases(sources[0])
    predictions = {str(source): partners(cases, source) for source in sources}
    truths = partners(cases, references)
    earlier, fields = (partners(cases, given) if given else {} for given in (before, fov))
    if unscored := len(find_cases(references)) - len(cases):
        out.print(f"{unscored} cases of {references} have no prediction and are not scored.")

    from nnunet_curvi.evaluation.reference import Reference
    from nnunet_curvi.evaluation.summary import Score, comparisons, means
    from nnunet_curvi.io.schema import LabelSchema
    from nnunet_curvi.report.figures import case_figures
    from nnunet_curvi.report.page import write_report
    from pnp_postprocess.core.grid import distinct_values

    described = (
        LabelSchema.read(dataset_json)
        if dataset_json
        else LabelSchema.near(references, *sources, *filter(None, [before]))
    )

    def score_case(name: str) -> tuple[list[Score], list[dict[str, Any]]]:
        reference = Reference(
            truths[name], ignore=described.ignore if described else None, fov=fields.get(name)
        )
        unrefined = reference.read(earlier[name]) if earlier else None
        maps = {source: reference.read(files[name]) for source, files in predictions.items()}
        present = {
            int(label)
            for labels in (reference.labels, *maps.values())
            for label in distinct_values(labels)
        }
        schema = described or LabelSchema.of_classes(present or {1})
        if unknown := schema.unknown(present):
            raise InputError(
                f"{truths[name]} or its prediction holds the label {unknown[0]}, which "
                "dataset.json lacks. Pass the right -dataset_json."
            )
        scores, pages = [], []
        for source, labels in maps.items():
            own = [
                Score(
                    source,
                    name,
                    s.name,
                    reference.score(s, labels, unrefined, min_piece=min_piece, min_hole=min_hole),
                )
                for s in schema.structures
            ]
            scores += own
            if report:
                figures = case_figures(
                    labels,
                    reference=reference.labels,
                    before=unrefined,
                    spacing=reference.mask.image.spacing,
                )
                title = name if len(maps) == 1 else f"{name} ({source})"
                pages.append(
                    {
                        "name": title,
                        "rows": [_headline(score.row(), "class") for score in own],
                        **figures,
                    }
                )
        return scores, pages

    batch = Batch()
    with timed("Scoring"):
        results = batch.each(cases, "Scoring", score_case).values()
    if scores := [score for own, _ in results for score in own]:
        rows, summary = [score.row() for score in scores], list(means(scores))
        compared = list(comparisons(scores, str(sources[0])))
        write_json(
            output / "metrics.json",
            {"mean": summary, "comparisons": compared, "cases": rows, "failed": batch.failed},
        )
        for file, table in (
            ("metrics.csv", rows),
            ("summary.csv", summary),
            ("comparisons.csv", compared),
        ):
            if table:
                write_csv(output / file, list(table[0]), table)
        tables = {
            "Mean over cases": [_headline(row, "prediction", "class", "cases") for row in summary],
            "Paired differences, with 95% confidence intervals": [
                row for row in compared if row["metric"] in HEADLINE
            ],
        }
        for heading, table in tables.items():
            print_table(heading, table)
        out.print(f"All metrics are in {output / 'metrics.csv'} and metrics.json")
        if report:
            pages = sorted(
                (page for _, own in results for page in own),
                key=lambda page: min(row["cldice"] for row in page["rows"]),
            )
            write_report(output / "report.html", "Evaluation", tables, pages, NOTE)
    batch.finish()
