"""Plans that continue a trained model."""

import math
from pathlib import Path

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_curvi.io.safely import read_json, reading
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT, chosen_folds
from nnunet_curvi.planning.presets import Json
from nnunet_curvi.trainers.options import stored_options
from pnp_postprocess.core.errors import InputError

NNUNET_STEPS_PER_EPOCH = 250
# nnU-Net's users change these to suit a GPU. The weights fit any value.
FREE_TO_DIFFER = ("curvi", "batch_size")


def continuing_options(plans: Json, model: Path, share_of_schedule: float) -> Json:
    """The options with which a configuration of `plans` goes on from the model in this folder."""
    trainer, plans_name, configuration = model.name.split("__", 2)
    _require_same_plans(plans, model, configuration)
    fold = chosen_folds(model, None, FINAL_CHECKPOINT)[0]
    file = model / f"fold_{fold}" / FINAL_CHECKPOINT
    with reading(file, "a checkpoint"):
        checkpoint = torch.load(file, "meta", weights_only=False)
    begun = stored_options(checkpoint)
    has_ssl = any("step_weight" in key for key in checkpoint["network_weights"])
    axes = checkpoint.get("inference_allowed_mirroring_axes")
    return {
        "finetune_from": f"{trainer}__{plans_name}",
        "num_epochs": math.ceil(share_of_schedule * checkpoint["current_epoch"]),
        "num_iterations_per_epoch": begun.num_iterations_per_epoch or NNUNET_STEPS_PER_EPOCH,
        # A model that tells left from right was trained without mirroring, and must stay so.
        "mirroring": list(axes) if axes else False,
        **(begun.of_network() if has_ssl else {}),
    }


def _require_same_plans(plans: Json, model: Path, configuration: str) -> None:
    """The weights suit only the network and the preprocessing that they were trained with."""

    def settings(plans: Json) -> Json:
        manager = PlansManager(plans)
        known = configuration in manager.available_configurations
        return {
            **(manager.get_configuration(configuration).configuration if known else {}),
            "transpose_forward": manager.transpose_forward,
            "intensity properties": manager.foreground_intensity_properties_per_channel,
        }

    now, then = settings(plans), settings(read_json(model / "plans.json"))
    for key in then:
        if key not in FREE_TO_DIFFER and now.get(key) != then[key]:
            name = model.name.split("__")[1]
            raise InputError(
                f"{name}.json has changed since {model} was trained: its {key} differs. Copy the "
                f"model's plans.json over it, and run nnUNetv2_preprocess -plans_name {name}."
            )
