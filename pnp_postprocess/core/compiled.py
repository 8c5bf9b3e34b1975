"""How this project compiles its Numba kernels, and how many threads they get.

GNU OpenMP's threads do not survive a fork. Once a process has started them, Numba kills a forked
child at its first parallel loop, and torch hangs there. So such a child works on a single thread.
"""

import os
import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

import numba

_threads_lost = False  # whether this process was forked from one that had started its threads


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, and keep the machine code on disk wherever Numba may write.

    A kernel with `parallel=True` can be called from Python only, not from another kernel.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled = _compile(function, options)
        if not options.get("parallel"):
            return compiled
        serial = _compile(_renamed(function, "_serial"), options | {"parallel": False})

        @wraps(function)
        def run(*arguments: Any) -> Any:
            return (serial if _threads_lost else compiled)(*arguments)

        return run

    return compile_lazily


def match_torch_threads() -> int:
    """Give Numba's parallel loops as many threads as torch has, so one setting rules both."""
    import torch

    if _threads_lost:
        return 1
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # both may share one OpenMP runtime, which Numba resets on start
    return int(numba.get_num_threads())


def _compile(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    settings = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **settings)(function)
    except RuntimeError:  # a read-only install with no writable home, as in many containers
        return numba.njit(**settings)(function)


def _renamed(function: Callable[..., Any], suffix: str) -> Callable[..., Any]:
    """A copy under another name. Numba's cache tells functions apart by name, not by options."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = function.__qualname__ + suffix
    return copy


def _after_fork_in_child() -> None:
    global _threads_lost
    try:
        numba.threading_layer()
    except ValueError:  # the parent had not started any threads
        return
    _threads_lost = True
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork_in_child)
