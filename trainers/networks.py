"""The planned U-Net, with SSL convolutions or a connectivity head."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from nnunet_curvi.trainers.options import Options
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from torch import Tensor, nn

from nnunet_curvi.htc.loss import CENTERLINE_WEIGHTS
from nnunet_curvi.ssl.branch import SSLBranch
from nnunet_curvi.ssl.convert import use_ssl_convs
from nnunet_curvi.ssl.geometry import can_replace
from nnunet_curvi.ssl.layers import SSLConv
from pnp_postprocess.core.errors import InputError

BRANCH = "ssl_branch"  # its name within a stage, and so a part of its keys in a checkpoint
# By how many times a stage has fewer voxels than the patch: finer ones are too costly to sample.
# The second is for a network so shallow that fewer than two stages meet the first.
BRANCH_SHRINKAGE = (64, 16)
BRANCH_STAGES = 3  # on coarser ones, a strip is much longer than the usual feature map
BRANCH_WIDTH = 32  # channels; twice as many cost much and gain little
# 2D branches have 4 strips where 3D ones have 9, which leaves time for longer ones.
STRIP_LENGTH, STRIP_LENGTH_OF_2D_BRANCHES = 9, 17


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
            for parameter in layer.offset_weights():
                parameter.requires_grad_(options.ssl_learn_offsets)


def with_planned_defaults(options: Options, configuration: ConfigurationManager) -> Options:
    """The options with those defaults filled in that depend on the planned network."""
    ndim = len(configuration.patch_size)
    is_2d_branch = ndim == 2 and options.ssl_placement == "branch"
    defaults: dict[str, Any] = {
        "centerline_weight": CENTERLINE_WEIGHTS[ndim],
        "ssl_length": STRIP_LENGTH_OF_2D_BRANCHES if is_2d_branch else STRIP_LENGTH,
        "ssl_branch_stages": default_branch_stages(
            configuration.network_arch_init_kwargs.get("strides", [1]), ndim
        ),
    }
    return Options(**defaults | options.model_dump(exclude_none=True))


def default_branch_stages(strides: Sequence[int | Sequence[int]], ndim: int) -> list[int]:
    shrinkage = np.cumprod([np.broadcast_to(stride, ndim).prod() for stride in strides])
    for least in BRANCH_SHRINKAGE:
        coarse = np.flatnonzero(shrinkage >= least)[:BRANCH_STAGES].tolist()
        if len(coarse) >= 2:
            return coarse
    return [len(strides) - 1]


def _add_branches(network: Any, options: Options, layer_options: dict[str, Any]) -> None:
    encoder = network.encoder
    ndim = 2 if encoder.conv_op is nn.Conv2d else 3
    levels = options.ssl_branch_stages or []
    for level, block in _stages(network, levels, "ssl_branch_stages"):
        kernel_size = tuple(np.broadcast_to(encoder.kernel_sizes[level], ndim).tolist())
        branch = SSLBranch(
            encoder.output_channels[level],
            kernel_size if can_replace(kernel_size) else (3,) * ndim,
            width=BRANCH_WIDTH,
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
        given = Options.of(configuration_manager.configuration)
        for change in changes:
            change(network, with_planned_defaults(given, configuration_manager))
        return network

    return staticmethod(build_network_architecture)
