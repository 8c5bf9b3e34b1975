"""For one block of output voxels: where each tap lands, sampling there, and the way back.

The input is a table with a row per voxel and a last row of zeros, to which every position
outside the image points.
"""

from typing import NamedTuple

import numpy as np

from nnunet_curvi.ssl.cpu.products import inner
from nnunet_curvi.ssl.cpu.simd import LANES, load, store, totals, zeros
from pnp_postprocess.compiled import kernel

BLOCK = 64
ONE = np.float32(1)


class Block(NamedTuple):
    centres: np.ndarray  # (4, BLOCK): z, y, x and the first table row of the voxel's image
    planes: np.ndarray  # (BLOCK,): where channel 0 of each voxel lies in the output
    rows: np.ndarray  # (taps, 4, BLOCK): the table rows between which a tap interpolates
    fractions: np.ndarray  # (taps, 2, BLOCK)
    steps: np.ndarray  # (taps, 2, BLOCK)
    shifts: np.ndarray  # (taps, 2, BLOCK); the backward pass then keeps their gradient here
    whole: np.ndarray  # (2, BLOCK): one tap's shifts, rounded down


@kernel()
def new_block(taps: int) -> Block:
    return Block(
        np.zeros((4, BLOCK), np.int32),
        np.zeros(BLOCK, np.int64),
        np.zeros((taps, 4, BLOCK), np.uint32),
        np.zeros((taps, 2, BLOCK), np.float32),
        np.zeros((taps, 2, BLOCK), np.float32),
        np.zeros((taps, 2, BLOCK), np.float32),
        np.zeros((2, BLOCK), np.int32),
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


@inner
def _locate(
    block: Block,
    tap: int,
    corner: int,
    rest: tuple[int, int, int],
    across: np.ndarray,
    grid: np.ndarray,
    outside: int,
) -> None:
    i32, u32 = np.int32, np.uint32
    depth, height, width = i32(grid[0, 0]), i32(grid[0, 1]), i32(grid[0, 2])
    centres, whole, rows = block.centres, block.whole, block.rows
    az, ay, ax = i32(across[0, 0]), i32(across[0, 1]), i32(across[0, 2])
    bz, by, bx = i32(across[-1, 0]), i32(across[-1, 1]), i32(across[-1, 2])
    for p in range(BLOCK):
        a, b = i32(whole[0, p] + corner % 2), i32(whole[1, p] + corner // 2)
        z = i32(centres[0, p] + rest[0] + a * az + b * bz)
        y = i32(centres[1, p] + rest[1] + a * ay + b * by)
        x = i32(centres[2, p] + rest[2] + a * ax + b * bx)
        inside = (u32(z) < u32(depth)) & (u32(y) < u32(height)) & (u32(x) < u32(width))
        rows[tap, corner, p] = (
            u32(centres[3, p] + (z * height + y) * width + x) if inside else u32(outside)
        )


@inner
def place_stencil(block: Block, stencil: np.ndarray, grid: np.ndarray, outside: int) -> None:
    block.whole[:] = 0
    for tap in range(len(stencil)):
        _locate(
            block,
            tap,
            0,
            (stencil[tap, 0], stencil[tap, 1], stencil[tap, 2]),
            stencil,
            grid,
            outside,
        )


@inner
def place_strip(
    block: Block,
    code: np.ndarray,
    step: np.ndarray,
    step_bias: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    grid: np.ndarray,
    outside: int,
) -> None:
    half, free = len(step) // 2, len(across)
    steps, shifts, fractions, whole = block.steps, block.shifts, block.fractions, block.whole
    whole[:] = 0
    shifts[half] = 0
    fractions[half] = 0
    for order in range(2 * half + 1):  # from the centre outward
        side = 1 if order % 2 else -1
        distance = (order + 1) // 2
        k = side * distance
        tap = half + k
        for f in range(free if distance else 0):
            j = tap - (k > 0)
            steps[tap, f] = step_bias[j, f]
            for r in range(step.shape[2]):
                factor = step[j, f, r]
                for p in range(BLOCK):
                    steps[tap, f, p] += factor * code[r, p]
            for p in range(BLOCK):
                steps[tap, f, p] /= np.sqrt(ONE + steps[tap, f, p] * steps[tap, f, p])
            for p in range(BLOCK):
                shifts[tap, f, p] = shifts[tap - side, f, p] + steps[tap, f, p]
            for p in range(BLOCK):
                # Clamping as integers keeps even a NaN's rows within the gradient's window.
                whole[f, p] = min(max(np.int32(np.floor(shifts[tap, f, p])), -distance), distance)
            for p in range(BLOCK):
                fractions[tap, f, p] = shifts[tap, f, p] - np.float32(whole[f, p])
        for corner in range(2**free):
            _locate(
                block,
                tap,
                corner,
                (k * along[0], k * along[1], k * along[2]),
                across,
                grid,
                outside,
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
    channels, rows = table.shape[1], block.rows
    for tap in range(taps[0], taps[1]):
        t = np.uint64(tap)
        for voxel in range(voxels[0], voxels[1]):
            p = np.uint64(voxel)
            at = (voxel - voxels[0]) * samples.shape[1] + (tap - taps[0]) * channels
            r0, r1 = rows[t, 0, p] * channels, rows[t, 1, p] * channels
            a = block.fractions[t, 0, p]
            if free == 0:
                for c in range(0, channels, LANES):
                    store(samples, at + c, load(table, r0 + c, LANES))
            elif free == 1:
                for c in range(0, channels, LANES):
                    v0 = load(table, r0 + c, LANES)
                    store(samples, at + c, v0 + (load(table, r1 + c, LANES) - v0) * a)
            else:
                r2, r3 = rows[t, 2, p] * channels, rows[t, 3, p] * channels
                b = block.fractions[t, 1, p]
                for c in range(0, channels, LANES):
                    v0, v2 = load(table, r0 + c, LANES), load(table, r2 + c, LANES)
                    near = v0 + (load(table, r1 + c, LANES) - v0) * a
                    far = v2 + (load(table, r3 + c, LANES) - v2) * a
                    store(samples, at + c, near + (far - near) * b)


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
    channels, rows, spare = table.shape[1], block.rows, len(window) - 1
    for tap in range(taps[0], taps[1]):
        t = np.uint64(tap)
        for voxel in range(count):
            p = np.uint64(voxel)
            at = voxel * d_samples.shape[1] + (tap - taps[0]) * channels
            w0 = min(rows[t, 0, p] - start, spare) * channels
            if free == 0:
                for c in range(0, channels, LANES):
                    store(
                        window, w0 + c, load(window, w0 + c, LANES) + load(d_samples, at + c, LANES)
                    )
                continue
            r0, r1 = rows[t, 0, p] * channels, rows[t, 1, p] * channels
            w1 = min(rows[t, 1, p] - start, spare) * channels
            a = block.fractions[t, 0, p]
            d_a = d_b = zeros(LANES)
            if free == 1:
                for c in range(0, channels, LANES):
                    d = load(d_samples, at + c, LANES)
                    d_a = d_a + d * (load(table, r1 + c, LANES) - load(table, r0 + c, LANES))
                    store(window, w0 + c, load(window, w0 + c, LANES) + d * (ONE - a))
                    store(window, w1 + c, load(window, w1 + c, LANES) + d * a)
            else:
                r2, r3 = rows[t, 2, p] * channels, rows[t, 3, p] * channels
                w2 = min(rows[t, 2, p] - start, spare) * channels
                w3 = min(rows[t, 3, p] - start, spare) * channels
                b = block.fractions[t, 1, p]
                for c in range(0, channels, LANES):
                    d = load(d_samples, at + c, LANES)
                    v0, v2 = load(table, r0 + c, LANES), load(table, r2 + c, LANES)
                    near, far = load(table, r1 + c, LANES) - v0, load(table, r3 + c, LANES) - v2
                    d_a = d_a + d * (near + (far - near) * b)
                    d_b = d_b + d * (v2 - v0 + (far - near) * a)
                    d_near, d_far = d * (ONE - b), d * b
                    store(window, w0 + c, load(window, w0 + c, LANES) + d_near * (ONE - a))
                    store(window, w1 + c, load(window, w1 + c, LANES) + d_near * a)
                    store(window, w2 + c, load(window, w2 + c, LANES) + d_far * (ONE - a))
                    store(window, w3 + c, load(window, w3 + c, LANES) + d_far * a)
                store(block.shifts, (2 * tap + 1) * BLOCK + voxel, totals((d_b,)))
            store(block.shifts, 2 * tap * BLOCK + voxel, totals((d_a,)))


@inner
def shifts_backward(
    block: Block,
    count: int,
    code: np.ndarray,
    step: np.ndarray,
    d_code: np.ndarray,
    d_step: np.ndarray,
    d_step_bias: np.ndarray,
) -> None:
    """Carry the gradient that `scatter` left in `block.shifts` back to the code and the steps."""
    half, d, steps = len(step) // 2, block.shifts, block.steps
    for distance in range(half, 0, -1):
        for side in (-1, 1):
            tap = half + side * distance
            j = tap - (side > 0)
            for f in range(step.shape[1]):
                for p in range(count):
                    d[tap - side, f, p] += d[tap, f, p]
                total = np.float32(0)
                for p in range(count):
                    flat = max(ONE - steps[tap, f, p] * steps[tap, f, p], np.float32(0))
                    steps[tap, f, p] = d[tap, f, p] * flat * np.sqrt(flat)
                for p in range(count):
                    total += steps[tap, f, p]
                d_step_bias[j, f] += total
                for r in range(step.shape[2]):
                    total, factor = np.float32(0), step[j, f, r]
                    for p in range(count):
                        total += steps[tap, f, p] * code[r, p]
                        d_code[r, p] += steps[tap, f, p] * factor
                    d_step[j, f, r] += total
