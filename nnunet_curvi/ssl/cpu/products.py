"""Small matrix products on tiles that stay in cache. BLAS is slow at 4 to 8 output channels."""

from typing import Any

import numpy as np

from nnunet_curvi.ssl.cpu.simd import LANES, WIDE, item, load, store, totals, zeros
from pnp_postprocess.core.compiled import kernel

# Inner loops allocate nothing, so they can go without reference counts.
inner = kernel(fastmath=True, _nrt=False)
inlined = kernel(fastmath=True, _nrt=False, forceinline=True)


@inlined
def _add_scaled(sums: Any, vectors: Any, factor: Any) -> Any:
    a, b, c, d = sums
    return (
        a + vectors[0] * factor,
        b + vectors[1] * factor,
        c + vectors[2] * factor,
        d + vectors[3] * factor,
    )


@inner
def dot_rows(
    out: np.ndarray,
    column: int,
    weight: np.ndarray,
    first: int,
    stride: int,
    count: int,
    samples: np.ndarray,
    size: int,
) -> None:
    """`out[q, column + p] += weight[first + q·stride:][:size] · samples[p, :size]`.

    `samples` and `out` have room for their rows rounded up to a multiple of four.
    """
    width = samples.shape[1]
    for q in range(0, count, 4):
        w0 = first + q * stride
        w1 = first + min(q + 1, count - 1) * stride
        w2 = first + min(q + 2, count - 1) * stride
        w3 = first + min(q + 3, count - 1) * stride
        for p in range(0, len(samples), 4):
            zero = zeros(LANES)
            s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
            for k in range(0, size, LANES):
                voxels = (
                    load(samples, p * width + k, LANES),
                    load(samples, (p + 1) * width + k, LANES),
                    load(samples, (p + 2) * width + k, LANES),
                    load(samples, (p + 3) * width + k, LANES),
                )
                s0 = _add_scaled(s0, voxels, load(weight, w0 + k, LANES))
                s1 = _add_scaled(s1, voxels, load(weight, w1 + k, LANES))
                s2 = _add_scaled(s2, voxels, load(weight, w2 + k, LANES))
                s3 = _add_scaled(s3, voxels, load(weight, w3 + k, LANES))
            at, row = q * out.shape[1] + column + p, out.shape[1]
            store(out, at, load(out, at, 4) + totals(s0))
            store(out, at + row, load(out, at + row, 4) + totals(s1))
            store(out, at + 2 * row, load(out, at + 2 * row, 4) + totals(s2))
            store(out, at + 3 * row, load(out, at + 3 * row, 4) + totals(s3))


def _combiner(lanes: int) -> Any:
    @inlined
    def put(array: np.ndarray, index: int, vector: Any, keep: bool) -> None:
        store(array, index, vector + load(array, index, lanes) if keep else vector)

    @inlined
    def combine(
        out: Any, rows: Any, factors: Any, count: int, depth: int, keep: bool, column: int
    ) -> None:
        target, target_first, target_stride = out
        source, source_first, source_stride = rows
        values, out_step, depth_step = factors
        for i in range(0, count, 4):
            s0 = s1 = s2 = s3 = zeros(lanes)
            for k in range(depth):
                row = load(source, source_first + k * source_stride + column, lanes)
                at = i * out_step + k * depth_step
                s0 = s0 + row * item(values, at)
                s1 = s1 + row * item(values, at + out_step)
                s2 = s2 + row * item(values, at + 2 * out_step)
                s3 = s3 + row * item(values, at + 3 * out_step)
            at = target_first + i * target_stride + column
            put(target, at, s0, keep)
            if i + 1 < count:
                put(target, at + target_stride, s1, keep)
            if i + 2 < count:
                put(target, at + 2 * target_stride, s2, keep)
            if i + 3 < count:
                put(target, at + 3 * target_stride, s3, keep)

    return combine


_combine_wide, _combine_narrow = _combiner(WIDE), _combiner(LANES)


@inner
def combine_rows(
    out: Any, rows: Any, factors: Any, count: int, depth: int, size: int, keep: bool
) -> None:
    """`out[i, :size] = Σ_k factors[i, k] · rows[k, :size]`, added to `out` if `keep`.

    `out` and `rows` are `(array, first index, row stride)`. `factors` is `(flat array, stride
    of i, stride of k)`, with room for `count` rounded up to a multiple of four.
    """
    wide = size - size % WIDE
    for column in range(0, wide, WIDE):
        _combine_wide(out, rows, factors, count, depth, keep, column)
    for column in range(wide, size, LANES):
        _combine_narrow(out, rows, factors, count, depth, keep, column)
