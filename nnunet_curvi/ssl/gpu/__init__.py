"""The fused Triton kernel, with the interface of `nnunet_curvi.ssl.definition`.

It is checked in Triton's interpreter and compiled for sm_80 and sm_90, but has not run on a GPU.
"""

import contextlib
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from nnunet_curvi.ssl.definition import Weights, shape_code, shape_code_gradients
from nnunet_curvi.ssl.geometry import Geometry, output_shape
from nnunet_curvi.ssl.gpu import kernels

VOXELS = 64
GRADIENT_FLOATS = 2**20  # in all copies of a layer's weight gradient together


@lru_cache(maxsize=256)
def _integers(values: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)


def _tile(size: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), 64)  # tl.dot needs 16


def _launch(
    kernel: Any,
    first: Tensor,
    x: Tensor,
    code: Tensor,
    weights: Weights,
    geometry: Geometry,
    stride: Sequence[int],
    *gradients: Any,
) -> None:
    (outputs, length, inputs), (count, free, _) = weights.taps.shape, geometry.across.shape
    voxels, each = len(x) * math.prod(code.shape[2:]), triton.cdiv(outputs, count)
    strips = np.stack([geometry.along, geometry.across[:, 0], geometry.across[:, -1]], axis=1)
    programs = (
        triton.cdiv(voxels, VOXELS),
        count,
        1 if gradients else triton.cdiv(each, _tile(each)),
    )
    with torch.cuda.device(x.device) if x.is_cuda else contextlib.nullcontext():
        kernel[programs](
            first,
            x.movedim(1, -1).contiguous(),
            weights.taps.to(x.dtype).contiguous(),
            code.contiguous(),
            weights.step.float().contiguous(),
            weights.step_bias.float().contiguous(),
            _integers((*x.shape[2:], *stride, *code.shape[2:]), x.device),
            _integers(tuple(strips.ravel().tolist()), x.device),
            voxels,
            inputs,
            outputs,
            *gradients,
            HALF=length // 2,
            FREE=free,
            RANK=code.shape[1],
            VOXELS=VOXELS,
            INPUTS=_tile(inputs),
            OUTPUTS=_tile(each),
        )


def ssl_conv(x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    out = x.new_empty(len(x), len(weights.taps), *output_shape(x.shape[2:], list(stride)))
    _launch(
        kernels.forward,
        out,
        x,
        shape_code(x, weights.code, geometry, stride),
        weights,
        geometry,
        stride,
    )
    return out


def ssl_conv_gradients(
    upstream: Tensor, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Weights]:
    code = shape_code(x, weights.code, geometry, stride)
    copies = min(max(GRADIENT_FLOATS // weights.taps.numel(), 1), 64)
    d_table, d_code = (
        x.new_zeros(shape, dtype=torch.float32) for shape in (x.movedim(1, -1).shape, code.shape)
    )
    d_taps, d_step, d_step_bias = (
        x.new_zeros(copies, *weight.shape, dtype=torch.float32)
        for weight in (weights.taps, weights.step, weights.step_bias)
    )
    gradients = (d_table, d_taps, d_code, d_step, d_step_bias, copies)
    _launch(kernels.backward, upstream.contiguous(), x, code, weights, geometry, stride, *gradients)
    d_x, d_code_weight = shape_code_gradients(d_code, x, weights.code, geometry, stride)
    summed = (d_taps.sum(0), d_code_weight, d_step.sum(0), d_step_bias.sum(0))
    return d_x.add_(d_table.movedim(-1, 1)), Weights(
        *(d.to(w.dtype) for d, w in zip(summed, weights, strict=True))
    )
