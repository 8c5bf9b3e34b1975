"""The `curvi` command. Subcommands import the pipelines only when run, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from nnunet_curvi.cli.apply import apply
from nnunet_curvi.cli.console import err, out, show_log
from nnunet_curvi.cli.demo import demo
from nnunet_curvi.cli.determine import determine
from nnunet_curvi.cli.evaluate import evaluate
from nnunet_curvi.cli.export import export
from nnunet_curvi.cli.export_reconnector import export_reconnector
from nnunet_curvi.cli.import_dataset import import_dataset
from nnunet_curvi.cli.measure import measure
from nnunet_curvi.cli.plan import plan
from nnunet_curvi.cli.predict import predict
from nnunet_curvi.cli.refine import refine
from nnunet_curvi.cli.segment import segment
from nnunet_curvi.cli.synth import synth
from pnp_postprocess.core.errors import InputError

app = typer.Typer(
    help="Connected vessels and airways for nnU-Net. Start with: curvi demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks can print patient data
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command("import")(import_dataset)
for command in (
    plan,
    predict,
    refine,
    apply,
    determine,
    evaluate,
    measure,
    export,
    segment,
    synth,
    export_reconnector,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        out.print(f"nnunet-curvi {version('nnunet-curvi')}")
        raise typer.Exit


@app.callback()
def _shared_flags(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    show_log()


def _repeat_fold_flag(words: list[str]) -> list[str]:
    """nnU-Net's users write `-f 0 1 2`, where Typer wants `-f 0 -f 1 -f 2`."""
    spelled: list[str] = []
    for word in words:
        another_fold = spelled[-2:-1] == ["-f"] and not word.startswith("-")
        spelled += ["-f", word] if another_fold else [word]
    return spelled


def main(arguments: list[str] | None = None) -> None:
    try:
        app(_repeat_fold_flag(sys.argv[1:] if arguments is None else arguments), prog_name="curvi")
    except (InputError, OSError) as error:
        err.print(f"Error: {error}", style="red")
        raise SystemExit(1) from None
