"""Which implementation runs a layer: a fused kernel, or the definition."""

import os
import warnings
from functools import cache
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from nnunet_curvi.ssl import definition
from nnunet_curvi.ssl.geometry import sheared_strips
from nnunet_curvi.ssl.operator import ssl_conv

if TYPE_CHECKING:
    from nnunet_curvi.ssl.layers import SSLConv

Backend = Literal["auto", "plain", "triton"]
CHECKED_SHAPE = (4, 8, 12)
TOLERANCE = 0.05  # of each result's norm: above bfloat16's rounding, and far below a fault


@torch.compiler.assume_constant_result
def choose_kernel(layer: "SSLConv", device: torch.device, dtype: torch.dtype) -> str | None:
    """The kernel's subpackage, or None for the definition. The meta device counts as CUDA."""
    if layer.backend == "plain" or dtype == torch.float64:
        return None
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if device.type == "cpu" and not interpreted:
        return "cpu"
    if device.type not in ("cuda", "meta", "cpu") or (layer.narrow and layer.backend == "auto"):
        return None
    if device.type == "meta" or layer.backend == "triton":
        return "gpu"
    shapes = tuple(
        tuple(weight.shape)
        for weight in (layer.weight, layer.code_weight, layer.step_weight, layer.step_bias)
    )
    works = _triton_works(shapes, layer.kernel_size, layer.stride, layer.directions, device, dtype)
    return "gpu" if works else None


@cache
def _triton_works(
    shapes: tuple[tuple[int, ...], ...],
    kernel_size: tuple[int, ...],
    stride: tuple[int, ...],
    directions: str,
    device: torch.device,
    dtype: torch.dtype,
) -> bool:
    """Whether the kernels that a layer of this size compiles equal the definition on the device."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(device)

    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            x = noise(1, shapes[0][-1], *CHECKED_SHAPE[-len(stride) :]).to(dtype).requires_grad_()
            weights = definition.Weights(
                *(
                    (noise(*shape) / (shape[1] * shape[-1]) ** 0.5).requires_grad_()
                    for shape in shapes
                )
            )
            strips = sheared_strips(kernel_size, directions)
            expected = definition.ssl_conv(
                x, weights, strips, kernel_size, stride, strips_at_once=len(strips)
            )
            found = ssl_conv(x, list(weights), list(kernel_size), list(stride), directions, "gpu")
            upstream = noise(*expected.shape).to(dtype)
            results = (
                (out, *torch.autograd.grad(out, [x, *weights], upstream))
                for out in (found, expected)
            )
            if all(
                (ours - plain).float().norm() <= TOLERANCE * plain.float().norm()
                for ours, plain in zip(*results, strict=True)
            ):
                return True
            cause = "its results differ from the definition's"
    except Exception as error:  # no Triton, no C compiler, or a GPU that it cannot compile for
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"The Triton kernel for SSL convolutions does not work on {device} ({cause}). "
        "Standard PyTorch operators take its place, which is slower.",
        stacklevel=1,
    )
    return False
