"""For one block of output voxels: where each tap lands, sampling there, and the way back.

The input is a table with a row per voxel and a last row of zeros, to which every position
outside the image points.
"""

from typing import Any, NamedTuple

import numpy as np

from nnunet_curvi.ssl.cpu.products import inlined, inner
from nnunet_curvi.ssl.cpu.simd import (
    LANES,
    floor_within,
    if_within,
    item,
    load,
    sqrt,
    store,
    totals,
    zeros,
)
from pnp_postprocess.core.compiled import kernel

BLOCK = 64
ONE = np.float32(1)


class Block(NamedTuple):
    centre_tap: int  # of a strip, which never moves
    centres: np.ndarray  # (4, BLOCK): z, y, x and the first table row of the voxel's image
    planes: np.ndarray  # (BLOCK,): where channel 0 of each voxel lies in the output
    rows: np.ndarray  # (taps, 4, BLOCK): the table rows between which a tap interpolates
    fractions: np.ndarray  # (taps, 2, BLOCK)
    slopes: np.ndarray  # (taps, 2, BLOCK): the cube root of the slope of `squash` at each step
    d_shifts: np.ndarray  # (taps, 2, BLOCK): the gradient of the shifts


@kernel()
def new_block(length: int, stencil_taps: int) -> Block:
    taps = max(length, stencil_taps)
    return Block(
        length // 2,
        np.zeros((4, BLOCK), np.int32),
        np.zeros(BLOCK, np.int64),
        np.zeros((taps, 4, BLOCK), np.int32),
        np.zeros((taps, 2, BLOCK), np.float32),
        np.zeros((taps, 2, BLOCK), np.float32),
        np.zeros((taps, 2, BLOCK), np.float32),
    )


@inner
def place_block(block: Block, first: int, last: int, grid: np.ndarray, outputs: int) -> None:
    """Centre the block on output voxels `first..last`. `grid` holds shape, stride, output shape."""
    depth, height, width = grid[2, 0], grid[2, 1], grid[2, 2]
    image, voxel = divmod(first, depth * height * width)
    z, y, x = voxel // (height * width), voxel // width % height, voxel % width
    for p in range(BLOCK):
        block.centres[0, p] = z * grid[1, 0]
        block.centres[1, p] = y * grid[1, 1]
        block.centres[2, p] = x * grid[1, 2]
        block.centres[3, p] = image * grid[0, 0] * grid[0, 1] * grid[0, 2]
        block.planes[p] = ((image * outputs * depth + z) * height + y) * width + x
        if first + p < last:
            x += 1
            if x == width:
                x, y = 0, y + 1
            if y == height:
                y, z = 0, z + 1
            if z == depth:
                z, image = 0, image + 1


@inlined
def _moved(position: Any, direction: Any, amount: Any) -> Any:
    z, y, x = position
    return z + amount * direction[0], y + amount * direction[1], x + amount * direction[2]


@inlined
def _triple(array: np.ndarray, row: int) -> tuple[int, int, int]:
    return item(array, 3 * row), item(array, 3 * row + 1), item(array, 3 * row + 2)


@inlined
def _centres(centres: np.ndarray, p: int) -> Any:
    z, y = load(centres, p, LANES), load(centres, BLOCK + p, LANES)
    return (z, y, load(centres, 2 * BLOCK + p, LANES)), load(centres, 3 * BLOCK + p, LANES)


@inlined
def _row(position: Any, first_row: Any, shape: Any, outside: int) -> Any:
    (z, y, x), (depth, height, width) = position, shape
    row = if_within(x, width, first_row + (z * height + y) * width + x, outside)
    return if_within(z, depth, if_within(y, height, row, outside), outside)


@inner
def place_stencil(block: Block, stencil: np.ndarray, grid: np.ndarray, outside: int) -> None:
    shape = _triple(grid, 0)
    for p in range(0, BLOCK, LANES):
        centre, first_row = _centres(block.centres, p)
        for tap in range(len(stencil)):
            row = _row(_moved(centre, _triple(stencil, tap), 1), first_row, shape, outside)
            store(block.rows, 4 * tap * BLOCK + p, row)


@inlined
def _step(features: np.ndarray, p: int, step: np.ndarray, step_bias: np.ndarray, index: int) -> Any:
    preactivation = zeros(LANES) + item(step_bias, index)
    for r in range(step.shape[2]):
        preactivation = preactivation + load(features, r * BLOCK + p, LANES) * item(
            step, index * step.shape[2] + r
        )
    slope = (zeros(LANES) + ONE) / sqrt(preactivation * preactivation + ONE)
    return preactivation * slope, slope


@inner
def place_strip(
    block: Block,
    features: np.ndarray,
    step: np.ndarray,
    step_bias: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    grid: np.ndarray,
    outside: int,
) -> None:
    half, free, shape = len(step) // 2, len(across), _triple(grid, 0)
    forward, first, second = _triple(along, 0), _triple(across, 0), _triple(across, free - 1)
    for p in range(0, BLOCK, LANES):
        centre, first_row = _centres(block.centres, p)
        for side in (-1, 1):
            a = b = zeros(LANES)  # the shifts in the two perpendicular directions
            for distance in range(side > 0, half + 1):
                tap = half + side * distance
                at, index = 2 * tap * BLOCK + p, (tap - (side > 0)) * free
                if distance:
                    move, slope = _step(features, p, step, step_bias, index)
                    store(block.slopes, at, slope)
                    a = a + move
                below, whole = floor_within(a, -distance, distance)
                store(block.fractions, at, a - below)
                corner = _moved(_moved(centre, forward, side * distance), first, whole)
                if free == 2:
                    if distance:
                        move, slope = _step(features, p, step, step_bias, index + 1)
                        store(block.slopes, at + BLOCK, slope)
                        b = b + move
                    below, whole = floor_within(b, -distance, distance)
                    store(block.fractions, at + BLOCK, b - below)
                    corner = _moved(corner, second, whole)
                for k in range(2**free):
                    position = _moved(_moved(corner, first, k % 2), second, k // 2)
                    store(
                        block.rows,
                        (4 * tap + k) * BLOCK + p,
                        _row(position, first_row, shape, outside),
                    )


@inner
def sample(
    samples: np.ndarray,
    table: np.ndarray,
    block: Block,
    free: int,
    taps: tuple[int, int],
    voxels: tuple[int, int],
) -> None:
    """Fill a row of `samples` per voxel with the input channels at each tap, side by side."""
    channels, width, rows, fractions = table.shape[1], samples.shape[1], block.rows, block.fractions
    for tap in range(taps[0], taps[1]):
        r, f = 4 * tap * BLOCK, 2 * tap * BLOCK
        for c in range(0, channels, LANES):
            at = (tap - taps[0]) * channels + c - voxels[0] * width
            if free == 0 or tap == block.centre_tap:
                for p in range(voxels[0], voxels[1]):
                    store(
                        samples,
                        at + p * width,
                        load(table, item(rows, r + p) * channels + c, LANES),
                    )
            elif free == 1:
                for p in range(voxels[0], voxels[1]):
                    store(
                        samples,
                        at + p * width,
                        _between(table, rows, r + p, c, item(fractions, f + p)),
                    )
            else:
                for p in range(voxels[0], voxels[1]):
                    near = _between(table, rows, r + p, c, item(fractions, f + p))
                    far = _between(table, rows, r + 2 * BLOCK + p, c, item(fractions, f + p))
                    store(
                        samples,
                        at + p * width,
                        near + (far - near) * item(fractions, f + BLOCK + p),
                    )


@inlined
def _between(table: np.ndarray, rows: np.ndarray, corner: int, c: int, fraction: float) -> Any:
    lower = load(table, item(rows, corner) * table.shape[1] + c, LANES)
    return (
        lower
        + (load(table, item(rows, corner + BLOCK) * table.shape[1] + c, LANES) - lower) * fraction
    )


@inlined
def _add(array: np.ndarray, index: int, vector: Any) -> None:
    store(array, index, load(array, index, LANES) + vector)


@inner
def scatter(
    window: np.ndarray,
    start: int,
    d_samples: np.ndarray,
    table: np.ndarray,
    block: Block,
    free: int,
    taps: tuple[int, int],
    count: int,
) -> None:
    """The transpose of `sample`, into table rows `start...`; also the gradient of the shifts."""
    channels, width, rows, spare = table.shape[1], d_samples.shape[1], block.rows, len(window) - 1

    def places(corner: int) -> tuple[int, int]:
        row = np.int64(item(rows, corner))
        return row * channels, min(row - start, spare) * channels

    for tap in range(taps[0], taps[1]):
        r, f, column = 4 * tap * BLOCK, 2 * tap * BLOCK, (tap - taps[0]) * channels
        if free == 0 or tap == block.centre_tap:
            for c in range(0, channels, LANES):
                for p in range(count):
                    _add(
                        window, places(r + p)[1] + c, load(d_samples, p * width + column + c, LANES)
                    )
        elif free == 1:
            for p in range(count):
                (r0, w0), (r1, w1) = places(r + p), places(r + BLOCK + p)
                a, d_a = item(block.fractions, f + p), zeros(LANES)
                for c in range(0, channels, LANES):
                    d = load(d_samples, p * width + column + c, LANES)
                    d_a = d_a + d * (load(table, r1 + c, LANES) - load(table, r0 + c, LANES))
                    _add(window, w0 + c, d * (ONE - a))
                    _add(window, w1 + c, d * a)
                store(block.d_shifts, f + p, totals((d_a,)))
        else:
            for p in range(count):
                (r0, w0), (r1, w1) = places(r + p), places(r + BLOCK + p)
                (r2, w2), (r3, w3) = places(r + 2 * BLOCK + p), places(r + 3 * BLOCK + p)
                a, b = item(block.fractions, f + p), item(block.fractions, f + BLOCK + p)
                d_a = d_b = zeros(LANES)
                for c in range(0, channels, LANES):
                    d = load(d_samples, p * width + column + c, LANES)
                    v0, v2 = load(table, r0 + c, LANES), load(table, r2 + c, LANES)
                    near, far = load(table, r1 + c, LANES) - v0, load(table, r3 + c, LANES) - v2
                    d_a = d_a + d * (near + (far - near) * b)
                    d_b = d_b + d * (v2 - v0 + (far - near) * a)
                    d_near, d_far = d * (ONE - b), d * b
                    _add(window, w0 + c, d_near * (ONE - a))
                    _add(window, w1 + c, d_near * a)
                    _add(window, w2 + c, d_far * (ONE - a))
                    _add(window, w3 + c, d_far * a)
                store(block.d_shifts, f + p, totals((d_a,)))
                store(block.d_shifts, f + BLOCK + p, totals((d_b,)))


@inner
def shifts_backward(
    block: Block,
    count: int,
    features: np.ndarray,
    step: np.ndarray,
    d_features: np.ndarray,
    d_step: np.ndarray,
    d_step_bias: np.ndarray,
) -> None:
    """Carry the gradient of the shifts back to the features, and to the steps' weights.

    Those of the weights are added per lane, `(..., LANES)`, for the caller to sum at the end.
    """
    half, free, rank = len(step) // 2, step.shape[1], step.shape[2]
    if count < BLOCK:
        block.d_shifts[:, :, count:] = 0
    for p in range(0, BLOCK, LANES):
        for side in (-1, 1):
            for f in range(free):
                outward = zeros(LANES)  # a step moves its own tap and all those beyond it
                for distance in range(half, 0, -1):
                    tap = half + side * distance
                    at, index = (2 * tap + f) * BLOCK + p, (tap - (side > 0)) * free + f
                    outward = outward + load(block.d_shifts, at, LANES)
                    slope = load(block.slopes, at, LANES)
                    d_preactivation = outward * slope * slope * slope
                    _add(d_step_bias, index * LANES, d_preactivation)
                    for r in range(rank):
                        _add(
                            d_step,
                            (index * rank + r) * LANES,
                            d_preactivation * load(features, r * BLOCK + p, LANES),
                        )
                        _add(
                            d_features,
                            r * BLOCK + p,
                            d_preactivation * item(step, index * rank + r),
                        )
