from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, print_table, progress_bar

if TYPE_CHECKING:
    from nnunet_curvi.pipelines.measure import Measurements

SHOWN_COLUMNS = ("case", "class", "length", "unit", "branches", "ends", "components", "loops")
SHOWN_ROWS = 20


def _show(result: "Measurements", output: Path) -> None:
    rows = [{column: row[column] for column in SHOWN_COLUMNS} for row in result.cases]
    title = "Totals" if len(rows) <= SHOWN_ROWS else f"Totals (the first {SHOWN_ROWS} rows)"
    print_table(title, rows[:SHOWN_ROWS])
    out.print(f"All measurements are in {output / 'branches.csv'} and cases.csv")
    out.print(f"The centerlines for 3D Slicer and ParaView are in {output / 'centerlines'}")
    if result.report:
        out.print(f"The report is {result.report}")


def measure(
    source: Annotated[Path, Option("-i", help="A segmentation, or a folder of them.")],
    output: flags.Output,
    labels: Annotated[
        list[str] | None,
        Option("--label", help="A class, by label or name. Repeat it for several. Default: all."),
    ] = None,
    merge_classes: Annotated[
        bool, Option("--merge-classes", help="Measure the classes as one tree.")
    ] = False,
    dataset_json: flags.DatasetJson = None,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Measure each branch's length, radius and stenosis, and write the centerlines.

    Example: curvi measure -i refined -o measured
    """
    from nnunet_curvi import pipelines

    try:
        result = pipelines.measure(
            source,
            output,
            labels=labels,
            merge_classes=merge_classes,
            dataset_json=dataset_json,
            report=report,
            progress=progress_bar,
        )
    except pipelines.FailedCases as failure:
        if failure.result.cases:
            _show(failure.result, output)
        raise
    _show(result, output)
