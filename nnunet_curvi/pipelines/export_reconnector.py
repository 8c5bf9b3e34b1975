"""`curvi export-reconnector`."""

from pathlib import Path

from nnunet_curvi.io.safely import reading, replacing
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT, chosen_folds, model_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.parts.arguments import StrPath
from pnp_postprocess.core.errors import InputError


def export_reconnector(
    dataset: int | str,
    output: StrPath,
    *,
    configuration: str | None = None,
    plans: str | None = None,
    trainer: str = "ReconnectorTrainer",
    fold: int | str | None = None,
    checkpoint: str = FINAL_CHECKPOINT,
) -> Path:
    """Turn a reconnector that nnU-Net trained into one file, and return its path.

    Args:
        output: the `.safetensors` file to write.
        fold: default: the first one trained.
        dataset, configuration, plans, trainer, checkpoint: the model, as in `predict`.
    """
    require_supported_nnunet()
    output = Path(output)
    model = model_folder(dataset, trainer, plans, configuration)
    fold = chosen_folds(model, None if fold is None else [fold], checkpoint)[0]
    source = model / f"fold_{fold}" / checkpoint
    if output.suffix != ".safetensors":
        raise InputError(f"{output} must end in .safetensors.")

    import torch

    from nnunet_curvi.trainers.options import stored_options
    from nnunet_curvi.trainers.reconnector import TwoClassReconnector
    from pnp_postprocess.reconnector.trained import to_bytes

    with reading(source, "a checkpoint of ReconnectorTrainer"):
        stored = torch.load(source, map_location="cpu", weights_only=False)  # as nnU-Net does
        weights = stored["network_weights"]
        network = TwoClassReconnector(
            weights["reconnector.head.weight"].ndim - 2,
            channels=len(stored["init_args"]["dataset_json"]["channel_names"]),
        )
        network.load_state_dict(weights)
    content = to_bytes(
        network.reconnector,
        is_stable=(stored_options(stored).passes_per_pair or 1) > 1,
        notes={"epochs": str(stored["current_epoch"])},
    )
    with replacing(output) as draft:
        draft.write_bytes(content)
    return output
