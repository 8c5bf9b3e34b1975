"""The SSL convolution in plain PyTorch: what every kernel must equal, on any device.

All tensors are volumes, `(batch, channels, z, y, x)`. For an output voxel centred on input
voxel `v`, and a strip with direction `a` and perpendicular directions `b`:

    code    = plain convolution of x at v, with a few output channels
    step_k  = squash(step_weight_k · code + step_bias_k),   squash(t) = t / sqrt(1 + t²)
    shift_k = the sum of the steps from the centre out to tap k;  shift_0 = 0
    out     = Σ_k weight_k · x(v + k·a + shift_k·b)

`x` is zero outside the image, and is interpolated linearly along each `b`.
Output channel `o` belongs to strip `o % strips`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv3d_input, conv3d_weight

from nnunet_curvi.ssl.geometry import Geometry


class Weights(NamedTuple):
    taps: Tensor  # (outputs, length, inputs)
    code: Tensor  # (code channels, stencil taps, inputs)
    step: Tensor  # (strips, length - 1, perpendiculars, code channels)
    step_bias: Tensor  # (strips, length - 1, perpendiculars)


def _code_convolution(
    x: Tensor, weight: Tensor, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, list[int], list[int]]:
    radius = geometry.stencil.max(axis=0).tolist()
    kernel = weight.transpose(1, 2).unflatten(2, [2 * r + 1 for r in radius])
    return kernel.to(x.dtype), list(stride), radius


def shape_code(x: Tensor, weight: Tensor, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    kernel, steps, padding = _code_convolution(x, weight, geometry, stride)
    return torch.conv3d(x, kernel, None, steps, padding)


def shape_code_gradients(
    d_code: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Tensor]:
    kernel, *layout = _code_convolution(x, weight, geometry, stride)
    d_code = d_code.to(x.dtype)
    d_kernel = conv3d_weight(x, kernel.shape, d_code, *layout)
    d_x = conv3d_input(x.shape, kernel, d_code, *layout)
    return d_x.contiguous(), d_kernel.flatten(2).transpose(1, 2).to(weight.dtype)


def _precise(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _drive(code: Tensor, step: Tensor, step_bias: Tensor) -> Tensor:
    return (
        torch.einsum("tfr,nrzyx->ntfzyx", _precise(step), _precise(code))
        + step_bias[..., None, None, None]
    )


def strip_shifts(code: Tensor, step: Tensor, step_bias: Tensor) -> Tensor:
    """One strip's shifts, `(batch, length, perpendiculars, z, y, x)`, never in half precision."""
    drive = _drive(code, step, step_bias)
    before, after = (drive * torch.rsqrt(1 + drive * drive)).chunk(2, dim=1)
    centre = torch.zeros_like(before[:, :1])
    return torch.cat([before.flip(1).cumsum(1).flip(1), centre, after.cumsum(1)], dim=1)


def _corners(
    shift: Tensor,
    k: int,
    strip: int,
    geometry: Geometry,
    shape: Sequence[int],
    stride: Sequence[int],
) -> Iterator[tuple[Tensor, Tensor, list[Tensor], tuple[int, ...]]]:
    """The voxels around tap `k` of a strip, each `(batch, 1, output voxels)`.

    Yields the flat index, whether it is inside the image, the interpolation's factor for each
    perpendicular direction, and whether it is the upper neighbour in that direction.
    """
    along, across = geometry.along[strip].tolist(), geometry.across[strip].tolist()
    axes = (torch.arange(0, n, s, device=shift.device) for n, s in zip(shape, stride, strict=True))
    centres = [at.flatten() for at in torch.meshgrid(*axes, indexing="ij")]
    below = shift.detach().floor()
    fractions, wholes = (
        (part.flatten(2).split(1, dim=1)) for part in (shift - below, below.long())
    )
    for corner in itertools.product((0, 1), repeat=len(across)):
        index = torch.zeros_like(wholes[0])
        inside = torch.ones_like(index, dtype=torch.bool)
        for axis, size in enumerate(shape):
            at = centres[axis] + k * along[axis]
            for whole, upper, direction in zip(wholes, corner, across, strict=True):
                if direction[axis]:
                    at = at + (whole + upper) * direction[axis]
            inside, index = inside & (at >= 0) & (at < size), index * size + at.clamp(0, size - 1)
        yield (
            index,
            inside,
            [f if upper else 1 - f for f, upper in zip(fractions, corner, strict=True)],
            corner,
        )


def ssl_conv(x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    outputs, length, _ = weights.taps.shape
    strips, flat = len(geometry.along), x.flatten(2)
    code = shape_code(x, weights.code, geometry, stride)
    out = x.new_zeros(len(x), outputs, *code.shape[2:])
    for strip in range(min(strips, outputs)):
        shifts = strip_shifts(code, weights.step[strip], weights.step_bias[strip])
        for tap, weight in enumerate(weights.taps[strip::strips].to(x.dtype).unbind(1)):
            # Mixing channels commutes with sampling, and leaves fewer channels to sample.
            mixed = torch.bmm(weight.expand(len(x), -1, -1), flat)
            for index, inside, factors, _ in _corners(
                shifts[:, tap], tap - length // 2, strip, geometry, x.shape[2:], stride
            ):
                share = math.prod(factors, start=inside).to(x.dtype)
                out.flatten(2)[:, strip::strips] += (
                    mixed.gather(2, index.expand(-1, len(weight), -1)) * share
                )
    return out


def ssl_conv_gradients(
    upstream: Tensor, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Weights]:
    """The gradients of `ssl_conv`, one tap at a time.

    Autograd of the whole would keep dozens of sampled copies of the input alive at once.
    """
    outputs, length, _ = weights.taps.shape
    strips, half, flat = len(geometry.along), length // 2, x.flatten(2)
    code = _precise(shape_code(x, weights.code, geometry, stride))
    d_flat, d_code, d = (
        flat.new_zeros(flat.shape),
        torch.zeros_like(code),
        Weights(*map(torch.zeros_like, weights)),
    )
    for strip in range(min(strips, outputs)):
        step, step_bias, d_out = (
            weights.step[strip],
            weights.step_bias[strip],
            upstream[:, strip::strips].flatten(2),
        )
        shifts = strip_shifts(code, step, step_bias)
        for tap, weight in enumerate(weights.taps[strip::strips].to(x.dtype).unbind(1)):
            mixed = torch.bmm(weight.expand(len(x), -1, -1), flat)
            d_mixed, d_shift = torch.zeros_like(mixed), torch.zeros_like(shifts[:, tap]).flatten(2)
            for index, inside, factors, corner in _corners(
                shifts[:, tap], tap - half, strip, geometry, x.shape[2:], stride
            ):
                index = index.expand_as(d_out)
                d_mixed.scatter_add_(2, index, d_out * math.prod(factors, start=inside).to(x.dtype))
                d_share = (mixed.gather(2, index) * d_out).sum(1, True, dtype=code.dtype) * inside
                for f, upper in enumerate(corner):
                    d_shift[:, f : f + 1] += math.prod(
                        factors[:f] + factors[f + 1 :], start=d_share * (2 * upper - 1)
                    )
            d.taps[strip::strips, tap] = torch.bmm(d_mixed, flat.mT).sum(0, dtype=code.dtype)
            d_flat.baddbmm_(weight.T.expand(len(x), -1, -1), d_mixed)
            shifts[:, tap] = d_shift.view_as(
                shifts[:, tap]
            )  # no longer needed, so it holds its gradient
        # A step moves its own tap and all those beyond it.
        d_drive = torch.cat(
            [shifts[:, :half].cumsum(1), shifts[:, half + 1 :].flip(1).cumsum(1).flip(1)], dim=1
        )
        del shifts
        d_drive *= _drive(code, step, step_bias).square_().add_(1).pow_(-1.5)
        d.step[strip], d.step_bias[strip] = (
            torch.einsum("ntfzyx,nrzyx->tfr", d_drive, code),
            d_drive.sum((0, 3, 4, 5)),
        )
        d_code += torch.einsum("ntfzyx,tfr->nrzyx", d_drive, _precise(step))
    d_x, d_code_weight = shape_code_gradients(d_code, x, weights.code, geometry, stride)
    return d_x.add_(d_flat.view(x.shape)), d._replace(code=d_code_weight)
