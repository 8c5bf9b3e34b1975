"""Types and checks for the arguments that several pipelines take."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pnp_postprocess.core.errors import InputError

StrPath = str | PathLike[str]
# Called with the items and a title, it yields the items. `tqdm.tqdm` is one.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]
DEVICES = ("cpu", "cuda", "mps")


def no_progress(items: Sequence[Any], title: str) -> Iterable[Any]:
    return items


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def require_device(name: str) -> None:
    if name not in DEVICES:
        raise InputError(f"The device must be one of {', '.join(DEVICES)}, not {name!r}.")
    import torch

    if not getattr(torch, name).is_available():
        raise InputError(f"torch finds no {name} device here. Pass -device cpu.")
