"""What all our trainers share: they obey the options in the plans."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunet_curvi.trainers.muon import Muon
from nnunet_curvi.trainers.networks import with_planned_defaults
from nnunet_curvi.trainers.options import Options, stored_options
from nnunet_curvi.trainers.transfer import continue_model, make_branches_optional
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch.utils.hooks import RemovableHandle

MUON_RATE = 2e-3
NNUNET_RATE = 1e-2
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
    is_resumed = False
    was_initialized: bool
    optional_branches: RemovableHandle | None = None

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
        self._adopt(self.default_options | self._network_of_other_folds() | self.given_options)
        for name in ATTRIBUTES:
            if (value := getattr(self.options, name)) is not None:
                setattr(self, name, value)
        if self.options.optimizer == "muon" and self.options.initial_lr is None:
            self.initial_lr = MUON_RATE

    def _network_of_other_folds(self) -> dict[str, Any]:
        """All folds share one plans.json, so a new fold must not change the network in it."""
        if self.output_folder_base is None:
            return {}
        model = Path(self.output_folder_base)
        folds = {file.parent for file in model.glob("fold_*/checkpoint_*.pth")}
        if not folds - {Path(self.output_folder)} or not (model / "plans.json").exists():
            return {}
        saved = PlansManager(str(model / "plans.json")).get_configuration(self.configuration_name)
        return with_planned_defaults(Options.of(saved.configuration), saved).of_network()

    def _adopt(self, options: dict[str, Any]) -> None:
        self.options = with_planned_defaults(Options(**options), self.configuration_manager)
        # The plans saved with the model name every value, so a later default cannot change it.
        for stored in (
            self.configuration_manager.configuration,
            self.plans_manager.plans["configurations"][self.configuration_name],
        ):
            stored["curvi"] = self.options.model_dump(exclude_none=True)

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        """A training keeps its network, its optimizer, and what the plans omit of its loss."""
        if isinstance(filename_or_checkpoint, dict):  # nnU-Net 2.8.1 itself loads only files
            with tempfile.TemporaryDirectory() as folder:
                torch.save(filename_or_checkpoint, file := Path(folder, "checkpoint.pth"))
                CurviTrainer.load_checkpoint(self, file)
            return
        filename = os.fspath(filename_or_checkpoint)
        begun = stored_options(torch.load(filename, "meta", weights_only=False))
        begun = with_planned_defaults(begun, self.configuration_manager)
        kept = begun.of_network() | {"optimizer": begun.optimizer}
        self.is_resumed = True
        if not self.was_initialized or kept != self.options.model_dump(include=set(kept)):
            if begun.optimizer != self.options.optimizer:
                self.initial_lr = begun.initial_lr or (
                    MUON_RATE if begun.optimizer == "muon" else NNUNET_RATE
                )
            # A reconnector begun on single passes must not come to count as trained on iterates.
            earlier = begun.of_loss() | {"passes_per_pair": begun.passes_per_pair}
            self._adopt(self.default_options | earlier | self.given_options | kept)
            self.was_initialized = False
        super().load_checkpoint(filename)

    def initialize(self) -> None:
        self._seed()
        super().initialize()
        network: Any = getattr(
            self.network, "module", self.network
        )  # within DistributedDataParallel
        network = getattr(network, "_orig_mod", network)  # within torch.compile
        if self.options.finetune_from and not self.is_resumed:
            self.print_to_log_file(f"Continuing {continue_model(network, self)}")
        self.optional_branches = network.register_state_dict_post_hook(make_branches_optional)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.optional_branches is not None:
            self.optional_branches.remove()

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
        if self.options.mirroring is not True:
            mirror_axes = tuple(self.options.mirroring or ()) or None
            self.inference_allowed_mirroring_axes = mirror_axes
        return *others, mirror_axes
