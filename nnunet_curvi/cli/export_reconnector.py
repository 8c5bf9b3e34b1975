from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli.console import out
from nnunet_curvi.cli.flags import Configuration, Dataset, Plans
from nnunet_curvi.io.safely import reading, replacing
from nnunet_curvi.nnunet.folders import chosen_folds, model_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from pnp_postprocess.core.errors import InputError


def export_reconnector(
    dataset: Dataset,
    output: Annotated[Path, Option("-o", help="The .safetensors file to write.")],
    configuration: Configuration = None,
    plans: Plans = None,
    trainer: Annotated[str, Option("-tr")] = "ReconnectorTrainer",
    fold: Annotated[str | None, Option("-f", help="Default: the first one trained.")] = None,
    checkpoint: Annotated[str, Option("-chk")] = "checkpoint_final.pth",
) -> None:
    """Turn a reconnector that nnU-Net trained into one file, for --reconnector.

    Example: curvi export-reconnector -d 900 -o reconnector.safetensors
    """
    require_supported_nnunet()
    model = model_folder(dataset, trainer, plans, configuration)
    source = (
        model / f"fold_{chosen_folds(model, [fold] if fold else None, checkpoint)[0]}" / checkpoint
    )
    if output.suffix != ".safetensors":
        raise InputError(f"{output} must end in .safetensors.")

    import torch

    from nnunet_curvi.trainers.reconnector import TwoClassReconnector
    from pnp_postprocess.reconnector.trained import to_bytes

    with reading(source, "a checkpoint of ReconnectorTrainer"):
        stored = torch.load(source, map_location="cpu", weights_only=False)  # as nnU-Net does
        weights = stored["network_weights"]
        network = TwoClassReconnector(weights["reconnector.head.weight"].ndim - 2)
        network.load_state_dict(weights)
    with replacing(output) as draft:
        draft.write_bytes(to_bytes(network.reconnector, {"epochs": str(stored["current_epoch"])}))
    out.print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
