"""Muon (Jordan et al. 2024) for the convolutions, and AdamW for all else, as one optimizer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_curvi.ssl.layers import SSLConv

MOMENTUM = 0.95
# A convolution before a normalization would otherwise grow until half precision overflows.
CONVOLUTION_DECAY = 0.02
CONVOLUTIONS = (SSLConv, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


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
            state, gradient = self.state[weight], weight.grad.flatten(1)
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            weight.mul_(1 - matrices["lr"] * CONVOLUTION_DECAY).sub_(
                orthogonalized(ahead).reshape(weight.shape),
                alpha=0.2 * matrices["lr"] * math.sqrt(max(ahead.shape)),
            )
