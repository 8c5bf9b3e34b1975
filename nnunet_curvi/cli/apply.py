from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import progress_bar


def apply(
    source: Annotated[Path, Option("-i", help="What refine or predict wrote, or one file of it.")],
    decisions: Annotated[Path, Option(help="The CSV from report.html: case,id,decision.")],
    output: flags.Output,
    output_format: flags.OutputFormat = None,
    images: Annotated[
        Path | None, Option(help="For a DICOM SEG: the series. Default: those that were refined.")
    ] = None,
) -> None:
    """Make the final masks from the decisions of a review.

    Example: curvi apply -i refined --decisions decisions.csv -o final
    """
    from nnunet_curvi import pipelines

    pipelines.apply(
        source, decisions, output, output_format=output_format, images=images, progress=progress_bar
    )
