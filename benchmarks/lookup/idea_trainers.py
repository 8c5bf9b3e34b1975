"""Our trainer with one change each, to be compared on validation cases. They are for 2D."""

import functools

import numpy as np
import torch
from nnunet_curvi.trainers import SSLHTCTrainer
from nnunet_curvi.trainers.networks import network_builder, with_connectivity_head, with_ssl_convs
from nnunet_curvi.trainers.options import Options
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from scipy.ndimage import distance_transform_edt
from study_trainers import StudyTrainer, WatchedTrainer, strip_layers
from torch import Tensor, nn
from torch.nn import functional

from nnunet_curvi.htc.loss import HTCLoss
from nnunet_curvi.htc.targets import Target
from nnunet_curvi.ssl.branch import SSLBranch
from nnunet_curvi.ssl.layers import SSLConv
from pnp_postprocess.morphology.skeleton import skeletonize

OFFSET_RATE_FACTOR = 5
FIRST_STEP_WEIGHTS = 0.25  # their standard deviation
GUIDANCE_WEIGHT = 0.1


def with_plain_branches(network: nn.Module, _: Options) -> None:
    for branch in network.modules():
        if isinstance(branch, SSLBranch):
            strips = branch.ssl
            branch.ssl = type(branch.reduce)(
                strips.in_channels,
                strips.out_channels,
                strips.kernel_size,
                padding="same",
                bias=False,
            )


class PlainBranchTrainer(StudyTrainer, SSLHTCTrainer):
    """Has a 3x3 convolution where the strips were."""

    build_network_architecture = network_builder(
        with_ssl_convs, with_plain_branches, with_connectivity_head
    )


class FastOffsetsTrainer(WatchedTrainer):
    """The offsets' weights have a higher learning rate."""

    def train_step(self, batch: dict) -> dict:
        weights = [w for layer in strip_layers(self.network) for w in layer.offset_weights()]
        before = [weight.detach().clone() for weight in weights]
        result = super().train_step(batch)
        for weight, old in zip(weights, before, strict=True):
            weight.data = old.lerp(weight.data, OFFSET_RATE_FACTOR)
        return result


def with_bent_strips(network: nn.Module, _: Options) -> None:
    for layer in strip_layers(network):
        nn.init.normal_(layer.step_weight, std=FIRST_STEP_WEIGHTS)


class BentStartTrainer(WatchedTrainer):
    """The strips begin with random bends."""

    build_network_architecture = network_builder(
        with_ssl_convs, with_connectivity_head, with_bent_strips
    )


def distances_to_zero(masks: Tensor) -> Tensor:
    maps = [distance_transform_edt(mask) for mask in masks.flatten(0, 1).cpu().numpy()]
    return torch.from_numpy(np.float32(maps)).view(masks.shape).to(masks.device)


def strips_off_centerline(layer: SSLConv, features: Tensor, distances: Tensor) -> Tensor:
    """How far from the centerline the nearest strip runs, for each cell that lies on it."""
    scale = distances.shape[-1] // features.shape[-1]
    in_cells = functional.avg_pool2d(distances, scale) / scale
    case, row, column = (functional.max_pool2d(-distances, scale)[:, 0] == 0).nonzero().T
    taps = layer.tap_positions(features)[case, ..., row, column]
    taps = taps + torch.stack([row, column], dim=1)[:, None, None]
    grid = (2 * taps + 1) / taps.new_tensor(features.shape[2:]) - 1
    # Taps outside the patch read zero, and so cost nothing.
    sampled = functional.grid_sample(in_cells.log1p()[case], grid.flip(-1), align_corners=False)
    return sampled[:, 0].mean(2).amin(1)


class GuidedOffsetsTrainer(WatchedTrainer):
    """A further term bends one strip of each centerline cell along the labels' centerline."""

    def train_step(self, batch: dict) -> dict:
        distances = distances_to_zero(batch["target"][-1] == 0).to(self.device)
        costs = []

        def note_cost(layer: SSLConv, inputs: tuple[Tensor]) -> None:
            with torch.autocast(self.device.type, enabled=False):
                costs.append(strips_off_centerline(layer, inputs[0].float(), distances))

        def add_costs(_: nn.Module, __: tuple, loss: Tensor) -> Tensor:
            return loss + GUIDANCE_WEIGHT * torch.cat(costs).sum() / max(sum(map(len, costs)), 1)

        hooks = [layer.register_forward_pre_hook(note_cost) for layer in strip_layers(self.network)]
        hooks.append(self.loss.register_forward_hook(add_costs))
        result = super().train_step(batch)
        for hook in hooks:
            hook.remove()
        return result


class ThinBranchDataset(nnUNetDatasetBlosc2):
    def load_case(self, identifier: str) -> tuple:
        *arrays, properties = super().load_case(identifier)
        return *arrays, properties | {"class_locations": self._locations(identifier)}

    @functools.cache  # noqa: B019  # the dataset lives as long as the process
    def _locations(self, identifier: str) -> dict:
        _, labels, _, properties = super().load_case(identifier)
        labels = labels[:].clip(0)
        line = np.argwhere(skeletonize(labels[0, 0])[None, None])
        radii = distance_transform_edt(labels[0, 0])[tuple(line.T[2:])]
        drawn = line.repeat(np.ceil(radii.max(initial=1) / radii).astype(int), axis=0)
        classes = labels[tuple(drawn.T)]
        return {key: drawn[np.isin(classes, key)] for key in properties["class_locations"]}


class ThinSamplingTrainer(WatchedTrainer):
    """Foreground patches are centred on the centerline, in inverse proportion to its radius."""

    def initialize(self) -> None:
        super().initialize()
        self.dataset_class = ThinBranchDataset


class RadiusWeightedLoss(HTCLoss):
    def _centerline(self, probabilities: Tensor, truth: Target, true_line: Tensor) -> Tensor:
        weights = true_line / distances_to_zero(truth.labels).clamp_min(1)
        weights *= true_line.sum() / weights.sum().clamp_min(1e-6)
        return super()._centerline(probabilities, truth, weights)


class RadiusWeightedTrainer(WatchedTrainer):
    """The centerline term counts each true point in inverse proportion to its radius."""

    def _build_loss(self) -> nn.Module:
        loss = super()._build_loss()
        loss.htc.__class__ = RadiusWeightedLoss
        return loss
