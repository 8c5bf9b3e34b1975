"""The trainers that `nnUNetv2_train -tr NAME` finds. Their options are in the plans."""

from nnunet_curvi.trainers.base import CurviTrainer
from nnunet_curvi.trainers.htc import HTCTraining
from nnunet_curvi.trainers.networks import network_builder, with_connectivity_head, with_ssl_convs
from nnunet_curvi.trainers.reconnector import ReconnectorTraining

__all__ = ["HTCTrainer", "ReconnectorTrainer", "SSLHTCTrainer", "SSLTrainer"]


class SSLHTCTrainer(HTCTraining):
    """Strip convolutions and the topology loss."""

    build_network_architecture = network_builder(with_ssl_convs, with_connectivity_head)


class SSLTrainer(CurviTrainer):
    """Strip convolutions, with nnU-Net's loss."""

    build_network_architecture = network_builder(with_ssl_convs)


class HTCTrainer(HTCTraining):
    """The topology loss, on nnU-Net's network."""

    build_network_architecture = network_builder(with_connectivity_head)


class ReconnectorTrainer(ReconnectorTraining):
    """A reconnector for `curvi refine`, from a dataset that `curvi synth` wrote."""
