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
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnunet_curvi.ssl.geometry import Geometry, output_shape


class Weights(NamedTuple):
    taps: Tensor  # (outputs, length, inputs)
    code: Tensor  # (code channels, stencil taps, inputs)
    step: Tensor  # (strips, length - 1, perpendiculars, code channels)
    step_bias: Tensor  # (strips, length - 1, perpendiculars)


def shape_code(x: Tensor, weight: Tensor, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    radius = geometry.stencil.max(axis=0).tolist()
    kernel = weight.transpose(1, 2).unflatten(2, [2 * r + 1 for r in radius])
    return torch.conv3d(x, kernel.to(x.dtype), None, tuple(stride), radius)


def strip_shifts(code: Tensor, step: Tensor, step_bias: Tensor) -> Tensor:
    """One strip's shifts, `(batch, length, perpendiculars, z, y, x)`, never in half precision."""
    code = code.to(torch.promote_types(code.dtype, torch.float32))
    drive = torch.einsum("tfr,nrzyx->ntfzyx", step.to(code.dtype), code)
    drive = drive + step_bias[..., None, None, None]
    before, after = (drive * torch.rsqrt(1 + drive * drive)).chunk(2, dim=1)
    centre = torch.zeros_like(before[:, :1])
    return torch.cat([before.flip(1).cumsum(1).flip(1), centre, after.cumsum(1)], dim=1)


def tap_response(
    x: Tensor,
    weight: Tensor,
    shift: Tensor,
    rest: list[int],
    across: list[list[int]],
    stride: Sequence[int],
) -> Tensor:
    """What one tap, at `rest` from the centre and then shifted, adds to its strip's channels."""
    shape = x.shape[2:]
    # Mixing channels commutes with sampling, and leaves fewer channels to sample.
    mixed = (weight.to(x.dtype) @ x.flatten(2)).contiguous()
    grid = torch.meshgrid(
        *(torch.arange(0, n, s, device=x.device) for n, s in zip(shape, stride, strict=True)),
        indexing="ij",
    )
    below = shift.detach().floor()
    fraction, whole = shift - below, below.long()
    total = torch.zeros((), dtype=x.dtype, device=x.device)
    for corner in itertools.product((0, 1), repeat=len(across)):
        share, index = torch.ones_like(shift[:, 0]), torch.zeros_like(whole[:, 0])
        for axis, size in enumerate(shape):
            at = grid[axis] + rest[axis]
            for f, upper in enumerate(corner):
                if across[f][axis]:
                    at = at + (whole[:, f] + upper) * across[f][axis]
            share = share.where((at >= 0) & (at < size), 0)
            index = index * size + at.clamp(0, size - 1)
        for f, upper in enumerate(corner):
            share = share * (fraction[:, f] if upper else 1 - fraction[:, f])
        sampled = mixed.gather(2, index.flatten(1)[:, None].expand(-1, len(weight), -1))
        total = total + sampled * share.flatten(1)[:, None].to(x.dtype)
    return total.unflatten(2, shift.shape[2:])


def tap_layout(
    geometry: Geometry, strip: int, tap: int, length: int
) -> tuple[list[int], list[list[int]]]:
    return ((tap - length // 2) * geometry.along[strip]).tolist(), geometry.across[strip].tolist()


def ssl_conv(x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    outputs, length, _ = weights.taps.shape
    strips = len(geometry.along)
    code = shape_code(x, weights.code, geometry, stride)
    out = x.new_zeros(len(x), outputs, *output_shape(x.shape[2:], list(stride)))
    for strip in range(min(strips, outputs)):
        shifts = strip_shifts(code, weights.step[strip], weights.step_bias[strip])
        for tap in range(length):
            weight, layout = (
                weights.taps[strip::strips, tap],
                tap_layout(geometry, strip, tap, length),
            )
            out[:, strip::strips] += tap_response(x, weight, shifts[:, tap], *layout, stride)
    return out


def ssl_conv_gradients(
    upstream: Tensor, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Weights]:
    """The gradients of `ssl_conv`, by the chain rule one tap at a time.

    Differentiating the whole would keep dozens of sampled copies of the input alive at once.
    """
    outputs, length, _ = weights.taps.shape
    strips = len(geometry.along)
    code, code_back = torch.func.vjp(
        lambda *a: shape_code(a[0], a[1], geometry, stride), x, weights.code
    )[:2]
    d_x, d_code = torch.zeros_like(x), torch.zeros_like(code)
    d = Weights(*map(torch.zeros_like, weights))
    for strip in range(min(strips, outputs)):
        shifts, shifts_back = torch.func.vjp(
            strip_shifts, code, weights.step[strip], weights.step_bias[strip]
        )[:2]
        d_shifts = torch.empty_like(shifts)
        for tap in range(length):

            def respond(
                x: Tensor, weight: Tensor, shift: Tensor, at: tuple[int, int] = (strip, tap)
            ) -> Tensor:
                return tap_response(x, weight, shift, *tap_layout(geometry, *at, length), stride)

            back = torch.func.vjp(respond, x, weights.taps[strip::strips, tap], shifts[:, tap])[1]
            part, d.taps[strip::strips, tap], d_shifts[:, tap] = back(upstream[:, strip::strips])
            d_x += part
        part, d.step[strip], d.step_bias[strip] = shifts_back(d_shifts)
        d_code += part
    part, d_code_weight = code_back(d_code)
    return d_x.add_(part), d._replace(code=d_code_weight)
