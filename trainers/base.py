"""What all our trainers share: they obey the options in the plans."""

from typing import Any

import numpy as np
import torch
from nnunet_curvi.trainers.muon import Muon
from nnunet_curvi.trainers.options import Options, stored_options
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

MUON_RATE, NNUNET_RATE = 2e-3, 1e-2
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
    steps_in_epoch = 0

    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008  # nnU-Net's signature
    ) -> None:
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.given_options = Options.of(self.configuration_manager.configuration).model_dump(
            exclude_unset=True, exclude_none=True
        )
        self._adopt(self.default_options | self.given_options)
        for name in ATTRIBUTES:
            if (value := getattr(self.options, name)) is not None:
                setattr(self, name, value)
        if self.options.optimizer == "muon" and self.options.initial_lr is None:
            self.initial_lr = MUON_RATE

    def _adopt(self, options: dict[str, Any]) -> None:
        self.options = Options(**options)
        # The plans saved with the model name every value, so a later default cannot change it.
        for stored in (
            self.configuration_manager.configuration,
            self.plans_manager.plans["configurations"][self.configuration_name],
        ):
            stored["curvi"] = self.options.model_dump(exclude_none=True)

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        """A training keeps its optimizer, and those settings of its loss that the plans omit."""
        if not self.was_initialized:
            checkpoint = torch.load(filename_or_checkpoint, "cpu", weights_only=False, mmap=True)
            begun = stored_options(checkpoint)
            if begun.optimizer != self.options.optimizer:
                self.initial_lr = begun.initial_lr or (
                    MUON_RATE if begun.optimizer == "muon" else NNUNET_RATE
                )
            self._adopt(
                self.default_options
                | begun.of_loss()
                | self.given_options
                | {"optimizer": begun.optimizer}
            )
        super().load_checkpoint(filename_or_checkpoint)

    def initialize(self) -> None:
        self._seed()
        super().initialize()

    def on_epoch_start(self) -> None:
        self._seed(self.current_epoch + 1, self.local_rank)
        self.steps_in_epoch = 0
        super().on_epoch_start()

    def _seed(self, *place: int) -> None:
        """Each epoch has its own seed, so its patches depend on no network and no earlier stop."""
        if self.options.seed is not None:
            (state,) = np.random.SeedSequence([self.options.seed, *place]).generate_state(1)
            np.random.seed(state)  # noqa: NPY002  # nnU-Net draws from the global generator
            torch.manual_seed(int(state))

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        if self.options.optimizer == "sgd":
            return super().configure_optimizers()
        optimizer = (
            Muon(self.network, self.initial_lr)
            if self.options.optimizer == "muon"
            else torch.optim.AdamW(
                self.network.parameters(), self.initial_lr, weight_decay=self.weight_decay
            )
        )
        return optimizer, PolyLRScheduler(optimizer, self.initial_lr, self.num_epochs)

    def train_step(self, batch: dict) -> dict:
        # Muon's steps do not shrink with the gradient, so even a short schedule must end at zero.
        if self.options.optimizer == "muon":
            within = self.steps_in_epoch / self.num_iterations_per_epoch
            self.lr_scheduler.step(self.current_epoch + min(within, 1))
        self.steps_in_epoch += 1
        return super().train_step(batch)

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        *others, mirror_axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        if not self.options.mirroring:
            mirror_axes = self.inference_allowed_mirroring_axes = None
        return *others, mirror_axes
