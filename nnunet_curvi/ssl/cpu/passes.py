"""The forward and backward pass over all blocks. Each thread takes a run of output voxels."""

from typing import Any

import numpy as np
from numba import prange

from nnunet_curvi.ssl.cpu.products import combine_rows, dot_rows, inner
from nnunet_curvi.ssl.cpu.simd import LANES, store, zeros
from nnunet_curvi.ssl.cpu.taps import (
    BLOCK,
    Block,
    new_block,
    place_block,
    place_stencil,
    place_strip,
    sample,
    scatter,
    shifts_backward,
)
from pnp_postprocess.core.compiled import kernel

# Floats sampled per voxel before they are multiplied, so that they stay in the first cache.
FORWARD_SPAN = 320
FORWARD_VOXELS = 16
BACKWARD_SPAN = 128


@kernel()
def _aligned(rows: int, width: int) -> np.ndarray:
    memory = np.zeros(rows * width + 16, np.float32)
    skip = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[skip : skip + rows * width].reshape(rows, width)


@inner
def _respond(
    out: np.ndarray,
    samples: np.ndarray,
    table: np.ndarray,
    block: Block,
    count: int,
    free: int,
    weight: np.ndarray,
    first: int,
    every: int,
) -> None:
    """`out[q] =` the response of channel `first + q·every` at the taps placed in the block."""
    outputs, taps, channels = weight.shape
    together, size = samples.shape[1] // channels, taps * channels
    mine = (outputs - first + every - 1) // every
    for at in range(0, (mine + 3) // 4 * 4 * BLOCK, LANES):
        store(out, at, zeros(LANES))
    for tap in range(0, taps, together):
        end = min(tap + together, taps)
        for p in range(0, count, FORWARD_VOXELS):
            sample(samples, table, block, free, (tap, end), (p, p + FORWARD_VOXELS))
            dot_rows(
                out,
                p,
                weight,
                first * size + tap * channels,
                every * size,
                mine,
                samples,
                (end - tap) * channels,
            )


@inner
def _respond_backward(
    d_out: np.ndarray,
    samples: np.ndarray,
    table: np.ndarray,
    block: Block,
    count: int,
    free: int,
    weight: np.ndarray,
    first: int,
    every: int,
    d_weight: np.ndarray,
    window: np.ndarray,
    start: int,
) -> None:
    outputs, taps, channels = weight.shape
    together, size = max(BACKWARD_SPAN // channels, 1), taps * channels
    mine = (outputs - first + every - 1) // every
    rows = (samples, 0, samples.shape[1])
    for tap in range(0, taps, together):
        end = min(tap + together, taps)
        at, span = first * size + tap * channels, (end - tap) * channels
        sample(samples, table, block, free, (tap, end), (0, count))
        combine_rows((d_weight, at, every * size), rows, (d_out, BLOCK, 1), mine, count, span, True)
        combine_rows(rows, (weight, at, every * size), (d_out, 1, BLOCK), count, mine, span, False)
        scatter(window, start, samples, table, block, free, (tap, end), count)


@kernel()
def _workspace(weights: Any, strips: int) -> tuple[Block, np.ndarray, np.ndarray, np.ndarray]:
    taps, features = weights[0], weights[1]
    return (
        new_block(taps.shape[1], features.shape[1]),
        _aligned(FORWARD_VOXELS, max(FORWARD_SPAN, taps.shape[2]) + 16),
        _aligned(len(features) + 3, BLOCK),
        _aligned(len(taps) // strips + 4, BLOCK),
    )


@kernel()
def _forward_run(
    out: np.ndarray,
    table: np.ndarray,
    weights: Any,
    geometry: Any,
    grid: np.ndarray,
    begin: int,
    end: int,
) -> None:
    taps, features_weight, step, step_bias = weights
    along, across, stencil = geometry
    strips, outside, plane = len(along), len(table) - 1, grid[2].prod()
    block, samples, features, response = _workspace(weights, strips)
    for first in range(begin, end, BLOCK):
        count = min(BLOCK, end - first)
        place_block(block, first, end - 1, grid, len(taps))
        place_stencil(block, stencil, grid, outside)
        _respond(
            features,
            samples,
            table,
            block,
            count,
            np.int64(0),
            features_weight,
            np.int64(0),
            np.int64(1),
        )
        for s in range(min(strips, len(taps))):
            place_strip(block, features, step[s], step_bias[s], along[s], across[s], grid, outside)
            _respond(response, samples, table, block, count, across.shape[1], taps, s, strips)
            for q, channel in enumerate(range(s, len(taps), strips)):
                for p in range(count):
                    out[np.uint64(block.planes[p] + channel * plane)] = response[q, p]


@kernel()
def _backward_run(
    upstream: np.ndarray,
    table: np.ndarray,
    weights: Any,
    geometry: Any,
    grid: np.ndarray,
    begin: int,
    end: int,
    d_weights: Any,
    window: np.ndarray,
    start: int,
) -> None:
    taps, features_weight, step, step_bias = weights
    d_taps, d_features_weight, d_step, d_step_bias = d_weights
    along, across, stencil = geometry
    strips, outside, plane = len(along), len(table) - 1, grid[2].prod()
    block, few_samples, features, d_response = _workspace(weights, strips)
    samples = _aligned(BLOCK, max(BACKWARD_SPAN, table.shape[1]) + 16)
    d_features = np.zeros_like(features)
    zero, one = np.int64(0), np.int64(1)  # literals would compile each callee twice
    window.fill(0)
    d_taps.fill(0)
    for first in range(begin, end, BLOCK):
        count = min(BLOCK, end - first)
        place_block(block, first, end - 1, grid, len(taps))
        place_stencil(block, stencil, grid, outside)
        _respond(features, few_samples, table, block, count, zero, features_weight, zero, one)
        d_features.fill(0)
        for s in range(min(strips, len(taps))):
            for q, channel in enumerate(range(s, len(taps), strips)):
                for p in range(count):
                    d_response[q, p] = upstream[np.uint64(block.planes[p] + channel * plane)]
            place_strip(block, features, step[s], step_bias[s], along[s], across[s], grid, outside)
            _respond_backward(
                d_response.reshape(-1),
                samples,
                table,
                block,
                count,
                across.shape[1],
                taps,
                s,
                strips,
                d_taps,
                window,
                start,
            )
            shifts_backward(block, count, features, step[s], d_features, d_step[s], d_step_bias[s])
        place_stencil(block, stencil, grid, outside)
        _respond_backward(
            d_features.reshape(-1),
            samples,
            table,
            block,
            count,
            zero,
            features_weight,
            zero,
            one,
            d_features_weight,
            window,
            start,
        )


@kernel(parallel=True)
def forward(
    out: np.ndarray,
    table: np.ndarray,
    taps: np.ndarray,
    features: np.ndarray,
    step: np.ndarray,
    step_bias: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    stencil: np.ndarray,
    grid: np.ndarray,
    runs: np.ndarray,
) -> None:
    for i in prange(len(runs) - 1):
        _forward_run(
            out,
            table,
            (taps, features, step, step_bias),
            (along, across, stencil),
            grid,
            runs[i],
            runs[i + 1],
        )


@kernel(parallel=True)
def backward(
    upstream: np.ndarray,
    table: np.ndarray,
    taps: np.ndarray,
    features: np.ndarray,
    step: np.ndarray,
    step_bias: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    stencil: np.ndarray,
    grid: np.ndarray,
    runs: np.ndarray,
    d_taps: np.ndarray,
    d_features: np.ndarray,
    d_step: np.ndarray,
    d_step_bias: np.ndarray,
    windows: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Each run has gradients and a window of table rows to itself, so no two threads collide."""
    for i in prange(len(runs) - 1):
        _backward_run(
            upstream,
            table,
            (taps, features, step, step_bias),
            (along, across, stencil),
            grid,
            runs[i],
            runs[i + 1],
            (d_taps[i], d_features[i], d_step[i], d_step_bias[i]),
            windows[i],
            starts[i],
        )
