"""Training the reconnector through nnU-Net."""

from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from nnunet_curvi.trainers.base import CurviTrainer
from nnunet_curvi.trainers.htc import AppendSkeleton
from nnunet_curvi.trainers.iterates import IteratePool
from torch import Tensor, nn
from torch.nn import functional

from nnunet_curvi.htc.loss import HTCLoss
from nnunet_curvi.htc.morphology import dilate, erode
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.reconnector.network import FEATURES, ReconnectorNet

# The patch's edge, and the new pairs per step, by dimension.
PATCH_AND_BATCH = {2: (128, 8), 3: (48, 3)}
PATCH_AND_BATCH_ON_CPU = {2: (96, 3), 3: (40, 1)}
UNCHANGED = "NoNormalization"


class TwoClassReconnector(nn.Module):
    """The reconnector, with the background channel that nnU-Net's softmax expects."""

    def __init__(self, ndim: int, *, channels: int) -> None:
        super().__init__()
        self.reconnector = ReconnectorNet(ndim, FEATURES[ndim], sees_scan=channels > 1)
        self.halve_on_cpu = False

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=self.halve_on_cpu):
            logit = self.reconnector(x).float()
        return torch.cat([torch.zeros_like(logit), logit], dim=1)


class ReconnectorLoss(nn.Module):
    """Dice over the image plus Dice within 2 voxels of the gaps (the paper's equation 2).

    Dice alone drives every output to 0 or 1. Cross-entropy keeps it graded, which the search for
    bridges needs. The topology terms are `HTCLoss`'s.

    Attributes:
        broken: set it to the pairs' input probability before each call.
        refined: the probability of the last call's output.
    """

    broken: Tensor
    refined: Tensor

    def __init__(self, topology: HTCLoss, *, gap_weight: float, entropy_weight: float) -> None:
        super().__init__()
        self.topology = topology
        self.gap_weight, self.entropy_weight = gap_weight, entropy_weight

    def forward(self, output: Tensor, target: Tensor | list[Tensor]) -> Tensor:
        labels, skeleton = (target, None) if isinstance(target, Tensor) else target
        mask_term = self._mask_term(output[:, 1:].float(), (labels > 0).float())
        terms = self.topology.terms(output, labels, skeleton=skeleton, mask_term=mask_term)
        return self.topology.total(terms, output.ndim - 2)

    def _mask_term(self, logit: Tensor, whole: Tensor) -> Tensor:
        refined = logit.sigmoid()
        self.refined = refined.detach()
        missing = whole * (1 - dilate((self.broken.to(whole) > 0.5).float()))
        near_gaps = 1 - erode(1 - dilate(missing))

        def dice_loss(within: Tensor | float) -> Tensor:
            return 1 - (2 * (refined * whole * within).sum() + 1) / (
                ((refined + whole) * within).sum() + 1
            )

        entropy = functional.binary_cross_entropy_with_logits(logit, whole)
        return (
            dice_loss(1.0) + self.gap_weight * dice_loss(near_gaps) + self.entropy_weight * entropy
        )


class RandomSymmetry(BasicTransform):
    """Mirror and swap axes. Interpolation would blur masks and break one-voxel lines."""

    def apply(self, data_dict: dict, **_: Any) -> dict:
        ndim = data_dict["image"].ndim - 1
        order = (torch.randperm(ndim) + 1).tolist()
        mirrored = [axis for axis in order if torch.rand(()) < 0.5]
        return {key: value.permute(0, *order).flip(mirrored) for key, value in data_dict.items()}


class ReconnectorTraining(CurviTrainer):
    """Ignores the planned network and patch: the reconnector's are fixed by its file format."""

    default_options = {
        "num_epochs": 40,
        "num_val_iterations_per_epoch": 10,
        "save_every": 2,
        "initial_lr": 3e-3,
        "passes_per_pair": 4,
        "centerline_weight": 0.0,
        "pieces_weight": 0.2,
    }

    def initialize(self) -> None:
        configuration = self.configuration_manager.configuration
        if configuration["normalization_schemes"] not in ([UNCHANGED], [UNCHANGED] * 2):
            raise InputError(
                f"{self.plans_manager.dataset_name} is not a dataset of pairs. Make one with "
                "`curvi synth`."
            )
        ndim = len(configuration["patch_size"])
        sizes = PATCH_AND_BATCH_ON_CPU if self.device.type == "cpu" else PATCH_AND_BATCH
        edge, configuration["batch_size"] = sizes[ndim]
        configuration["patch_size"] = [edge] * ndim
        self.enable_deep_supervision = False
        super().initialize()
        self.pool = IteratePool(self.options.passes_per_pair or 1, self.device)
        if self.device.type == "cpu":  # three times as fast, where the processor has bfloat16
            self.network.halve_on_cpu = torch.cpu._is_avx512_bf16_supported()

    @staticmethod
    def build_network_architecture(
        plans_manager: Any,
        configuration_manager: Any,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        return TwoClassReconnector(
            len(configuration_manager.patch_size), channels=num_input_channels
        )

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        """The reconnector has one output."""

    def _build_loss(self) -> nn.Module:
        return ReconnectorLoss(
            HTCLoss(**self.options.of_loss()),
            gap_weight=self.options.gap_weight,
            entropy_weight=self.options.cross_entropy_weight,
        )

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        return (0, 0), False, np.array(self.configuration_manager.patch_size), None

    @staticmethod
    def get_training_transforms(*_: Any, **__: Any) -> ComposeTransforms:
        skeleton = AppendSkeleton(regions=False, ignore_label=None)
        return ComposeTransforms([RandomSymmetry(), RemoveLabelTansform(-1, 0), skeleton])

    def train_step(self, batch: dict) -> dict:
        self.pool.admit(batch["data"], batch["target"])
        self.loss.broken = self.pool.data[:, :1]
        result = super().train_step({"data": self.pool.descend(), "target": self.pool.targets})
        self.pool.accept(self.loss.refined)
        return result

    def validation_step(self, batch: dict) -> dict:
        """Scores a single pass. So few steps are not worth compiling the network again."""
        self.loss.broken = batch["data"][:, :1]
        with torch.compiler.set_stance("force_eager"):
            return super().validation_step(batch)
