"""The fused kernels as one torch operator, which keeps only its inputs for the backward pass.

`kernel` names the subpackage that does the work, "cpu" or "gpu". Both take volumes, so a 2D image
goes to them as a volume of one slice.
"""

import importlib
from typing import Any

import torch
from torch import Tensor

from nnunet_curvi.ssl.definition import Weights
from nnunet_curvi.ssl.geometry import output_shape, strip_geometry


def _run(
    function: str,
    tensors: list[Tensor],
    weights: list[Tensor],
    kernel_size: list[int],
    stride: list[int],
    directions: str,
    kernel: str,
) -> Any:
    volumes = [tensor.unsqueeze(2) if len(stride) == 2 else tensor for tensor in tensors]
    geometry = strip_geometry(tuple(kernel_size), directions)
    work = getattr(importlib.import_module(f"nnunet_curvi.ssl.{kernel}"), function)
    with torch.autocast(volumes[0].device.type, enabled=False):
        return work(*volumes, Weights(*weights), geometry, [1, *stride][-3:])


@torch.library.custom_op("nnunet_curvi::ssl_conv", mutates_args=())
def ssl_conv(
    x: Tensor,
    weights: list[Tensor],
    kernel_size: list[int],
    stride: list[int],
    directions: str,
    kernel: str,
) -> Tensor:
    out = _run("ssl_conv", [x], weights, kernel_size, stride, directions, kernel)
    # Detached, since autograd forbids changing an operator's output in place if it is a view.
    return out.squeeze(2).detach() if len(stride) == 2 else out


@torch.library.custom_op("nnunet_curvi::ssl_conv_gradients", mutates_args=())
def _gradients(
    upstream: Tensor,
    x: Tensor,
    weights: list[Tensor],
    kernel_size: list[int],
    stride: list[int],
    directions: str,
    kernel: str,
) -> list[Tensor]:
    d_x, d_weights = _run(
        "ssl_conv_gradients", [upstream, x], weights, kernel_size, stride, directions, kernel
    )
    return [gradient.contiguous() for gradient in (d_x.view(x.shape), *d_weights)]


@ssl_conv.register_fake
def _(
    x: Tensor, weights: list[Tensor], kernel_size: list[int], stride: list[int], *_: str
) -> Tensor:
    return x.new_empty(x.shape[0], weights[0].shape[0], *output_shape(x.shape[2:], stride))


@_gradients.register_fake
def _(upstream: Tensor, x: Tensor, weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, *weights)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, *ctx.settings = inputs
    ctx.save_for_backward(x, *weights)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    x, *weights = ctx.saved_tensors
    d_x, *d_weights = _gradients(upstream, x, weights, *ctx.settings)
    return d_x, d_weights, None, None, None, None


ssl_conv.register_autograd(_backward, setup_context=_remember)
