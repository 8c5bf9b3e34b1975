"""SSL convolutions as torch modules."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, get_args

import torch
from torch import Tensor, nn

from nnunet_curvi.ssl import definition
from nnunet_curvi.ssl.geometry import Directions, strip_geometry
from nnunet_curvi.ssl.operator import Backend, ssl_conv

Combine = Literal["concat", "sum"]
CODE_CHANNELS = 4


class SSLConv(nn.Module):
    """A shape self-learning convolution: strips whose taps bend to follow what they see.

    It takes the place of a padded convolution of `kernel_size`, with the same output shape.
    `nnunet_curvi.ssl.definition` has the formula.

    Args:
        kernel_size: 3, or a 1 on one axis of a volume to keep the strips in a plane.
        length: taps per strip, an odd number.
        directions: "xy" for strips along the axes, "zw" for diagonal ones, or "xyzw".
        combine: "concat" deals the output channels out to the strips. "sum", the paper's form,
            gives each strip all of them, at that many times the cost.
        backend: "auto" takes the fused kernel on the CPU and the plain definition elsewhere.
            "triton" takes the Triton kernel on CUDA. "plain" takes no kernel.
    """

    ndim: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 3,
        stride: int | Sequence[int] = 1,
        *,
        bias: bool = True,
        length: int = 9,
        directions: Directions = "xyzw",
        combine: Combine = "concat",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if length < 3 or length % 2 == 0:
            raise ValueError(f"length must be an odd number of at least 3, not {length}")
        for name, value, kind in (("combine", combine, Combine), ("backend", backend, Backend)):
            if value not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, not {value!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = self._per_axis(kernel_size), self._per_axis(stride)
        self.length, self.directions, self.combine, self.backend = (
            length,
            directions,
            combine,
            backend,
        )

        geometry = strip_geometry(self.kernel_size, directions)
        strips, free, _ = geometry.across.shape
        self.summed = strips if combine == "sum" else 1
        self.weight = nn.Parameter(torch.empty(out_channels * self.summed, length, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.code_weight = nn.Parameter(
            torch.empty(CODE_CHANNELS, len(geometry.stencil), in_channels)
        )
        self.step_weight = nn.Parameter(torch.empty(strips, length - 1, free, CODE_CHANNELS))
        self.step_bias = nn.Parameter(torch.empty(strips, length - 1, free))
        self.reset_parameters()

    def _per_axis(self, value: int | Sequence[int]) -> tuple[int, ...]:
        values = (value,) * self.ndim if isinstance(value, int) else tuple(value)
        if len(values) != self.ndim or min(values) < 1:
            raise ValueError(f"expected a positive number or {self.ndim} of them, not {value}")
        return values

    def reset_parameters(self) -> None:
        """He initialization, with straight strips."""
        nn.init.normal_(
            self.weight, std=math.sqrt(2 / (self.length * self.in_channels * self.summed))
        )
        nn.init.kaiming_normal_(self.code_weight)
        for parameter in (self.bias, self.step_weight, self.step_bias):
            if parameter is not None:
                nn.init.zeros_(parameter)

    def _as_volumes(self, x: Tensor) -> tuple[Tensor, list[int]]:
        if x.ndim != self.ndim + 2 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"expected (batch, {self.in_channels}, {self.ndim} spatial axes), got "
                f"{tuple(x.shape)}"
            )
        return x.unsqueeze(2) if self.ndim == 2 else x, [1, *self.stride][-3:]

    def forward(self, x: Tensor) -> Tensor:
        x, stride = self._as_volumes(x)
        if x.dtype != torch.float64 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        weights = [self.weight, self.code_weight, self.step_weight, self.step_bias]
        out = ssl_conv(x, weights, list(self.kernel_size), stride, self.directions, self.backend)
        if self.summed > 1:
            out = out.unflatten(1, (-1, self.summed)).sum(2, dtype=out.dtype)
        if self.bias is not None:
            out += self.bias.view(-1, 1, 1, 1)
        return out.squeeze(2) if self.ndim == 2 else out

    def tap_positions(self, x: Tensor) -> Tensor:
        """Where each tap samples, from its centre: `(batch, strip, tap, axis, *output shape)`."""
        x, stride = self._as_volumes(x)
        geometry = strip_geometry(self.kernel_size, self.directions)
        code = definition.shape_code(x, self.code_weight, geometry, stride)
        steps = zip(self.step_weight, self.step_bias, strict=True)
        shifts = torch.stack([definition.strip_shifts(code, *step) for step in steps], dim=1)
        taps = torch.arange(self.length).to(shifts) - self.length // 2
        rest = torch.einsum("t,sa->sta", taps, shifts.new_tensor(geometry.along))
        moved = torch.einsum("nstfzyx,sfa->nstazyx", shifts, shifts.new_tensor(geometry.across))
        positions = moved + rest[..., None, None, None]
        return positions[:, :, :, 1:, 0] if self.ndim == 2 else positions

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, "
            f"length={self.length}, directions={self.directions!r}, combine={self.combine!r}"
        )


class SSLConv2d(SSLConv):
    """Four strips in place of a padded 3x3 convolution. `SSLConv` lists the arguments.

    >>> SSLConv2d(3, 8, stride=2)(torch.zeros(1, 3, 16, 16)).shape
    torch.Size([1, 8, 8, 8])
    """

    ndim = 2


class SSLConv3d(SSLConv):
    """Nine strips in place of a padded 3x3x3 convolution, or four for a 1x3x3 one."""

    ndim = 3
