"""Our trainers' own `train_step` and their networks' inference, over stock's in the same run.

python benchmarks/training_step.py [--device cuda] [--plans 2d 3d] [--shrink 2]

On CUDA a step runs as nnU-Net runs it: compiled, under autocast, with a gradient scaler. It holds
the loss and the optimizer, and not the data loader. The images are synthetic vessels.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from networks import PLANS, configuration, trainer_class
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from timing import hardware
from torch.nn import functional

from nnunet_curvi.htc.targets import Target
from pnp_postprocess.reconnector.synth import random_pair

VARIANTS = {
    "stock": ("nnUNetTrainer", {}),
    "SSLHTC": ("SSLHTCTrainer", {}),
    "HTC": ("HTCTrainer", {}),
    "SSL": ("SSLTrainer", {}),
    "SSLHTC-replace": ("SSLHTCTrainer", {"ssl_placement": "replace"}),
}
TILE = {2: 256, 3: 64}  # the edge of the synthetic block that is repeated to fill a patch


def make_trainer(plan: str, variant: str, patch: list[int], device: str) -> nnUNetTrainer:
    name, options = VARIANTS[variant]
    settings = configuration(plan, options) | {"patch_size": patch}
    plans = {
        "dataset_name": "Dataset001_Timing",
        "plans_name": f"{plan}-{variant}",
        "configurations": {"timed": settings},
        "continue_training": False,
    }
    description = {
        "channel_names": dict.fromkeys(range(PLANS[plan].batch[1]), "image"),
        "labels": {"background": 0, "vessel": 1},
    }
    trainer = trainer_class(name)(plans, "timed", 0, description, torch.device(device))
    data = Path(trainer.preprocessed_dataset_folder)
    data.mkdir(parents=True, exist_ok=True)
    (data / "case.b2nd").touch()  # nnU-Net looks for one, to tell its format
    trainer.initialize()
    for key, parameter in trainer.network.named_parameters():
        if "step_" in key:  # straight strips would flatter the cache
            torch.nn.init.normal_(parameter, std=0.3)
    return trainer


def make_batch(trainer: nnUNetTrainer) -> dict:
    patch = trainer.configuration_manager.patch_size
    edge = TILE[len(patch)]
    tiles = [
        random_pair(np.random.default_rng(case), (edge,) * len(patch))[1]
        for case in range(trainer.batch_size)
    ]
    filled = np.tile(np.stack(tiles)[:, None], [1, 1, *(-(-size // edge) for size in patch)])
    labels = torch.from_numpy(filled[(..., *map(slice, patch))]).float()
    targets = [
        functional.interpolate(labels, scale_factor=[float(s) for s in scale]).short()
        for scale in trainer._get_deep_supervision_scales()
    ]
    if hasattr(trainer, "htc_loss"):
        targets.append(Target(targets[0], regions=False, ignore_label=None).skeleton())
    data = labels + 0.5 * torch.randn(len(labels), trainer.num_input_channels, *patch)
    if trainer.device.type == "cuda":  # as nnU-Net's loader delivers them
        return {"data": data.pin_memory(), "target": [target.pin_memory() for target in targets]}
    return {"data": data, "target": targets}


def jobs(trainer: nnUNetTrainer) -> list[Callable[[], object]]:
    """A step, its network's part, and an inference. Each reads a result, so waits for a GPU."""
    batch = make_batch(trainer)
    network = getattr(
        trainer.network, "_orig_mod", trainer.network
    )  # the predictor does not compile
    x = batch["data"][:1].to(trainer.device)

    def step() -> None:
        network.train()
        assert np.isfinite(trainer.train_step(batch)["loss"])

    def forward_and_backward() -> None:
        with torch.autocast(x.device.type, enabled=x.is_cuda):
            outputs = trainer.network.train()(batch["data"].to(x.device))
        sum(output.float().mean() for output in outputs).backward()
        next(network.parameters()).grad.sum().item()

    def inference() -> None:
        with torch.no_grad(), torch.autocast(x.device.type, enabled=x.is_cuda):
            network.eval()(x)[0].sum().item()

    return [step, forward_and_backward, inference]


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plans", nargs="+", choices=PLANS, default=["small", "2d", "3d"])
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS)[1:], default=["SSLHTC"])
    parser.add_argument("--shrink", type=int, default=1, help="divides a large patch's edges")
    parser.add_argument("--repeats", type=int, default=4)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(hardware(args.device))
    print("| Plan | Trainer | Whole step | Network alone | Inference |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(nnUNet_preprocessed=folder, nnUNet_results=folder)
        for plan in args.plans:
            patch = [
                size // (1 if plan == "small" else args.shrink) for size in PLANS[plan].batch[2:]
            ]
            with contextlib.redirect_stdout(io.StringIO()):
                stock = jobs(make_trainer(plan, "stock", patch, args.device))
            for variant in args.variants:
                with contextlib.redirect_stdout(io.StringIO()):
                    ours = jobs(make_trainer(plan, variant, patch, args.device))
                # In turns, so that a busy moment slows both. The best leaves out the compilation.
                rounds = [[seconds(job) for job in (*stock, *ours)] for _ in range(args.repeats)]
                base, own = np.min(rounds, axis=0).reshape(2, -1)
                cells = (f"{o / b:.2f}x of {b:.3g} s |" for b, o in zip(base, own, strict=True))
                print(f"| {plan} | {variant} |", *cells, flush=True)


if __name__ == "__main__":
    main()
