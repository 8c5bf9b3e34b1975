from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, print_table, progress_bar

if TYPE_CHECKING:
    from nnunet_curvi.pipelines.evaluate import Evaluation


def _show(result: "Evaluation", output: Path) -> None:
    for title, rows in result.headline.items():
        print_table(title, rows)
    out.print(f"All metrics are in {output / 'metrics.csv'} and metrics.json")
    if result.report:
        out.print(f"The report is {result.report}")


def evaluate(
    sources: Annotated[
        list[Path], Option("-i", help="Predictions. Repeat it to compare folders with the first.")
    ],
    references: Annotated[Path, Option("-ref", help="The reference label maps.")],
    output: flags.Output,
    before: Annotated[Path | None, Option(help="The predictions before refinement.")] = None,
    images: flags.Images = None,
    fov: flags.FieldOfView = None,
    labels: flags.OnlyLabels = None,
    dataset_json: flags.DatasetJson = None,
    min_piece: Annotated[
        int, Option(min=0, help="Smaller components do not count in Betti numbers.")
    ] = 0,
    min_hole: Annotated[int, Option(min=0, help="Nor do smaller holes.")] = 0,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Score overlap and topology against reference labels, and write a report.

    Example: curvi evaluate -i refined -ref labels --before predictions -o scores
    """
    from nnunet_curvi import pipelines

    try:
        result = pipelines.evaluate(
            sources,
            references,
            output,
            before=before,
            images=images,
            fov=fov,
            labels=labels or (),
            dataset_json=dataset_json,
            min_piece=min_piece,
            min_hole=min_hole,
            report=report,
            progress=progress_bar,
        )
    except pipelines.FailedCases as failure:
        if failure.result.cases:
            _show(failure.result, output)
        raise
    _show(result, output)
