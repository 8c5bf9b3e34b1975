"""The HTC loss inside nnU-Net's training loop."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import SegOnlyTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from nnunet_curvi.trainers.base import CurviTrainer
from torch import Tensor, nn

from nnunet_curvi.htc.loss import HTCLoss
from nnunet_curvi.htc.targets import Target


def _as_list(value: Tensor | list[Tensor]) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else list(value)


class AppendSkeleton(SegOnlyTransform):
    """Add the augmented labels' skeleton to the list of targets, in the loader's workers."""

    def __init__(self, *, regions: bool, ignore_label: int | None) -> None:
        super().__init__()
        self.regions = regions
        self.ignore_label = ignore_label

    def _apply_to_segmentation(self, segmentation: Any, **_: Any) -> list[Tensor]:
        targets = _as_list(segmentation)
        finest = Target(targets[0][None], regions=self.regions, ignore_label=self.ignore_label)
        return [*targets, finest.skeleton()[0]]


def _with_skeleton(stock: Callable[..., ComposeTransforms]) -> Any:
    """One of nnU-Net's two functions that make transforms, with `AppendSkeleton` at the end."""

    def get_transforms(*args: Any, **kwargs: Any) -> ComposeTransforms:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        skeleton = AppendSkeleton(
            regions=given.get("regions") is not None, ignore_label=given.get("ignore_label")
        )
        return ComposeTransforms([*stock(*args, **kwargs).transforms, skeleton])

    return staticmethod(get_transforms)


class SupervisedHTC(nn.Module):
    """`HTCLoss` on nnU-Net's lists of outputs and targets, with nnU-Net's loss as the mask term."""

    def __init__(self, stock: nn.Module, htc: HTCLoss, segmentation_heads: int) -> None:
        super().__init__()
        self.stock = stock
        self.htc = htc
        self.heads = segmentation_heads
        self.latest: dict[str, Tensor] = {}
        self.next_skeleton: Tensor | None = None  # for one call whose targets do not end in it

    def forward(self, output: Tensor | list[Tensor], target: Tensor | list[Tensor]) -> Tensor:
        outputs, targets = _as_list(output), _as_list(target)
        skeleton = targets.pop() if len(targets) > len(outputs) else self.next_skeleton
        self.next_skeleton = None
        outputs[0], connectivity = outputs[0].split(
            [self.heads, outputs[0].shape[1] - self.heads], 1
        )
        mask_term = (
            self.stock(outputs[0], targets[0])
            if isinstance(output, Tensor)
            else self.stock(outputs, targets)
        )
        terms = self.htc.terms(
            outputs[0],
            targets[0],
            connectivity if connectivity.numel() else None,
            skeleton=None if skeleton is None else skeleton.to(targets[0].device),
            mask_term=mask_term,
        )
        self.latest = {name: value.detach() for name, value in terms.items()}
        return self.htc.total(terms, outputs[0].ndim - 2)


class HTCTraining(CurviTrainer):
    get_training_transforms = _with_skeleton(CurviTrainer.get_training_transforms)
    get_validation_transforms = _with_skeleton(CurviTrainer.get_validation_transforms)

    def _build_loss(self) -> nn.Module:
        htc = HTCLoss(
            **self.options.of_loss(),
            regions=self.label_manager.has_regions,
            ignore_label=self.label_manager.ignore_label,
            batch_dice=self.configuration_manager.batch_dice,
            ddp=self.is_ddp,
        )
        self.htc_loss = SupervisedHTC(
            super()._build_loss(), htc, self.label_manager.num_segmentation_heads
        )
        return self.htc_loss

    def train_step(self, batch: dict) -> dict:
        # The terms stay on the device until the epoch ends, since reading one waits for a GPU.
        return super().train_step(batch) | {"terms": self.htc_loss.latest}

    def validation_step(self, batch: dict) -> dict:
        if not self.enable_deep_supervision and isinstance(batch["target"], list):
            # nnU-Net then scores the target as one tensor, so the skeleton must go around it.
            labels, self.htc_loss.next_skeleton = batch["target"]
            batch = batch | {"target": labels}
        return super().validation_step(batch)

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        terms = [output.pop("terms") for output in train_outputs]
        super().on_train_epoch_end(train_outputs)
        for name in terms[0]:
            key = f"{name}_loss"
            mean = torch.stack([step[name] for step in terms]).mean().item()
            self.print_to_log_file(key, round(mean, 4))
            history = self.logger.local_logger.my_fantastic_logging
            history.setdefault(key, [np.nan] * self.current_epoch)
            self.logger.log(key, mean, self.current_epoch)
