from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import progress_bar


def segment(
    source: Annotated[Path, Option("-i", help="An image or DICOM series, or a folder of them.")],
    output: flags.Output,
    fov: flags.FieldOfView = None,
    structures: Annotated[
        Literal["auto", "bright", "dark"], Option(help="Against their background.")
    ] = "auto",
    tv_only: Annotated[
        bool, Option("--tv-only", help="Total variation alone, without reconnecting.")
    ] = False,
    reconnector: flags.ReconnectorFile = None,
    device: flags.Device = "cpu",
    num_parts: flags.NumParts = 1,
    part_id: flags.PartId = 0,
) -> None:
    """Segment thin structures without labels or training.

    Example: curvi segment -i images -o masks --fov fields_of_view
    """
    from nnunet_curvi import pipelines

    pipelines.segment(
        source,
        output,
        fov=fov,
        structures=structures,
        tv_only=tv_only,
        reconnector=reconnector,
        device=device,
        num_parts=num_parts,
        part_id=part_id,
        progress=progress_bar,
    )
