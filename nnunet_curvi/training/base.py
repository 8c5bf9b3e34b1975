"""What all our trainers share: they obey the options in the plans."""

from typing import Any

import torch
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_curvi.training.options import Options

# Options that are attributes of nnU-Net's trainer, under the same names.
ATTRIBUTES = (
    "num_epochs",
    "num_iterations_per_epoch",
    "num_val_iterations_per_epoch",
    "save_every",
    "initial_lr",
    "enable_deep_supervision",
)


class CurviTrainer(nnUNetTrainer):
    default_options: dict[str, Any] = {}

    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008  # nnU-Net's signature
    ) -> None:
        super().__init__(plans, configuration, fold, dataset_json, device)
        given = Options.of(self.configuration_manager.configuration).model_dump(
            exclude_unset=True, exclude_none=True
        )
        self.options = Options(**self.default_options | given)
        for name in ATTRIBUTES:
            if (value := getattr(self.options, name)) is not None:
                setattr(self, name, value)
        # The plans saved with the model name every value, so a later default cannot change it.
        for stored in (
            self.configuration_manager.configuration,
            plans["configurations"][configuration],
        ):
            stored["curvi"] = self.options.model_dump(exclude_none=True)

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        if self.options.optimizer != "adam":
            return super().configure_optimizers()
        optimizer = torch.optim.AdamW(
            self.network.parameters(), self.initial_lr, weight_decay=self.weight_decay
        )
        return optimizer, PolyLRScheduler(optimizer, self.initial_lr, self.num_epochs)

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        *others, mirror_axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        if not self.options.mirroring:
            mirror_axes = self.inference_allowed_mirroring_axes = None
        return *others, mirror_axes
