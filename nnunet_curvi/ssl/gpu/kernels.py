"""Triton kernels. A program takes a block of output voxels and one strip.

`table` is the input with a row of channels per voxel. `grid` holds the input's shape, the stride
and the output's shape; `strips` holds each strip's direction and its two perpendiculars.
Coordinates are integers and shifts single precision, whatever the input's precision.
"""

import triton
import triton.language as tl


@triton.jit
def _triple(pointer, row):
    at = pointer + 3 * row
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@triton.jit
def _block(grid, voxels, features, RANK: tl.constexpr, VOXELS: tl.constexpr):
    """The block's image, place in a plane, centre in the input, and offset features."""
    index = tl.program_id(0).to(tl.int64) * VOXELS + tl.arange(0, VOXELS)
    depth, height, width = _triple(grid, 2)
    sz, sy, sx = _triple(grid, 1)
    plane = depth * height * width
    live, image, at = index < voxels, index // plane, (index % plane).to(tl.int32)
    centre = (at // (height * width) * sz, at // width % height * sy, at % width * sx)
    features_at = (image[:, None] * RANK + tl.arange(0, RANK)[None, :]) * plane + at[:, None]
    block_features = tl.load(features + features_at, live[:, None], 0).to(tl.float32)
    return live, image, at, plane, centre, features_at, block_features


@triton.jit
def _step_index(side, distance, f, HALF: tl.constexpr, FREE: tl.constexpr):
    return (tl.program_id(1) * 2 * HALF + HALF + side * distance - (side + 1) // 2) * FREE + f


@triton.jit
def _step(block_features, step, step_bias, index, RANK: tl.constexpr):
    """A step, and the cube root of the slope of its squashing."""
    preactivation = tl.sum(
        block_features * tl.load(step + index * RANK + tl.arange(0, RANK))[None, :], 1
    )
    preactivation += tl.load(step_bias + index)
    slope = tl.rsqrt(1 + preactivation * preactivation)
    return preactivation * slope, slope


@triton.jit
def _shift(
    block_features,
    step,
    step_bias,
    side,
    distance,
    f,
    HALF: tl.constexpr,
    FREE: tl.constexpr,
    RANK: tl.constexpr,
):
    """A tap's shift in direction `f`, as a whole number and a fraction."""
    shift = tl.zeros([block_features.shape[0]], tl.float32)
    if f < FREE:
        for inner in range(1, distance + 1):
            shift += _step(
                block_features, step, step_bias, _step_index(side, inner, f, HALF, FREE), RANK
            )[0]
    below = tl.floor(shift)
    return below.to(tl.int32), shift - below


@triton.jit
def _corner(grid, strips, image, live, centre, k, a, b):
    """The table row at tap `k`, moved by `a` and `b` across the strip, and whether it exists."""
    depth, height, width = _triple(grid, 0)
    kz, ky, kx = _triple(strips, 3 * tl.program_id(1))
    az, ay, ax = _triple(strips, 3 * tl.program_id(1) + 1)
    bz, by, bx = _triple(strips, 3 * tl.program_id(1) + 2)
    z = centre[0] + k * kz + a * az + b * bz
    y = centre[1] + k * ky + a * ay + b * by
    x = centre[2] + k * kx + a * ax + b * bx
    inside = live & (z >= 0) & (z < depth) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return ((image * depth + z) * height + y) * width + x, inside


@triton.jit
def _share(fraction, upper: tl.constexpr):
    return fraction if upper else 1 - fraction


@triton.jit
def forward(
    out, table, taps, features, step, step_bias, grid, strips, voxels, inputs, outputs,
    HALF: tl.constexpr, FREE: tl.constexpr, RANK: tl.constexpr,
    VOXELS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
):  # fmt: skip
    live, image, at, plane, centre, _, block_features = _block(grid, voxels, features, RANK, VOXELS)
    o = (tl.program_id(2) * OUTPUTS + tl.arange(0, OUTPUTS)) * tl.num_programs(1) + tl.program_id(1)
    total = tl.zeros([VOXELS, OUTPUTS], tl.float32)
    for tap in range(2 * HALF + 1):
        k = tap - HALF
        side = tl.where(k > 0, 1, -1)
        a, part_a = _shift(block_features, step, step_bias, side, k * side, 0, HALF, FREE, RANK)
        b, part_b = _shift(block_features, step, step_bias, side, k * side, 1, HALF, FREE, RANK)
        for first in range(0, inputs, INPUTS):
            c = first + tl.arange(0, INPUTS)
            sample = tl.zeros([VOXELS, INPUTS], tl.float32)
            for corner in tl.static_range(2 * FREE):
                row, inside = _corner(
                    grid, strips, image, live, centre, k, a + corner % 2, b + corner // 2
                )
                value = tl.load(
                    table + row[:, None] * inputs + c[None, :],
                    inside[:, None] & (c < inputs)[None, :],
                    0,
                )
                sample += (
                    value.to(tl.float32)
                    * (_share(part_a, corner % 2) * _share(part_b, corner // 2))[:, None]
                )
            weight_at = (o[None, :] * (2 * HALF + 1) + tap) * inputs + c[:, None]
            weight = tl.load(taps + weight_at, (o < outputs)[None, :] & (c < inputs)[:, None], 0)
            total = tl.dot(sample.to(weight.dtype), weight, total, input_precision="ieee")
    out_at = (image[:, None] * outputs + o[None, :]) * plane + at[:, None]
    tl.store(out + out_at, total.to(out.dtype.element_ty), live[:, None] & (o < outputs)[None, :])


@triton.jit
def _step_backward(
    outward, block_features, step, step_bias, d_step, d_step_bias, index, RANK: tl.constexpr
):
    """Add one step's share to its weights' gradients, and return its share of the features'."""
    slope = _step(block_features, step, step_bias, index, RANK)[1]
    d_preactivation, r = outward * slope * slope * slope, index * RANK + tl.arange(0, RANK)
    tl.atomic_add(d_step_bias + index, tl.sum(d_preactivation), sem="relaxed")
    tl.atomic_add(d_step + r, tl.sum(d_preactivation[:, None] * block_features, 0), sem="relaxed")
    return d_preactivation[:, None] * tl.load(step + r)[None, :]


@triton.jit
def backward(
    upstream, table, taps, features, step, step_bias, grid, strips, voxels, inputs, outputs,
    d_table, d_taps, d_features, d_step, d_step_bias, copies,
    HALF: tl.constexpr, FREE: tl.constexpr, RANK: tl.constexpr,
    VOXELS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
):  # fmt: skip
    """Weight gradients go to one of several copies, so that few programs contend for each."""
    live, image, at, plane, centre, features_at, block_features = _block(
        grid, voxels, features, RANK, VOXELS
    )
    strip, count, copy = tl.program_id(1), tl.num_programs(1), tl.program_id(0) % copies
    d_taps += copy * outputs * (2 * HALF + 1) * inputs
    d_step += copy * count * 2 * HALF * FREE * RANK
    d_step_bias += copy * count * 2 * HALF * FREE
    d_block_features = tl.zeros([VOXELS, RANK], tl.float32)
    for side in range(-1, 2, 2):
        # From the tip inward, since a step moves its own tap and all those beyond it.
        d_a, d_b = tl.zeros([VOXELS], tl.float32), tl.zeros([VOXELS], tl.float32)
        for inward in range(HALF + (1 - side) // 2):
            distance = HALF - inward
            k = side * distance
            a, part_a = _shift(block_features, step, step_bias, side, distance, 0, HALF, FREE, RANK)
            b, part_b = _shift(block_features, step, step_bias, side, distance, 1, HALF, FREE, RANK)
            for first in range(0, inputs, INPUTS):
                c = first + tl.arange(0, INPUTS)
                d_sample = tl.zeros([VOXELS, INPUTS], tl.float32)
                for q in range(0, tl.cdiv(outputs, count), OUTPUTS):
                    o = (q + tl.arange(0, OUTPUTS)) * count + strip
                    d_out = _upstream(upstream, image, at, live, plane, o, outputs)
                    weight_at = (o[:, None] * (2 * HALF + 1) + HALF + k) * inputs + c[None, :]
                    weight = tl.load(
                        taps + weight_at, (o < outputs)[:, None] & (c < inputs)[None, :], 0
                    )
                    d_sample = tl.dot(d_out, weight, d_sample, input_precision="ieee")
                sample = tl.zeros([VOXELS, INPUTS], tl.float32)
                for corner in tl.static_range(2 * FREE):
                    row, inside = _corner(
                        grid, strips, image, live, centre, k, a + corner % 2, b + corner // 2
                    )
                    cell, exists = (
                        row[:, None] * inputs + c[None, :],
                        inside[:, None] & (c < inputs)[None, :],
                    )
                    value = tl.load(table + cell, exists, 0).to(tl.float32)
                    share_a, share_b = _share(part_a, corner % 2), _share(part_b, corner // 2)
                    share, pull = (share_a * share_b)[:, None], tl.sum(value * d_sample, 1)
                    sample += value * share
                    tl.atomic_add(
                        d_table + cell, d_sample * share, exists & (share != 0), sem="relaxed"
                    )
                    d_a += pull * share_b * (corner % 2 * 2 - 1)
                    d_b += pull * share_a * (corner // 2 * 2 - 1)
                for q in range(0, tl.cdiv(outputs, count), OUTPUTS):
                    o = (q + tl.arange(0, OUTPUTS)) * count + strip
                    d_out = _upstream(upstream, image, at, live, plane, o, outputs)
                    weight_at = (o[:, None] * (2 * HALF + 1) + HALF + k) * inputs + c[None, :]
                    d_weight = tl.dot(
                        tl.trans(d_out), sample.to(d_out.dtype), input_precision="ieee"
                    )
                    tl.atomic_add(
                        d_taps + weight_at,
                        d_weight,
                        (o < outputs)[:, None] & (c < inputs)[None, :],
                        sem="relaxed",
                    )
            if distance > 0:
                index = _step_index(side, distance, 0, HALF, FREE)
                d_block_features += _step_backward(
                    d_a, block_features, step, step_bias, d_step, d_step_bias, index, RANK
                )
                if FREE == 2:
                    d_block_features += _step_backward(
                        d_b, block_features, step, step_bias, d_step, d_step_bias, index + 1, RANK
                    )
    tl.atomic_add(d_features + features_at, d_block_features, live[:, None], sem="relaxed")


@triton.jit
def _upstream(upstream, image, at, live, plane, o, outputs):
    cell = (image[:, None] * outputs + o[None, :]) * plane + at[:, None]
    return tl.load(upstream + cell, live[:, None] & (o < outputs)[None, :], 0)
