"""The rivals, and our trainer with a log of its weights. All follow the plans' schedule."""

import torch
from batchgeneratorsv2.transforms.base.basic_transform import SegOnlyTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from nnunet_curvi.trainers import SSLHTCTrainer
from nnunet_curvi.trainers.base import CurviTrainer
from torch import Tensor, nn
from torch.nn import functional

from nnunet_curvi.htc.morphology import erode
from nnunet_curvi.htc.targets import Target
from nnunet_curvi.nnunet.onednn import use_onednn_for_small_volumes
from nnunet_curvi.ssl.definition import offset_features
from nnunet_curvi.ssl.layers import SSLConv

PLAIN = (nn.Conv2d, nn.Conv3d)
SATURATED = 3.0  # the pre-activation from which a step is over 95% of its limit


class StudyTrainer(CurviTrainer):
    """Trains in mixed precision on a CPU that has bfloat16, as nnU-Net does on a GPU."""

    @classmethod
    def build_network_architecture(
        cls, plans_manager: object, *args: object, **kwargs: object
    ) -> nn.Module:
        network = super().build_network_architecture(plans_manager, *args, **kwargs)
        use_onednn_for_small_volumes(network)  # or predicting takes longer than training
        return network

    def train_step(self, batch: dict) -> dict:
        if self.device.type != "cpu" or not torch.cpu._is_avx512_bf16_supported():
            return super().train_step(batch)
        # On a CPU, autocast would leave the loss's sums in 16 bits.
        widen = self.network.register_forward_hook(lambda _, __, out: [x.float() for x in out])
        with widen, torch.autocast("cpu"):
            return super().train_step(batch)


class StockTrainer(StudyTrainer):
    """nnU-Net's network, loss and optimizer."""

    default_options = {"optimizer": "sgd"}


class AppendTube(SegOnlyTransform):
    """Add the labels' skeleton, dilated by 2 and cut to the label, to the targets."""

    def __init__(self, regions: bool) -> None:
        super().__init__()
        self.regions = regions

    def _apply_to_segmentation(self, targets: list[Tensor], **_: object) -> list[Tensor]:
        truth = Target(targets[0][None], regions=self.regions, ignore_label=None)
        tube = 1 - erode(erode(1 - truth.skeleton().byte()))
        return [*targets, (tube * (truth.labels != 0))[0]]


class SkeletonRecallLoss(nn.Module):
    def __init__(self, stock: nn.Module, regions: bool) -> None:
        super().__init__()
        self.stock, self.regions = stock, regions

    def forward(self, outputs: list[Tensor], targets: list[Tensor]) -> Tensor:
        loss = self.stock(outputs, targets[: len(outputs)])
        if len(targets) == len(outputs):  # validation has no tubes
            return loss
        truth = Target(targets[0], regions=self.regions, ignore_label=None)
        tube, channels = targets[-1].float(), outputs[0].shape[1]
        right = truth.of_true_class(truth.probabilities(outputs[0]))
        found, whole = (truth.sum_within_classes(x, channels).sum(0) for x in (right * tube, tube))
        return loss + 1 - ((found + 1e-5) / (whole + 1e-5)).mean()


class SkeletonRecallTrainer(StockTrainer):
    """Kirchhoff et al. 2024."""

    @staticmethod
    def get_training_transforms(*args: object, **kwargs: object) -> ComposeTransforms:
        stock = StockTrainer.get_training_transforms(*args, **kwargs)
        return ComposeTransforms([*stock.transforms, AppendTube(kwargs["regions"] is not None)])

    def _build_loss(self) -> nn.Module:
        return SkeletonRecallLoss(super()._build_loss(), self.label_manager.has_regions)


class WorstNeighbourLoss(nn.Module):
    def __init__(self, stock: nn.Module, regions: bool) -> None:
        super().__init__()
        self.stock, self.regions = stock, regions

    def forward(self, outputs: list[Tensor], targets: list[Tensor]) -> Tensor:
        return self.stock(list(map(self._worst, outputs, targets)), targets)

    def _worst(self, logits: Tensor, target: Tensor) -> Tensor:
        classes = torch.arange(logits.shape[1], device=target.device)
        inside = (
            target != 0 if self.regions else target == classes.view(-1, *[1] * (target.ndim - 2))
        )
        pool = functional.max_pool2d if logits.ndim == 4 else functional.max_pool3d
        lowest = -pool((-logits).masked_fill(~inside, -torch.inf), 3, 1, 1)
        return torch.where(inside, lowest, pool(logits.masked_fill(inside, -torch.inf), 3, 1, 1))


class SCNPTrainer(StockTrainer):
    """Same-class neighbour penalization: each logit becomes the worst among its own kind nearby."""

    def _build_loss(self) -> nn.Module:
        return WorstNeighbourLoss(super()._build_loss(), self.label_manager.has_regions)


def strip_layers(network: nn.Module) -> list[SSLConv]:
    return [layer for layer in network.modules() if isinstance(layer, SSLConv)]


class WatchedTrainer(StudyTrainer, SSLHTCTrainer):
    """Logs, each epoch, the root mean square of the weights and the share of saturated offsets."""

    def validation_step(self, batch: dict) -> dict:
        network = getattr(self.network, "_orig_mod", self.network)
        layers = strip_layers(network)
        if not layers:
            return super().validation_step(batch)
        steps = []

        def note_steps(layer: SSLConv, inputs: tuple[Tensor]) -> None:
            features = offset_features(*inputs, layer.code_weight, layer.kernel_size, layer.stride)
            weight, bias = layer.step_weight.flatten(0, 2), layer.step_bias.flatten()
            steps.append(functional.linear(features.movedim(1, -1), weight, bias).flatten())

        hooks = [layer.register_forward_pre_hook(note_steps) for layer in layers]
        network(batch["data"].to(self.device))
        for hook in hooks:
            hook.remove()
        groups = {
            "convolutions": [conv.weight for conv in network.modules() if isinstance(conv, PLAIN)],
            "offsets": [w for layer in layers for w in (layer.code_weight, layer.step_weight)],
        }
        found = {
            name: torch.cat([weight.flatten() for weight in weights]).square().mean().sqrt()
            for name, weights in groups.items()
        }
        found["saturated"] = (torch.cat(steps).abs() > SATURATED).float().mean()
        for name, value in found.items():
            history = self.logger.local_logger.my_fantastic_logging
            history.setdefault(name, []).append(value.item())
            self.print_to_log_file(name, round(value.item(), 4))
        return super().validation_step(batch)
