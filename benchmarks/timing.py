"""Timing, with nothing but torch."""

import os
import platform
import time
from collections.abc import Callable

import torch


def best_of(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few warm runs, in seconds."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def hardware(device: str = "cpu") -> str:
    cpu = f"{os.cpu_count()} cores, {platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    return f"{torch.cuda.get_device_name() if device == 'cuda' else cpu}; torch {torch.__version__}"
