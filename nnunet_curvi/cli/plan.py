import json
import shlex
from typing import Annotated, Any

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import print_next, print_table
from nnunet_curvi.io.log import log
from pnp_postprocess.core.errors import InputError


def _parse_option(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is JSON or else plain text."""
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
        str | None, Option(help="cpu, finetune, gpu or paper. Default: keep network and patch.")
    ] = None,
    finetune_from: Annotated[
        str | None,
        Option(
            "--from", metavar="TRAINER", help="The trainer of the model that finetune continues."
        ),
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
    from nnunet_curvi import pipelines

    options = dict(map(_parse_option, settings or []))
    result = pipelines.plan(
        dataset,
        preset=preset,
        finetune_from=finetune_from,
        gpu_memory=gpu_memory,
        options=options,
        source=source,
        name=name,
    )
    print_table(result.description, result.configurations)
    for warning in result.warnings:
        log.warning(warning)
    print_next(shlex.join(result.train_command))
