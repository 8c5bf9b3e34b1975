"""Plans as nnU-Net makes them for large images, and each trainer's network for them."""

from typing import NamedTuple

from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from torch import nn

from nnunet_curvi import trainers

FEATURES_2D = (32, 64, 128, 256, 512, 512, 512, 512)
FEATURES_3D = (32, 64, 128, 256, 320, 320)
RESIDUAL_BLOCKS = (1, 3, 4, 6, 6, 6, 6, 6)


class Plan(NamedTuple):
    features: tuple[int, ...]
    batch: tuple[int, ...]  # the input's shape
    residual: bool = False
    flat_stages: int = 0  # the first ones, which neither convolve nor pool across slices


PLANS = {
    "small": Plan((16, 32, 64, 128), (4, 3, 128, 128)),
    "2d": Plan(FEATURES_2D, (12, 1, 512, 512)),
    "3d": Plan(FEATURES_3D, (2, 1, 128, 128, 128)),
    "resenc-2d": Plan(FEATURES_2D, (12, 1, 512, 512), residual=True),
    "resenc-3d": Plan(FEATURES_3D, (2, 1, 128, 128, 128), residual=True),
    "thick-slices": Plan(FEATURES_3D, (2, 1, 40, 224, 224), flat_stages=2),
}


def configuration(name: str, options: dict) -> dict:
    plan = PLANS[name]
    ndim, stages = len(plan.batch) - 2, len(plan.features)
    depths = (
        {"n_blocks_per_stage": RESIDUAL_BLOCKS[:stages], "n_conv_per_stage_decoder": 1}
        if plan.residual
        else {"n_conv_per_stage": 2, "n_conv_per_stage_decoder": 2}
    )
    kind = "ResidualEncoderUNet" if plan.residual else "PlainConvUNet"
    kernels = [[1, 3, 3] if stage < plan.flat_stages else [3] * ndim for stage in range(stages)]
    return {
        "batch_size": plan.batch[0],
        "patch_size": list(plan.batch[2:]),
        "batch_dice": True,
        "data_identifier": "data",
        "curvi": options,
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{kind}",
            "arch_kwargs": {
                "n_stages": stages,
                "features_per_stage": plan.features,
                "conv_op": f"torch.nn.Conv{ndim}d",
                "kernel_sizes": kernels,
                "strides": [[1] * ndim, *([(k + 1) // 2 for k in size] for size in kernels[:-1])],
                "conv_bias": True,
                "norm_op": f"torch.nn.InstanceNorm{ndim}d",
                "norm_op_kwargs": {"affine": True},
                "nonlin": "torch.nn.LeakyReLU",
                "nonlin_kwargs": {"inplace": True},
                **depths,
            },
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        },
    }


def trainer_class(name: str) -> type[nnUNetTrainer]:
    return nnUNetTrainer if name == "nnUNetTrainer" else getattr(trainers, name)


def build(plan: str, trainer: str, options: dict) -> nn.Module:
    manager = ConfigurationManager(configuration(plan, options))
    return trainer_class(trainer).build_network_architecture(None, manager, PLANS[plan].batch[1], 2)
