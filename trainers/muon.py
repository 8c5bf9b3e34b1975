"""Muon (Jordan et al. 2024) for the convolutions, and AdamW for all else, as one optimizer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_curvi.ssl.layers import SSLConv

MOMENTUM = 0.95
# A convolution before a normalization would otherwise grow until half precision overflows.
CONVOLUTION_DECAY = 0.02
# The quintic of the Newton-Schulz iteration, as Muon's authors tuned it.
NEWTON_SCHULZ_STEPS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ADAM_STEP_SIZE = 0.2  # the root mean square of AdamW's steps, over its rate
CONVOLUTIONS = (SSLConv, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    if matrix.is_cuda and _has_fast_bfloat16(matrix.device):
        matrix = matrix.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=CUBIC, alpha=QUINTIC), matrix, beta=LINEAR
        )
    return matrix


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Cards before Ampere emulate it, more slowly than single precision."""
    return torch.cuda.get_device_capability(device) >= (8, 0)


class Muon(torch.optim.Optimizer):
    """Steps a convolution equally far along each direction of its gradient's momentum.

    Thin vessels are a small part of that gradient, and plain descent learns them last. The steps
    are scaled to AdamW's size, so one rate serves both. torch's own Muon takes only matrices.
    """

    def __init__(self, network: nn.Module, lr: float) -> None:
        matrices = {
            layer.weight: None
            for layer in network.modules()
            if isinstance(layer, CONVOLUTIONS) and math.prod(layer.kernel_size) > 1
        }
        others = [parameter for parameter in network.parameters() if parameter not in matrices]
        self.adam = torch.optim.AdamW(others, lr, betas=(0.9, 0.99), weight_decay=0)
        super().__init__([*self.adam.param_groups, {"params": list(matrices)}], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        others, matrices = self.param_groups
        # Loading a checkpoint replaces both, so AdamW is handed them anew.
        self.adam.param_groups, self.adam.state = [others], self.state
        self.adam.step()
        for weight in matrices["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            gradient = weight.grad.flatten(1)
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            weight.mul_(1 - matrices["lr"] * CONVOLUTION_DECAY).sub_(
                orthogonalized(ahead).reshape(weight.shape),
                alpha=ADAM_STEP_SIZE * matrices["lr"] * math.sqrt(max(ahead.shape)),
            )
