"""The planned U-Net, with SSL convolutions or a connectivity head."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from nnunet_curvi.trainers.options import Options
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from nnunet_curvi.ssl.branch import SSLBranch
from nnunet_curvi.ssl.convert import use_ssl_convs
from nnunet_curvi.ssl.geometry import can_replace
from nnunet_curvi.ssl.layers import SSLConv
from pnp_postprocess.core.errors import InputError

BRANCH = "ssl_branch"  # its name within a stage, and so a part of its keys in a checkpoint
BRANCH_SHRINKAGE = 4  # per axis: finer stages have too many voxels to sample cheaply
BRANCH_STAGES = 3  # on coarser ones, a strip is longer than the usual feature map


class HeadWithConnectivity(nn.Module):
    """A segmentation layer that, in training alone, appends a logit per neighbour.

    It keeps the layer's parameter names and lives under `seg_layers`, which nnU-Net skips when
    it loads pretrained weights. A stock checkpoint can therefore start `HTCTrainer`.
    """

    def __init__(self, layer: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        neighbours = 3 ** len(layer.kernel_size) - 1
        self.connectivity = type(layer)(layer.in_channels, neighbours, 1)

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.training:
            weight = torch.cat([weight, self.connectivity.weight])
            bias = torch.cat([bias, self.connectivity.bias])  # type: ignore[list-item]
        return (torch.conv2d if features.ndim == 4 else torch.conv3d)(features, weight, bias)


def with_connectivity_head(network: Any, options: Options) -> None:
    if options.connectivity_weight:
        network.decoder.seg_layers[-1] = HeadWithConnectivity(network.decoder.seg_layers[-1])


def with_ssl_convs(network: Any, options: Options) -> None:
    layer_options: dict[str, Any] = {
        "length": options.ssl_length,
        "directions": options.ssl_directions,
        "combine": options.ssl_combine,
        "backend": options.ssl_backend,
    }
    if options.ssl_placement == "replace":
        use_ssl_convs(network, within=_replaced_blocks(network, options), **layer_options)
    else:
        _add_branches(network, options, layer_options)
    for layer in network.modules():
        if isinstance(layer, SSLConv):
            for parameter in (layer.code_weight, layer.step_weight, layer.step_bias):
                parameter.requires_grad_(options.ssl_learn_offsets)


def default_branch_stages(strides: Sequence[int | Sequence[int]], ndim: int) -> list[int]:
    """The first stages that are as small as one at a quarter of the resolution, or the last."""
    shrinkage = np.cumprod([np.broadcast_to(stride, ndim).prod() for stride in strides])
    coarse = np.flatnonzero(shrinkage >= BRANCH_SHRINKAGE**ndim)
    return coarse[:BRANCH_STAGES].tolist() or [len(strides) - 1]


def _add_branches(network: Any, options: Options, layer_options: dict[str, Any]) -> None:
    encoder = network.encoder
    ndim = 2 if encoder.conv_op is nn.Conv2d else 3
    levels = options.ssl_branch_stages
    if levels is None:
        levels = default_branch_stages(encoder.strides, ndim)
    for level, block in _stages(network, levels, "ssl_branch_stages"):
        kernel_size = tuple(np.broadcast_to(encoder.kernel_sizes[level], ndim).tolist())
        branch = SSLBranch(
            encoder.output_channels[level],
            kernel_size if can_replace(kernel_size) else (3,) * ndim,
            width=options.ssl_branch_width,
            **layer_options,
        )
        # At the end of the stage's own sequence of layers, where it renames none of them.
        next(m for m in block.modules() if isinstance(m, nn.Sequential)).add_module(BRANCH, branch)


def _replaced_blocks(network: Any, options: Options) -> list[nn.Module] | None:
    if options.ssl_stages is None:
        return None
    blocks = [block for _, block in _stages(network, options.ssl_stages, "ssl_stages")]
    stem = getattr(network.encoder, "stem", None)
    return [*blocks, stem] if stem is not None and 0 in options.ssl_stages else blocks


def _stages(network: Any, levels: list[int], option: str) -> list[tuple[int, nn.Module]]:
    """The encoder's and decoder's blocks at these resolutions, where 0 is the finest."""
    encoder, decoder = list(network.encoder.stages), list(network.decoder.stages)[::-1]
    if max(levels, default=0) >= len(encoder):
        raise InputError(
            f'"{option}" is {levels}, but the planned network has stages 0 to {len(encoder) - 1}.'
        )
    return [
        (level, block)
        for path in (encoder, decoder)
        for level, block in enumerate(path)
        if level in levels
    ]


def network_builder(*changes: Callable[[Any, Options], None]) -> Any:
    """A `build_network_architecture` that makes these changes to the stock network."""

    def build_network_architecture(
        plans_manager: Any,
        configuration_manager: Any,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        network = nnUNetTrainer.build_network_architecture(
            plans_manager,
            configuration_manager,
            num_input_channels,
            num_output_channels,
            enable_deep_supervision,
        )
        if not enable_deep_supervision:  # multi-GPU training refuses parameters without a gradient
            network.decoder.seg_layers[:-1].requires_grad_(False)
        for change in changes:
            change(network, Options.of(configuration_manager.configuration))
        return network

    return staticmethod(build_network_architecture)
