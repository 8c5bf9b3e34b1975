"""Training the reconnector through nnU-Net."""

from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from nnunet_curvi.trainers.base import CurviTrainer
from torch import Tensor, nn
from torch.nn import functional

from nnunet_curvi.htc.morphology import dilate, erode
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.reconnector.network import FEATURES, ReconnectorNet

PATCH_AND_BATCH = {2: (96, 12), 3: (40, 4)}


class TwoClassReconnector(nn.Module):
    """The reconnector, with the background channel that nnU-Net's softmax expects."""

    def __init__(self, ndim: int) -> None:
        super().__init__()
        self.reconnector = ReconnectorNet(ndim, FEATURES[ndim])
        self.halve_on_cpu = False

    def forward(self, evidence: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=self.halve_on_cpu):
            logit = self.reconnector(evidence).float()
        return torch.cat([torch.zeros_like(logit), logit], dim=1)


class TwoDiceLoss(nn.Module):
    """Dice over the image plus Dice within 2 voxels of the gaps (the paper's equation 2).

    Dice alone drives every output to 0 or 1. Cross-entropy keeps it a graded belief, which the
    search for bridges needs. Set `evidence` to the batch's input before each call.
    """

    evidence: Tensor

    def __init__(self, *, gap_weight: float, cross_entropy_weight: float) -> None:
        super().__init__()
        self.gap_weight, self.cross_entropy_weight = gap_weight, cross_entropy_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        logit, whole = output[:, 1:].float(), (target > 0).float()
        belief = logit.sigmoid()
        missing = whole * (1 - dilate((self.evidence.to(whole) > 0.5).float()))
        near_gaps = 1 - erode(1 - dilate(missing))

        def dice_loss(within: Tensor | float) -> Tensor:
            return 1 - (2 * (belief * whole * within).sum() + 1) / (
                ((belief + whole) * within).sum() + 1
            )

        entropy = functional.binary_cross_entropy_with_logits(logit, whole)
        return (
            dice_loss(1.0)
            + self.gap_weight * dice_loss(near_gaps)
            + self.cross_entropy_weight * entropy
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
        "optimizer": "adam",
        "initial_lr": 3e-3,
    }

    def initialize(self) -> None:
        configuration = self.configuration_manager.configuration
        if configuration["normalization_schemes"] != ["NoNormalization"]:
            raise InputError(
                f"{self.plans_manager.dataset_name} is not a dataset of pairs. Make one with "
                "`curvi synth`."
            )
        ndim = len(configuration["patch_size"])
        edge, configuration["batch_size"] = PATCH_AND_BATCH[ndim]
        configuration["patch_size"] = [edge] * ndim
        self.enable_deep_supervision = False
        super().initialize()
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
        return TwoClassReconnector(len(configuration_manager.patch_size))

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        """The reconnector has one output."""

    def _build_loss(self) -> nn.Module:
        return TwoDiceLoss(
            gap_weight=self.options.gap_weight,
            cross_entropy_weight=self.options.cross_entropy_weight,
        )

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        return (0, 0), False, np.array(self.configuration_manager.patch_size), None

    @staticmethod
    def get_training_transforms(*_: Any, **__: Any) -> ComposeTransforms:
        return ComposeTransforms([RandomSymmetry(), RemoveLabelTansform(-1, 0)])

    def train_step(self, batch: dict) -> dict:
        self.loss.evidence = batch["data"]
        return super().train_step(batch)

    def validation_step(self, batch: dict) -> dict:
        self.loss.evidence = batch["data"]
        return super().validation_step(batch)
