"""What commands print."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console

Item = TypeVar("Item")

# File names may hold brackets and colons, which are not markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@contextmanager
def stage(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    out.print(f"{name}: {time.perf_counter() - start:.1f} s")


def progress(items: Sequence[Item], name: str) -> Iterable[Item]:
    from rich.progress import track

    return track(items, name, console=out, transient=True, disable=not out.is_terminal)


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Plain aligned columns, which are never cut to the terminal's width."""
    if not rows:
        return
    lines = [list(rows[0])] + [
        [f"{v:.2f}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust if isinstance(value, str) else str.rjust for value in rows[0].values()]
    out.print(title, style="bold")
    for line in lines:
        out.print(
            "  "
            + "  ".join(
                align(text, width) for align, text, width in zip(aligns, line, widths, strict=True)
            ).rstrip()
        )
