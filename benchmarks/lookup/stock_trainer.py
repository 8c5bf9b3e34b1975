from nnunet_curvi.trainers.base import CurviTrainer


class StockTrainer(CurviTrainer):
    """nnU-Net's network, loss and optimizer, with the schedule and seed of the plans."""

    default_options = {"optimizer": "sgd"}
