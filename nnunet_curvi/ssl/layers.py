"""SSL convolutions as torch modules."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, get_args

import torch
from torch import Tensor, nn

from nnunet_curvi.ssl import definition
from nnunet_curvi.ssl.backends import Backend, choose_kernel
from nnunet_curvi.ssl.geometry import Directions, sheared_strips, strip_geometry
from nnunet_curvi.ssl.layout import summing_matrix
from nnunet_curvi.ssl.operator import ssl_conv

Combine = Literal["concat", "sum"]
OFFSET_FEATURES = 4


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
        backend: "auto" takes a fused kernel on the CPU and on CUDA, and the definition elsewhere.
            "triton" insists on CUDA's kernel, and "plain" takes no kernel.
        narrow: the layer is small enough to sample all its strips at once. "auto" then takes the
            definition on CUDA too, where `torch.compile` can fuse it with its neighbours.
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
        narrow: bool = False,
    ) -> None:
        super().__init__()
        if length < 3 or length % 2 == 0:
            raise ValueError(f"length must be an odd number of at least 3, not {length}")
        for name, value, kind in (("combine", combine, Combine), ("backend", backend, Backend)):
            if value not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, not {value!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._per_axis(kernel_size)
        self.stride = self._per_axis(stride)
        self.length = length
        self.directions = directions
        self.combine = combine
        self.backend = backend
        self.narrow = narrow
        self.strips = sheared_strips(self.kernel_size, directions)

        geometry = strip_geometry(self.kernel_size, directions)
        strips, free, _ = geometry.across.shape
        self.summed = strips if combine == "sum" else 1
        self.weight = nn.Parameter(torch.empty(out_channels * self.summed, length, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        # The convolution that gives the offset features. Checkpoints know it by this name.
        self.code_weight = nn.Parameter(
            torch.empty(OFFSET_FEATURES, len(geometry.stencil), in_channels)
        )
        self.step_weight = nn.Parameter(torch.empty(strips, length - 1, free, OFFSET_FEATURES))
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

    def offset_weights(self) -> tuple[nn.Parameter, ...]:
        """The parameters that bend the strips."""
        return self.code_weight, self.step_weight, self.step_bias

    def _require_fitting(self, x: Tensor) -> None:
        if x.ndim != self.ndim + 2 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"expected (batch, {self.in_channels}, {self.ndim} spatial axes), got "
                f"{tuple(x.shape)}"
            )

    def forward(self, x: Tensor) -> Tensor:
        self._require_fitting(x)
        if x.dtype != torch.float64 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        weights = definition.Weights(
            self.weight, self.code_weight, self.step_weight, self.step_bias
        )
        kernel = choose_kernel(self, x.device, x.dtype)
        if kernel is None:
            out = definition.ssl_conv(
                x,
                weights,
                self.strips,
                self.kernel_size,
                self.stride,
                strips_at_once=len(self.strips) if self.narrow else 1,
            )
        else:
            out = ssl_conv(
                x, list(weights), list(self.kernel_size), list(self.stride), self.directions, kernel
            )
        if self.summed > 1:
            out = out.unflatten(1, (-1, self.summed)).sum(2, dtype=out.dtype)
        if self.bias is not None:
            out += self.bias.view(-1, *[1] * self.ndim)
        return out

    def tap_positions(self, x: Tensor) -> Tensor:
        """Where each tap samples, from its centre: `(batch, strip, tap, axis, *output shape)`."""
        self._require_fitting(x)
        geometry = strip_geometry(self.kernel_size, self.directions)
        along = self.step_weight.new_tensor(geometry.along[:, -self.ndim :])
        across = self.step_weight.new_tensor(geometry.across[..., -self.ndim :])
        features = definition.offset_features(x, self.code_weight, self.kernel_size, self.stride)
        summing = summing_matrix(across, self.length)
        moves = definition.tap_moves(features, self.step_weight, self.step_bias, summing)
        taps = torch.arange(self.length).to(along) - self.length // 2
        straight = taps[:, None] * along[:, None]
        return (moves + straight[..., None]).unflatten(-1, features.shape[2:])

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
