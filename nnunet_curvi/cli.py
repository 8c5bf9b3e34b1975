"""The `curvi` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

import typer

from nnunet_curvi.commands.export_reconnector import export_reconnector
from nnunet_curvi.commands.synth import synth
from nnunet_curvi.console import err
from pnp_postprocess.errors import InputError

app = typer.Typer(
    help="Connected vessels and airways for nnU-Net. Start with: curvi demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks can print patient data
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (synth, export_reconnector):
    app.command()(command)


def main() -> None:
    try:
        app()
    except InputError as error:
        err.print(f"Error: {error}", style="red")
        raise SystemExit(1) from None
