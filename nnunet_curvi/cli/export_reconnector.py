from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT


def export_reconnector(
    dataset: flags.Dataset,
    output: Annotated[Path, Option("-o", help="The .safetensors file to write.")],
    configuration: flags.Configuration = None,
    plans: flags.Plans = None,
    trainer: Annotated[str, Option("-tr")] = "ReconnectorTrainer",
    fold: Annotated[str | None, Option("-f", help="Default: the first one trained.")] = None,
    checkpoint: Annotated[str, Option("-chk")] = FINAL_CHECKPOINT,
) -> None:
    """Turn a reconnector that nnU-Net trained into one file, for --reconnector.

    Example: curvi export-reconnector -d 900 -o reconnector.safetensors
    """
    from nnunet_curvi import pipelines

    file = pipelines.export_reconnector(
        dataset,
        output,
        configuration=configuration,
        plans=plans,
        trainer=trainer,
        fold=fold,
        checkpoint=checkpoint,
    )
    out.print(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB)")
