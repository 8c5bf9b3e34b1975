"""The SSL convolution as one torch operator, which keeps only its inputs for the backward pass.

`torch.compile` sees a single node per layer, whichever implementation runs behind it.
"""

import importlib
import os
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from nnunet_curvi.ssl.definition import Weights
from nnunet_curvi.ssl.geometry import output_shape, strip_geometry

Backend = Literal["auto", "plain", "triton"]


def implementation(backend: str, x: Tensor) -> ModuleType:
    fused = backend != "plain" and x.dtype != torch.float64
    name = "cpu" if fused and x.device.type == "cpu" else "definition"
    # Without a GPU, a model that was trained with Triton still predicts, by the CPU's kernel.
    if fused and backend == "triton" and (x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
        name = "gpu"
    return importlib.import_module(f"nnunet_curvi.ssl.{name}")


@torch.library.custom_op("nnunet_curvi::ssl_conv", mutates_args=())
def ssl_conv(
    x: Tensor,
    weights: list[Tensor],
    kernel_size: list[int],
    stride: list[int],
    directions: str,
    backend: str,
) -> Tensor:
    geometry = strip_geometry(tuple(kernel_size), directions)
    with torch.autocast(x.device.type, enabled=False):
        return implementation(backend, x).ssl_conv(x, Weights(*weights), geometry, stride)


@torch.library.custom_op("nnunet_curvi::ssl_conv_gradients", mutates_args=())
def _gradients(
    upstream: Tensor,
    x: Tensor,
    weights: list[Tensor],
    kernel_size: list[int],
    stride: list[int],
    directions: str,
    backend: str,
) -> list[Tensor]:
    geometry = strip_geometry(tuple(kernel_size), directions)
    with torch.autocast(x.device.type, enabled=False):
        d_x, d_weights = implementation(backend, x).ssl_conv_gradients(
            upstream, x, Weights(*weights), geometry, stride
        )
    return [gradient.contiguous() for gradient in (d_x, *d_weights)]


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
