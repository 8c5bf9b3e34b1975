from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli.console import out, print_table


def demo(
    output: Annotated[Path, Option("-o", help="The folder for the figure and the work.")] = Path(
        "curvi-demo"
    ),
) -> None:
    """Train, predict and reconnect on built-in data, through nnU-Net's own commands.

    Example: curvi demo -o curvi-demo
    """
    from nnunet_curvi import pipelines

    result = pipelines.demo(output)
    print_table("\nMeans over the test images", result.scores)
    out.print(f"\nThe figure is {result.figure}\nReview each bridge in {result.report}")
