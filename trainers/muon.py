"""Muon (Jordan et al. 2024) for the convolutions, and AdamW for all else, as one optimizer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from nnunet_curvi.ssl.layers import SSLConv

MOMENTUM = 0.95
# A convolution before a normalization would otherwise grow until half precision overflows.
CONVOLUTION_DECAY = 0.02
# Without a decay the offsets wander, until more and more strips are stuck at their largest bend.
OFFSET_DECAY = 0.2
# The quintic of the Newton-Schulz iteration, as Muon's authors tuned it.
NEWTON_SCHULZ_STEPS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ADAM_STEP_SIZE = 0.2  # the root mean square of AdamW's steps, over its rate
CONVOLUTIONS = (SSLConv, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def orthogonalized(matrices: Tensor) -> Tensor:
    """A stack of matrices with their singular values brought near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    if matrices.is_cuda and _has_fast_bfloat16(matrices.device):
        matrices = matrices.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(
            gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC), matrices, beta=LINEAR
        )
    return matrices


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
        offsets = {
            weight
            for layer in network.modules()
            if isinstance(layer, SSLConv)
            for weight in layer.offset_weights()
        }
        # These cannot be groups of their own, since stored checkpoints have just the two.
        self.decays: dict[Tensor, float] = {
            weight: OFFSET_DECAY if weight in offsets else CONVOLUTION_DECAY
            for weight in network.parameters()
            if weight.ndim > 1
        }
        self.adam = torch.optim.AdamW(others, lr, betas=(0.9, 0.99), weight_decay=0)
        super().__init__([*self.adam.param_groups, {"params": list(matrices)}], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        others, matrices = self.param_groups
        if learning := [weight for weight in self.decays if weight.grad is not None]:
            torch._foreach_mul_(learning, [1 - matrices["lr"] * self.decays[w] for w in learning])
        # Loading a checkpoint replaces both, so AdamW is handed them anew.
        self.adam.param_groups, self.adam.state = [others], self.state
        self.adam.step()
        # A GPU waits for each launch, so matrices with as many rows share theirs.
        alike: dict[object, list[Tensor]] = {}
        for weight in matrices["params"]:
            if weight.grad is not None:
                key = len(weight) if weight.is_cuda else weight.shape
                alike.setdefault(key, []).append(weight)
        for weights in alike.values():
            self._step_together(weights, matrices["lr"])

    def _step_together(self, weights: list[Any], lr: float) -> None:
        gradients = [weight.grad.flatten(1) for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(gradient)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        ahead = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        # Columns of zeros change no singular value, and stay zeros.
        stack = pad_sequence([matrix.T for matrix in ahead], batch_first=True).mT
        for weight, matrix, step in zip(weights, ahead, orthogonalized(stack), strict=True):
            weight.sub_(
                step[:, : matrix.shape[1]].reshape(weight.shape),
                alpha=ADAM_STEP_SIZE * lr * math.sqrt(max(matrix.shape)),
            )
