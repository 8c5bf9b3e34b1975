"""How this project compiles its Numba kernels."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, and keep the machine code on disk wherever Numba may write."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "error_model": "numpy", **options}
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # a read-only install with no writable home, as in many containers
            return numba.njit(**settings)(function)

    return compile_lazily


def match_torch_threads() -> int:
    """Give Numba's parallel loops as many threads as torch has, so one setting rules both."""
    import torch

    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # both may share one OpenMP runtime, which Numba resets on start
    return int(numba.get_num_threads())
