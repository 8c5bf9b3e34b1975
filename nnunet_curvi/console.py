"""What commands print."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track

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
    return track(items, name, console=out, transient=True, disable=not out.is_terminal)
