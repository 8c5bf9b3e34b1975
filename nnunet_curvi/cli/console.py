"""Console output: the log, progress bars and tables."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console

from nnunet_curvi.io.log import log

Item = TypeVar("Item")

# File names may hold brackets and colons, which are not markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            err.print(record.getMessage(), style="red")
        elif record.levelno >= logging.WARNING:
            err.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            out.print(record.getMessage())


_HANDLER = _ConsoleHandler()


def show_log() -> None:
    """From now on, print what the package logs."""
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False  # a dependency's handler on the root logger would print each line again


def progress_bar(items: Sequence[Item], title: str) -> Iterable[Item]:
    from rich.progress import track

    return track(items, title, console=out, transient=True, disable=not out.is_terminal)


def print_next(*commands: str) -> None:
    out.print("\n  ".join(["Next:", *commands]))


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Plain aligned columns, which are never cut to the terminal's width."""
    if not rows:
        return
    lines = [list(rows[0])] + [
        [f"{v:.2f}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust if isinstance(v, str | list) else str.rjust for v in rows[0].values()]
    out.print(title, style="bold")
    for line in lines:
        cells = [align(text, n) for align, text, n in zip(aligns, line, widths, strict=True)]
        out.print("  " + "  ".join(cells).rstrip())
