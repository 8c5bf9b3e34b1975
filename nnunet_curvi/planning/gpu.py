"""Fit patch and batch to a GPU."""

import json
import math
from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_curvi.planning.memory import memory_ratio
from pnp_postprocess.core.errors import InputError

LEAST_GB = 1.0


def fit_to_memory(
    plans: dict[str, Any], name: str, dataset_json: dict[str, Any], gigabytes: float
) -> float:
    """Replan a configuration in place, and return the memory ratio that was allowed for.

    nnU-Net's planner is calibrated on real GPUs, so it does the fitting, with its target divided
    by the ratio of our trainer's memory to the stock trainer's.
    """
    if gigabytes < LEAST_GB:
        raise InputError(f"--gpu-memory must be at least {LEAST_GB:g}.")
    configuration = plans["configurations"][name]
    ratio = max(memory_ratio(plans, name, dataset_json), 1)
    planner = PlansManager(plans).experiment_planner_class(plans["dataset_name"])
    planner.UNet_vram_target_GB = gigabytes / ratio
    whole = plans["configurations"].get("3d_fullres", configuration)["median_image_size_in_voxels"]
    planned = planner.get_plans_for_configuration(
        np.array(configuration["spacing"]),
        np.array(configuration["median_image_size_in_voxels"]),
        configuration["data_identifier"],
        math.prod(whole) * dataset_json["numTraining"],
        {},
    )
    for key in ("patch_size", "batch_size", "architecture"):
        configuration[key] = json.loads(
            json.dumps(planned[key], default=lambda value: value.tolist())
        )
    return ratio
