"""Between torch's layout, a plane per channel, and the kernel's table, a row per voxel."""

import numpy as np
from numba import prange

from nnunet_curvi.ssl.cpu.products import inner
from pnp_postprocess.core.compiled import kernel

TILE = 128


@inner
def _rows_from_planes(rows: np.ndarray, planes: np.ndarray, first: int) -> None:
    rows[:] = 0
    for c in range(len(planes)):
        plane = planes[c, first:]
        for v in range(len(rows)):
            rows[v, c] = plane[v]


@inner
def _add_rows_to_planes(planes: np.ndarray, first: int, rows: np.ndarray) -> None:
    for c in range(len(planes)):
        plane = planes[c, first:]
        for v in range(len(rows)):
            plane[v] += rows[v, c]


@kernel(parallel=True)
def fill_table(table: np.ndarray, x: np.ndarray) -> None:
    images, _, voxels = x.shape
    tiles = (voxels + TILE - 1) // TILE
    for job in prange(images * tiles):
        image, first = job // tiles, job % tiles * TILE
        row = image * voxels + first
        _rows_from_planes(table[row : row + min(TILE, voxels - first)], x[image], first)


@kernel(parallel=True)
def add_windows(d_x: np.ndarray, windows: np.ndarray, starts: np.ndarray) -> None:
    """Add the threads' overlapping windows of table rows. The last row of each is scrap."""
    images, _, voxels = d_x.shape
    tiles = (voxels + TILE - 1) // TILE
    for job in prange(images * tiles):
        image, first = job // tiles, job % tiles * TILE
        row = image * voxels + first
        for i in range(len(starts)):
            low = max(row, starts[i])
            high = min(row + min(TILE, voxels - first), starts[i] + windows.shape[1] - 1)
            if low < high:
                _add_rows_to_planes(
                    d_x[image], first + low - row, windows[i, low - starts[i] : high - starts[i]]
                )
