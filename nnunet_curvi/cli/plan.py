import json
import shlex
from typing import Annotated, Any

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import err, out, print_table
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import keep_earlier, read_json, reading, write_json
from nnunet_curvi.nnunet.folders import dataset_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from pnp_postprocess.core.errors import InputError


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as num_epochs=100, not {text!r}.")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def plan(
    dataset: flags.Dataset,
    preset: Annotated[
        str | None, Option(help="cpu, gpu or paper. Default: keep network and patch.")
    ] = None,
    gpu_memory: Annotated[
        float | None,
        Option("--gpu-memory", "-gpu_memory_target", help="In GB, for the gpu preset. Default: 8."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", help="An option, such as mirroring=false. Repeat it for several."),
    ] = None,
    source: Annotated[str, Option("-p", help="The plans to start from.")] = "nnUNetPlans",
    name: Annotated[
        str, Option("-overwrite_plans_name", help="The plans to write.")
    ] = "curviPlans",
) -> None:
    """Write curviPlans.json from nnU-Net's plans. The preprocessed data is shared.

    Example: curvi plan -d 1 --preset cpu --set num_epochs=20
    """
    require_supported_nnunet()
    folder = dataset_folder("nnUNet_preprocessed", dataset)
    original, target = folder / f"{source}.json", folder / f"{name}.json"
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

    from nnunet_curvi.io.schema import LabelSchema
    from nnunet_curvi.planning.presets import apply_preset, read_preset
    from nnunet_curvi.planning.thinning import thinning_warnings
    from nnunet_curvi.trainers.options import Options

    preset = preset or (None if gpu_memory is None else "gpu")
    chosen = read_preset(preset) if preset else {}
    plans = read_json(original)
    plans["plans_name"] = name
    if gpu_memory is not None and "gpu_memory_gb" not in chosen:
        raise InputError(f"--gpu-memory belongs to --preset gpu, not to {preset}.")
    options = chosen.get("curvi", {}) | dict(map(_option, settings or []))
    with reading(original, "nnU-Net's plans"):
        own_network = {
            key: c
            for key, c in plans["configurations"].items()
            if "architecture" in c and "spacing" in c
        }
    rows = []
    with timed(f"Wrote {target}"):
        for configuration in plans["configurations"].values():
            if "curvi" in configuration or "inherits_from" not in configuration:
                configuration["curvi"] = configuration.get("curvi", {}) | options
                Options.of(configuration)
        for key, configuration in own_network.items():
            apply_preset(configuration, chosen)
            counted = {}
            if "gpu_memory_gb" in chosen:
                from nnunet_curvi.planning.gpu import fit_to_memory

                gigabytes = chosen["gpu_memory_gb"] if gpu_memory is None else gpu_memory
                counted["memory over stock"] = fit_to_memory(
                    plans, key, read_json(folder / "dataset.json"), gigabytes
                )
            rows.append(
                {
                    "configuration": key,
                    "patch": str(configuration["patch_size"]),
                    "batch": configuration["batch_size"],
                    **counted,
                }
            )
        if target.exists() and read_json(target) != plans:
            out.print(f"The earlier plans are kept as {keep_earlier(target)[0].name}")
        write_json(target, plans)
    print_table(chosen.get("description", "Network and patch are unchanged."), rows)
    for warning in thinning_warnings(
        plans, folder / "gt_segmentations", LabelSchema.read(folder / "dataset.json")
    ):
        err.print(f"Warning: {warning}", style="yellow")
    ready = [
        key for key, c in own_network.items() if (folder / c["data_identifier"]).exists()
    ] or list(own_network)
    command = [
        "nnUNetv2_train",
        dataset,
        "3d_fullres" if "3d_fullres" in ready else ready[0],
        "0",
        "-tr",
        "SSLHTCTrainer",
        "-p",
        name,
    ]
    out.print(f"Next:\n  {shlex.join(command)}{' -device cpu' * (preset == 'cpu')}")
