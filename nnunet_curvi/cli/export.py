import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, print_next
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT


def export(
    output: Annotated[Path, Option("-o", help="A new or empty folder.")],
    format: Annotated[
        Literal["onnx", "nnunet"],
        Option(help="onnx takes any trainer. nnunet takes HTCTrainer, as 3D Slicer needs."),
    ],
    dataset: flags.ModelDataset = None,
    model: Annotated[Path | None, Option("-m", help="Or the model's folder.")] = None,
    configuration: flags.Configuration = None,
    trainer: flags.Trainer = None,
    plans: flags.Plans = None,
    folds: flags.Folds = None,
    checkpoint: Annotated[str, Option("-chk")] = FINAL_CHECKPOINT,
) -> None:
    """Write a trained model so that it runs without this plugin.

    Example: curvi export -d 1 -o exported --format onnx
    """
    from nnunet_curvi import pipelines

    folder = pipelines.export(
        dataset,
        output,
        format=format,
        model=model,
        configuration=configuration,
        trainer=trainer,
        plans=plans,
        folds=folds,
        checkpoint=checkpoint,
    )
    out.print(f"The model is in {folder}")
    if format == "nnunet":
        exported = sorted(fold.name.removeprefix("fold_") for fold in folder.glob("fold_*"))
        print_next(
            "nnUNetv2_predict_from_modelfolder -i IMAGES -o PREDICTIONS "
            + shlex.join(["-m", str(folder), "-f", *exported])
        )
