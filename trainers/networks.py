"""The planned U-Net, with SSL convolutions or a connectivity head."""

from collections.abc import Callable
from typing import Any

import torch
from nnunet_curvi.trainers.options import Options
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from nnunet_curvi.ssl.convert import use_ssl_convs
from nnunet_curvi.ssl.layers import SSLConv
from pnp_postprocess.core.errors import InputError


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
    use_ssl_convs(
        network,
        within=None if options.ssl_stages is None else _stages(network, options.ssl_stages),
        length=options.ssl_length,
        directions=options.ssl_directions,
        combine=options.ssl_combine,
        backend=options.ssl_backend,
    )
    for layer in network.modules():
        if isinstance(layer, SSLConv):
            for parameter in (layer.code_weight, layer.step_weight, layer.step_bias):
                parameter.requires_grad_(options.ssl_learn_offsets)


def _stages(network: Any, levels: list[int]) -> list[nn.Module]:
    """The encoder's and decoder's blocks at these resolutions, where 0 is the finest."""
    encoder, decoder = list(network.encoder.stages), list(network.decoder.stages)[::-1]
    if max(levels, default=0) >= len(encoder):
        raise InputError(
            f'"ssl_stages" is {levels}, but the planned network has stages 0 to {len(encoder) - 1}.'
        )
    stem = getattr(network.encoder, "stem", None)
    blocks = [
        block for path in (encoder, decoder) for level, block in enumerate(path) if level in levels
    ]
    return [*blocks, stem] if stem is not None and 0 in levels else blocks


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
