"""The SSL convolution in standard PyTorch operators: what every kernel must equal.

For an output voxel centred on input voxel `v`, and a strip with direction `a` and perpendicular
directions `b`:

    features = plain convolution of x at v, with a few output channels
    step_k   = squash(step_weight_k · features + step_bias_k),   squash(t) = t / sqrt(1 + t²)
    shift_k  = the sum of the steps from the centre out to tap k;  shift_0 = 0
    out      = Σ_k weight_k · x(v + k·a + shift_k·b)

`x` is zero outside the image, and is interpolated linearly along each `b`.
Output channel `o` belongs to strip `o % strips`.

One `grid_sample` serves all taps of all strips, on the sheared copies of `x` that
`nnunet_curvi.ssl.layout` describes.
"""

import contextlib
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nnunet_curvi.ssl.geometry import Strip
from nnunet_curvi.ssl.layout import cached_layout, make_layout


class Weights(NamedTuple):
    taps: Tensor  # (outputs, length, inputs)
    features: Tensor  # (offset features, stencil taps, inputs)
    step: Tensor  # (strips, length - 1, perpendiculars, offset features)
    step_bias: Tensor  # (strips, length - 1, perpendiculars)


def ssl_conv(
    x: Tensor,
    weights: Weights,
    strips: Sequence[Strip],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    *,
    strips_at_once: int,
) -> Tensor:
    """Only `x` and the offset features are kept for the backward pass, which samples again.

    Fewer `strips_at_once` need less working memory, and more operators.
    """
    outputs = len(weights.taps)
    taps = functional.pad(weights.taps, (0, 0, 0, 0, 0, -outputs % len(strips)))
    taps = taps.to(x.dtype).unflatten(0, (-1, len(strips))).permute(1, 2, 0, 3)
    features = offset_features(x, weights.features, kernel_size, stride)
    parts = []
    for first in range(0, len(strips), strips_at_once):
        some = slice(first, first + strips_at_once)
        arguments = (x, features, taps[some], weights.step[some], weights.step_bias[some])
        parts.append(
            checkpoint(
                _convolve,
                *arguments,
                strips[some],
                stride,
                use_reentrant=False,
                preserve_rng_state=False,
            )
            if torch.is_grad_enabled()
            else _convolve(*arguments, strips[some], stride)
        )
    out = torch.cat([part.transpose(1, 2) for part in parts], dim=2).flatten(1, 2)
    return out[:, :outputs].unflatten(2, features.shape[2:])


def feature_kernel(weight: Tensor, kernel_size: Sequence[int]) -> Tensor:
    return weight.transpose(1, 2).unflatten(2, kernel_size)


def offset_features(
    x: Tensor, weight: Tensor, kernel_size: Sequence[int], stride: Sequence[int]
) -> Tensor:
    convolve = torch.conv2d if len(kernel_size) == 2 else torch.conv3d
    kernel = feature_kernel(weight, kernel_size).to(x.dtype)
    return convolve(x, kernel, None, stride, [size // 2 for size in kernel_size])


def tap_moves(features: Tensor, step: Tensor, step_bias: Tensor, summing: Tensor) -> Tensor:
    """Each tap's move from its place on the straight strip: `(batch, strip, tap, axis, voxel)`.

    `summing` is from `summing_matrix`, and sets the precision.
    """
    weight = step.flatten(0, 2).to(summing).expand(features.shape[0], -1, -1)
    bias = step_bias.reshape(-1, 1).to(summing)
    preactivation = torch.baddbmm(bias, weight, features.flatten(2).to(summing))
    steps = preactivation * torch.rsqrt(1 + preactivation.square())
    moves = summing @ steps.unflatten(1, (len(step), -1))
    return moves.unflatten(2, (step.shape[1] + 1, -1))


def _convolve(
    x: Tensor,
    features: Tensor,
    taps: Tensor,
    step: Tensor,
    step_bias: Tensor,
    strips: Sequence[Strip],
    stride: Sequence[int],
) -> Tensor:
    """`taps` is `(strip, tap, output, input)`, and the result `(batch, strip, output, voxel)`."""
    count, length, outputs, _ = taps.shape
    # Half precision cannot tell neighbouring voxels apart on a long axis.
    precision = torch.promote_types(x.dtype, torch.float32)
    # Layers that take a strip at a time are too large to keep a layout for; compilers fuse it.
    keep = count > 1 and type(x) is Tensor and not torch.compiler.is_compiling()
    shape = tuple(map(operator.index, x.shape[2:]))  # inductor fails on symbolic ones
    layout = (cached_layout if keep else make_layout)(
        tuple(strips), length, shape, tuple(stride), x.device, precision
    )
    with _without_autocast(x):
        rows = functional.pad(x.movedim(1, -1), (0, 0, *layout.padding)).flatten(1, -2)
        sheared = rows.index_select(1, layout.sources).unflatten(1, (count, -1))
        # Mixing channels commutes with sampling, and leaves fewer channels to sample.
        mixed = taps.flatten(1, 2) @ sheared.mT
        grid = layout.straight_taps + tap_moves(features, step, step_bias, layout.summing)
        samples = functional.grid_sample(
            mixed.to(precision).view(-1, outputs, *layout.shape),
            grid.flatten(0, 2).unflatten(2, features.shape[2:]).movedim(1, -1),
            align_corners=False,
        )
        return samples.view(-1, count, length, outputs, grid.shape[-1]).sum(2).to(x.dtype)


def _without_autocast(x: Tensor) -> contextlib.AbstractContextManager:
    return contextlib.nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
