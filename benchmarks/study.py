"""Train each trainer for the same time, with the same patches, and score it on the test split.

    CURVI_DATA=... python benchmarks/study.py FOLDER [--tasks drive] [--preset gpu --device cuda]

Everything goes through the installed commands. A second call resumes where the first stopped.
"""

import argparse
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scoring import score_folder
from study_data import TASKS, prepare
from timing import hardware

from nnunet_curvi.cli.console import print_table, show_log
from nnunet_curvi.io.safely import read_json, write_json
from nnunet_curvi.nnunet.workspace import Workspace

STEPS_PER_EPOCH = 250
FINETUNED = "finetuned"  # from the stock model of the same seed
# A step of ours takes about this many of stock's. The tables' minutes show how near that came.
RIVALS_STEPS = 1.5
RIVALS: dict[str, tuple[str, dict]] = {
    "stock": ("StockTrainer", {}),
    "stock-muon": ("StockTrainer", {"optimizer": "muon"}),
    "skeleton-recall": ("SkeletonRecallTrainer", {}),
    "SCNP": ("SCNPTrainer", {}),
}
VARIANTS = RIVALS | {
    "SSLHTC": ("WatchedTrainer", {}),
    "SSLHTC-sgd": ("WatchedTrainer", {"optimizer": "sgd"}),
    "SSLHTC-replace": ("WatchedTrainer", {"ssl_placement": "replace"}),
    "SSLHTC-frozen": ("WatchedTrainer", {"ssl_learn_offsets": False}),
    "3x3-branches": ("PlainBranchTrainer", {}),
    "HTC": ("WatchedTrainer", {"ssl_branch_stages": []}),
    "fast-offsets": ("FastOffsetsTrainer", {}),
    "bent-start": ("BentStartTrainer", {}),
    "short-strips": ("WatchedTrainer", {"ssl_length": 9}),
    "long-strips": ("WatchedTrainer", {"ssl_length": 33}),
    "guided-offsets": ("GuidedOffsetsTrainer", {}),
    "thin-sampling": ("ThinSamplingTrainer", {}),
    "radius-weighted": ("RadiusWeightedTrainer", {}),
    "no-connectivity": ("WatchedTrainer", {"connectivity_weight": 0}),
    "heavy-centerline": ("WatchedTrainer", {"centerline_weight": 1}),
    FINETUNED: ("WatchedTrainer", {}),
}
SHOWN = ("dice", "cldice", "b0", "b0_raw", "b1", "reach")
WATCHED = ("convolutions", "offsets", "saturated")


def minutes(runs: list[dict]) -> float:
    """The training time at the pace of the quickest epoch, since other work only slows one."""
    return min(run["minutes"] for run in runs)


@dataclass
class Study:
    work: Workspace
    preset: str
    epochs: int | None
    device: str
    seeds: list[int]

    def folder(self, name: str, variant: str, seed: int) -> Path:
        return self.work.folder / f"{name}-{self.preset}{self.epochs or ''}-{variant}-{seed}"

    def results(self, name: str, variant: str) -> list[dict]:
        return [self._result(name, variant, seed) for seed in self.seeds]

    def _result(self, name: str, variant: str, seed: int) -> dict:
        """The scores and training time of one run, which is made if it is missing."""
        stored = self.folder(name, variant, seed) / "result.json"
        if not stored.exists():
            write_json(stored, self._run(name, variant, seed))
        return read_json(stored)

    def _schedule(self, name: str, variant: str, seed: int) -> dict:
        epochs = self.epochs or (TASKS[name].epochs if self.preset == "cpu" else 1000)
        if variant in RIVALS:
            epochs = math.ceil(epochs * RIVALS_STEPS)
        schedule = {"num_val_iterations_per_epoch": 1, "seed": seed}
        return schedule if variant == FINETUNED else schedule | {"num_epochs": epochs}

    def _plan(self, name: str, variant: str, seed: int) -> None:
        task, plans = TASKS[name], self.folder(name, variant, seed).name
        options = self._schedule(name, variant, seed) | VARIANTS[variant][1]
        settings = [f"--set={key}={json.dumps(value)}" for key, value in options.items()]
        preset = ["--preset", self.preset]
        if variant == FINETUNED:
            self._result(name, "stock", seed)
            stock = self.folder(name, "stock", seed).name
            preset = ["--preset", "finetune", "--from", "StockTrainer", "-p", stock]
        self.work.run(
            "curvi", "plan", "-d", task.number, *preset, "-overwrite_plans_name", plans, *settings
        )
        if self.preset == "cpu" and task.patch_and_batch:
            file = self.work.folder / "preprocessed" / task.raw(self.work).name / f"{plans}.json"
            content = read_json(file)
            configuration = content["configurations"][task.configuration]
            configuration["patch_size"], configuration["batch_size"] = task.patch_and_batch
            write_json(file, content)

    def _run(self, name: str, variant: str, seed: int) -> dict:
        task, work, out = TASKS[name], self.work, self.folder(name, variant, seed)
        trainer = VARIANTS[variant][0]
        prepare(work, task)
        self._plan(name, variant, seed)
        model = ("-tr", trainer, "-p", out.name, "-device", self.device)
        # Only without workers do the patches follow from the seed. A GPU cannot wait for that.
        serial = {"nnUNet_n_proc_DA": "0"} if self.device == "cpu" else {}
        work.run("nnUNetv2_train", task.number, task.configuration, 0, *model, "--c", **serial)
        predicted = out / "predicted"
        work.run(
            "nnUNetv2_predict", "-i", task.raw(work) / "imagesTs", "-o", predicted,
            "-d", task.number, "-c", task.configuration, "-f", 0, *model, *task.predict_flags,
            "--save_probabilities", "--continue_prediction", "-npp", 0, "-nps", 0,
        )  # fmt: skip

        (checkpoint,) = work.folder.glob(f"results/*/*__{out.name}__*/fold_0/checkpoint_final.pth")
        log = torch.load(checkpoint, "cpu", weights_only=False)["logging"]
        seconds = np.subtract(log["epoch_end_timestamps"], log["epoch_start_timestamps"])
        return {
            "steps": len(seconds) * STEPS_PER_EPOCH,
            "minutes": len(seconds) * seconds.min() / 60,
            "weights": {name: log[name] for name in WATCHED if name in log},
            "predicted": score_folder(predicted, task.truth(work)),
        }


def mean_and_spread(values: list[float]) -> str:
    return f"{np.mean(values):.2f}" + f" ± {np.ptp(values) / 2:.2f}" * (len(values) > 1)


def rows(results: dict[str, list[dict]]) -> Iterator[dict]:
    for variant, runs in results.items():
        for seeds in zip(*(run["predicted"] for run in runs), strict=True):
            yield {
                "trainer": variant,
                "class": seeds[0]["class"],
                "steps": runs[0]["steps"],
                "minutes": minutes(runs),
                **{key: mean_and_spread([scores[key] for scores in seeds]) for key in SHOWN},
            }


def weight_rows(results: dict[str, list[dict]]) -> Iterator[dict]:
    """What `WatchedTrainer` logged, as means over each fifth of the first seed's training."""
    for variant, (run, *_) in results.items():
        for name, history in run["weights"].items():
            parts = np.array_split(history, min(5, len(history)))
            means = ", ".join(f"{part.mean():.3f}" for part in parts)
            yield {"trainer": variant, "of": name, "over the training": means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS)[:3])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=[*RIVALS, "SSLHTC"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--preset", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--epochs", type=int, help="default: 5 to 10, or 1000 with the gpu preset")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 12))
    args = parser.parse_args()
    os.environ["nnUNet_extTrainer"] = str(Path(__file__).resolve().with_name("lookup"))
    show_log()
    work = Workspace(args.folder, workers=args.workers)
    study = Study(work, args.preset, args.epochs, args.device, args.seeds)
    print(hardware(args.device))
    for name in args.tasks:
        results = {variant: study.results(name, variant) for variant in args.variants}
        print_table(name, list(rows(results)))
        if watched := list(weight_rows(results)):
            print_table(f"{name}, weights", watched)


if __name__ == "__main__":
    main()
