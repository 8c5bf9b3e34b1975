"""`curvi plan`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.safely import keep_earlier, read_json, reading, write_json
from nnunet_curvi.io.schema import LabelSchema
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT, chosen_folds, dataset_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.planning.presets import Json, apply_preset, read_preset
from pnp_postprocess.core.errors import InputError


@dataclass(frozen=True)
class Plans:
    file: Path
    description: str  # of the preset
    configurations: list[dict[str, Any]]  # patch and batch of each that has its own network
    warnings: list[str]
    train_command: list[str]


def plan(
    dataset: int | str,
    *,
    preset: str | None = None,
    finetune_from: str | None = None,
    gpu_memory: float | None = None,
    options: Mapping[str, Any] | None = None,
    source: str = "nnUNetPlans",
    name: str = "curviPlans",
) -> Plans:
    """Derive plans from nnU-Net's. Both share the preprocessed data.

    Args:
        dataset: the number or name of a preprocessed dataset.
        preset: "cpu", "finetune", "gpu" or "paper". Default: keep network and patch.
        finetune_from: the trainer of the model to continue, which was trained with the plans
            `source`. It implies the preset "finetune", whose default is "nnUNetTrainer".
        gpu_memory: in GB. It implies the preset "gpu", whose default is 8.
        options: for the trainers, such as `{"mirroring": False}`. They override the preset's.
        source: the plans to start from.
        name: the plans to write. Earlier plans of this name are kept as a numbered copy.
    """
    require_supported_nnunet()
    folder = dataset_folder("nnUNet_preprocessed", dataset)
    original = folder / f"{source}.json"
    target = folder / f"{name}.json"
    if not original.exists():
        raise InputError(
            f"{original} does not exist. Run nnUNetv2_plan_and_preprocess -d {dataset} first, or "
            "name other plans with -p."
        )
    if name == source or "__" in name or target.parent != folder:
        raise InputError(
            f"-overwrite_plans_name must be a plain name other than {source}, without two _ in a "
            "row."
        )
    preset = preset or ("finetune" if finetune_from else None if gpu_memory is None else "gpu")
    settings = read_preset(preset) if preset else {}
    if gpu_memory is not None:
        if "gpu_memory_gb" not in settings:
            raise InputError(f"--gpu-memory belongs to --preset gpu, not to {preset}.")
        settings["gpu_memory_gb"] = gpu_memory
    if finetune_from and "share_of_schedule" not in settings:
        raise InputError(f"--from belongs to --preset finetune, not to {preset}.")
    continued = {}
    if "share_of_schedule" in settings:
        continued = _finished_models(dataset, finetune_from or "nnUNetTrainer", source)
    plans = read_json(original)
    plans["plans_name"] = name
    with reading(original, "nnU-Net's plans"):
        with_own_network = {
            key: configuration
            for key, configuration in plans["configurations"].items()
            if "architecture" in configuration and "spacing" in configuration
        }

    from nnunet_curvi.planning.thinning import thinning_warnings

    with timed(f"Wrote {target}"):
        if continued:
            _continue_models(plans, continued, settings["share_of_schedule"])
            with_own_network = {key: plans["configurations"][key] for key in continued}
        _set_options(plans, settings.get("curvi", {}) | dict(options or {}))
        rows = [_replan(plans, key, settings, folder) for key in with_own_network]
        if target.exists() and read_json(target) != plans:
            log.info(f"The earlier plans are kept as {keep_earlier(target)[0].name}")
        write_json(target, plans)
    schema = LabelSchema.read(folder / "dataset.json")
    configuration = _configuration_to_train(with_own_network, folder)
    fold = chosen_folds(continued[configuration], None, FINAL_CHECKPOINT)[0] if continued else "0"
    command = ["nnUNetv2_train", str(dataset), configuration, fold, "-tr", "SSLHTCTrainer"]
    return Plans(
        file=target,
        description=settings.get("description", "Network and patch are unchanged."),
        configurations=rows,
        warnings=list(thinning_warnings(plans, folder / "gt_segmentations", schema)),
        train_command=[*command, "-p", name, *(["-device", "cpu"] if preset == "cpu" else [])],
    )


def _finished_models(dataset: int | str, trainer: str, plans: str) -> dict[str, Path]:
    """The folders of a trainer's models that have a finished fold, by configuration."""
    results = dataset_folder("nnUNet_results", dataset)
    models = {
        file.parents[1].name.split("__", 2)[2]: file.parents[1]
        for file in sorted(results.glob(f"*__*__*/fold_*/{FINAL_CHECKPOINT}"))
        if file.parents[1].name.startswith(f"{trainer}__{plans}__")
    }
    if not models:
        found = sorted({file.parents[1].name for file in results.glob(f"*/*/{FINAL_CHECKPOINT}")})
        choices = "".join("\n  --from {} -p {}".format(*name.split("__")) for name in found)
        raise InputError(
            f"{results} has no finished fold of {trainer} with {plans}. Name one of those "
            f"trained:{choices or ' none yet'}"
        )
    return models


def _continue_models(plans: Json, models: Mapping[str, Path], share_of_schedule: float) -> None:
    """Keep only the configurations that have a model, so that none starts from nothing."""
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    from nnunet_curvi.planning.finetuning import continuing_options

    configurations = {}
    for key, model in models.items():
        options = continuing_options(plans, model, share_of_schedule)
        manager = PlansManager(plans).get_configuration(key)
        configurations[key] = manager.configuration | {"curvi": options}
        configurations[key].pop("inherits_from", None)
        if manager.next_stage_names:
            kept = [stage for stage in manager.next_stage_names if stage in models]
            configurations[key]["next_stage"] = kept or None
    plans["configurations"] = configurations


def _set_options(plans: Json, options: Json) -> None:
    """Add the options to each configuration that does not inherit them, and check the result."""
    from nnunet_curvi.trainers.options import Options

    for configuration in plans["configurations"].values():
        if "curvi" in configuration or "inherits_from" not in configuration:
            configuration["curvi"] = configuration.get("curvi", {}) | options
            Options.of(configuration)


def _replan(plans: Json, key: str, preset: Json, folder: Path) -> dict[str, Any]:
    """Apply the preset to one configuration in place. Returns its row of the summary."""
    configuration = plans["configurations"][key]
    apply_preset(configuration, preset)
    memory = {}
    if "gpu_memory_gb" in preset:
        from nnunet_curvi.planning.gpu import fit_to_memory

        description = read_json(folder / "dataset.json")
        memory["memory over stock"] = fit_to_memory(
            plans, key, description, preset["gpu_memory_gb"]
        )
    return {
        "configuration": key,
        "patch": configuration["patch_size"],
        "batch": configuration["batch_size"],
        **memory,
    }


def _configuration_to_train(configurations: Json, folder: Path) -> str:
    """One that is preprocessed, and `3d_fullres` where there is a choice."""
    ready = [key for key, c in configurations.items() if (folder / c["data_identifier"]).exists()]
    choices = ready or list(configurations)
    return "3d_fullres" if "3d_fullres" in choices else choices[0]
