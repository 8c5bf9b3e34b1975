"""The fused Triton kernel, on volumes `(batch, channels, z, y, x)`.

It is checked in Triton's interpreter and compiled for each architecture, but has not run on a GPU.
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
from torch.nn.grad import conv3d_input, conv3d_weight

from nnunet_curvi.ssl.definition import Weights, feature_kernel, offset_features
from nnunet_curvi.ssl.geometry import Geometry, output_shape
from nnunet_curvi.ssl.gpu import kernels

VOXELS = 64
TILES = (16, 32, 64)  # channels that a program holds at once; `tl.dot` needs 16
# More stages overflow the shared memory of RTX cards, and fewer warps spill registers.
LAUNCH_OPTIONS = {"num_stages": 1, "num_warps": 8}
MOST_COPIES = 64
GRADIENT_FLOATS = 2**20  # in all copies of a layer's weight gradient together


@lru_cache(maxsize=256)
def _integers(values: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)


def _tile(size: int) -> int:
    return next((tile for tile in TILES if tile >= size), TILES[-1])


def _launch(
    kernel: Any,
    first: Tensor,
    x: Tensor,
    features: Tensor,
    weights: Weights,
    geometry: Geometry,
    stride: Sequence[int],
    *gradients: Any,
) -> None:
    outputs, length, inputs = weights.taps.shape
    count, free, _ = geometry.across.shape
    voxels = len(x) * math.prod(features.shape[2:])
    each = triton.cdiv(outputs, count)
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
            features.contiguous(),
            weights.step.float().contiguous(),
            weights.step_bias.float().contiguous(),
            _integers((*x.shape[2:], *stride, *features.shape[2:]), x.device),
            _integers(tuple(strips.ravel().tolist()), x.device),
            voxels,
            inputs,
            outputs,
            *gradients,
            HALF=length // 2,
            FREE=free,
            RANK=features.shape[1],
            VOXELS=VOXELS,
            INPUTS=_tile(inputs),
            OUTPUTS=_tile(each),
            **LAUNCH_OPTIONS,
        )


def ssl_conv(x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    out = x.new_empty(len(x), len(weights.taps), *output_shape(x.shape[2:], list(stride)))
    _launch(
        kernels.forward,
        out,
        x,
        offset_features(x, weights.features, geometry.stencil_size, stride),
        weights,
        geometry,
        stride,
    )
    return out


def ssl_conv_gradients(
    upstream: Tensor, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Weights]:
    features = offset_features(x, weights.features, geometry.stencil_size, stride)
    copies = min(max(GRADIENT_FLOATS // weights.taps.numel(), 1), MOST_COPIES)
    d_table, d_features = (
        x.new_zeros(shape, dtype=torch.float32)
        for shape in (x.movedim(1, -1).shape, features.shape)
    )
    d_taps, d_step, d_step_bias = (
        x.new_zeros(copies, *weight.shape, dtype=torch.float32)
        for weight in (weights.taps, weights.step, weights.step_bias)
    )
    gradients = (d_table, d_taps, d_features, d_step, d_step_bias, copies)
    _launch(
        kernels.backward, upstream.contiguous(), x, features, weights, geometry, stride, *gradients
    )
    kernel = feature_kernel(weights.features, geometry.stencil_size).to(x.dtype)
    padding = [size // 2 for size in geometry.stencil_size]
    d_features = d_features.to(x.dtype)
    d_x = conv3d_input(x.shape, kernel, d_features, list(stride), padding).contiguous()
    d_kernel = conv3d_weight(x, kernel.shape, d_features, list(stride), padding)
    summed = (d_taps.sum(0), d_kernel.flatten(2).mT, d_step.sum(0), d_step_bias.sum(0))
    return d_x.add_(d_table.movedim(-1, 1)), Weights(
        *(d.to(w.dtype) for d, w in zip(summed, weights, strict=True))
    )
