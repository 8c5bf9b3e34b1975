"""On a CPU, torch gives one small volume a convolution that is five times as slow as oneDNN's."""

import math

import torch
from torch import Tensor, nn

SMALL = 20480  # torch's bound on channels x depth x height


def _to_onednn_if_small(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    (volumes,) = inputs
    if torch.compiler.is_compiling() or not torch.backends.mkldnn.is_available():
        return volumes
    is_small = len(volumes) == 1 and math.prod(volumes.shape[:-1]) <= SMALL
    return volumes.to_mkldnn() if is_small and volumes.is_cpu and not volumes.is_mkldnn else volumes


def use_onednn_for_small_volumes(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d):
            layer.register_forward_pre_hook(_to_onednn_if_small)
            layer.register_forward_hook(lambda _, __, features: features.to_dense())
