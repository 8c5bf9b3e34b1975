"""`curvi export`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import replacing, require_empty
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT, chosen_folds, model_folders
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.parts.arguments import StrPath
from pnp_postprocess.core.errors import InputError

FORMATS = ("onnx", "nnunet")


def export(
    dataset: int | str | None,
    output: StrPath,
    *,
    format: str,
    model: StrPath | None = None,
    configuration: str | None = None,
    trainer: str | None = None,
    plans: str | None = None,
    folds: Sequence[int | str] | None = None,
    checkpoint: str = FINAL_CHECKPOINT,
) -> Path:
    """Write a trained model so that it runs without this plugin, and return the model's folder.

    Args:
        output: a new or empty folder.
        format: "onnx" for any trainer, or "nnunet" for one whose network is nnU-Net's own.
        dataset, model, configuration, trainer, plans, folds, checkpoint: as in `predict`.
    """
    require_supported_nnunet()
    output = Path(output).absolute()
    if format not in FORMATS:
        raise InputError(f"The format must be one of {', '.join(FORMATS)}, not {format!r}.")
    if format == "onnx" and not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise InputError("ONNX needs two more packages. Run: pip install onnxscript onnxruntime")
    require_empty(output)
    (folder,) = model_folders(model, dataset, trainer, plans, configuration)
    fold_names = chosen_folds(folder, folds, checkpoint)

    import torch

    from nnunet_curvi.nnunet.exporting import write_onnx, write_stock_model
    from nnunet_curvi.nnunet.model import load_predictor

    with timed(f"Exported {folder.name}"), replacing(output) as draft:
        predictor = load_predictor(folder, fold_names, checkpoint, device="cpu")
        if format == "onnx":
            write_onnx(predictor, fold_names, draft)
            return output
        stored = torch.load(
            folder / f"fold_{fold_names[0]}" / checkpoint, "meta", weights_only=False
        )
        name = stored["init_args"]["configuration"]
        return output / write_stock_model(predictor, name, fold_names, draft).relative_to(draft)
