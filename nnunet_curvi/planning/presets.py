"""Apply a preset of `plans/` to one configuration."""

import json
from importlib import resources
from typing import Any

import numpy as np

from pnp_postprocess.core.errors import InputError

Json = dict[str, Any]


def read_preset(name: str) -> Json:
    files = {
        f.name.removesuffix(".json"): f
        for f in resources.files("nnunet_curvi.plans").iterdir()
        if f.name.endswith(".json")
    }
    if name not in files:
        raise InputError(f"There is no preset {name!r}. Choose one of: {', '.join(sorted(files))}.")
    return json.loads(files[name].read_bytes())


def apply_preset(configuration: Json, preset: Json) -> None:
    """Change a configuration that has a network of its own. Its preprocessed data stays valid."""
    ndim = str(len(configuration["patch_size"]))
    network = configuration["architecture"]["arch_kwargs"]
    if features := preset.get("features_per_stage"):
        _keep_first_stages(network, features)
    divisor = np.prod(network["strides"], axis=0)
    if voxels := preset.get("patch_voxels", {}).get(ndim):
        configuration["patch_size"] = _even_patch(configuration, divisor, voxels)
    if edge := preset.get("largest_patch_edge", {}).get(ndim):
        configuration["patch_size"] = np.minimum(
            configuration["patch_size"], np.maximum(edge // divisor, 2) * divisor
        ).tolist()
    configuration["batch_size"] = preset.get("batch_size", {}).get(
        ndim, configuration["batch_size"]
    )


def _keep_first_stages(network: Json, features: list[int]) -> None:
    stages = min(len(features), network["n_stages"])
    for key in ("kernel_sizes", "strides", "n_conv_per_stage", "n_blocks_per_stage"):
        if key in network:
            network[key] = network[key][:stages]
    network["n_conv_per_stage_decoder"] = network["n_conv_per_stage_decoder"][: stages - 1]
    network.update(n_stages=stages, features_per_stage=features[:stages])


def _even_patch(configuration: Json, divisor: np.ndarray, voxels: int) -> list[int]:
    """Double the edge that is shortest in millimetres, up to the planned patch or `voxels`."""
    largest, spacing = np.array(configuration["patch_size"]), np.array(configuration["spacing"])
    patch = np.minimum(2 * divisor, largest)
    while 2 * patch.prod() <= voxels and (patch < largest).any():
        axis = np.where(patch < largest, patch * spacing, np.inf).argmin()
        patch[axis] = min(2 * patch[axis], largest[axis])
    return patch.tolist()
