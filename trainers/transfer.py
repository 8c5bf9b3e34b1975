"""Start a training from another model's weights."""

from pathlib import Path
from typing import Any

import torch
from nnunet_curvi.trainers.networks import BRANCH
from torch import Tensor, nn

from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT
from pnp_postprocess.core.errors import InputError

SKIPPED_BY_NNUNET = ".seg_layers."
CONNECTIVITY = ".connectivity."


class OptionalKey(str):
    """A weight's name that `-pretrained_weights` loads if the checkpoint has it, and else leaves.

    nnU-Net insists on every name of ours that does not contain ".seg_layers.", and loads every
    name of the checkpoint's that does not. This name claims to contain it, and is otherwise plain.
    """

    def __contains__(self, part: object) -> bool:
        return part == SKIPPED_BY_NNUNET or part in str(self)  # type: ignore[operator]

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def make_branches_optional(network: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """A `state_dict` hook. A branch that is not loaded starts at zero, and so changes nothing."""
    for key in list(state):
        state[OptionalKey(key) if f".{BRANCH}." in key else key] = state.pop(key)


def continue_model(network: nn.Module, trainer: Any) -> Path:
    """Load all of the same fold of the model named by `finetune_from`, and return its file."""
    model = f"{trainer.options.finetune_from}__{trainer.configuration_name}"
    file = Path(trainer.output_folder_base).with_name(model)
    file = file / f"fold_{trainer.fold}" / FINAL_CHECKPOINT
    if not file.exists():
        raise InputError(
            f"{file} does not exist. Each fold continues its own, which has not seen its "
            "validation cases. Train that fold first, or fine-tune one that is finished."
        )
    weights = torch.load(file, "cpu", weights_only=False)["network_weights"]
    own = network.state_dict()
    lost = [key for key in weights if key not in own and CONNECTIVITY not in key]
    new = [key for key in own if key not in weights and CONNECTIVITY not in key]
    resized = [key for key in own if key in weights and weights[key].shape != own[key].shape]
    if misfits := [*lost, *resized, *(key for key in new if f".{BRANCH}." not in key)]:
        raise InputError(
            f"{file} has another network than {type(trainer).__name__} builds from these plans: "
            f"they differ in {misfits[0]}. Run `curvi plan --preset finetune` again, and train "
            "with SSLHTCTrainer."
        )
    network.load_state_dict(weights, strict=False)
    return file
