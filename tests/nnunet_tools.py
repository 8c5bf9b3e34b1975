"""nnU-Net's real commands and classes, called in this process to save their start-up."""

import json
import os
import sys
from contextlib import nullcontext
from importlib.metadata import entry_points
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool
from pathlib import Path
from unittest.mock import patch

import torch

BRIEF = {"num_epochs": 1, "num_iterations_per_epoch": 2, "num_val_iterations_per_epoch": 1}
# Their pools run none of our code, and each spawned process would import torch anew.
WITH_THREADS = ("nnUNetv2_plan_and_preprocess", "nnUNetv2_train")


def command(program, *arguments):
    (entry,) = entry_points(group="console_scripts", name=program)
    threads = patch.object(get_context("spawn"), "Pool", ThreadPool)
    pools = threads if program in WITH_THREADS else nullcontext()
    with patch.object(sys, "argv", [program, *map(str, arguments)]), pools:
        entry.load()()


def preprocess(dataset, *configurations):
    command(
        "nnUNetv2_plan_and_preprocess", "-d", dataset, "-c", *configurations, "-np", 1, "-npfp", 1
    )


def plans_file(dataset, name="nnUNetPlans"):
    return (
        next(Path(os.environ["nnUNet_preprocessed"]).glob(f"Dataset{dataset:03}_*"))
        / f"{name}.json"
    )


def edit_plans(dataset, name, changes, source="nnUNetPlans"):
    """Write plans in which each configuration named in `changes` is updated or added."""
    plans = json.loads(plans_file(dataset, source).read_text()) | {"plans_name": name}
    for configuration, values in changes.items():
        plans["configurations"].setdefault(configuration, {}).update(values)
    plans_file(dataset, name).write_text(json.dumps(plans))


def make_trainer(dataset, configuration, trainer="SSLHTCTrainer", source="nnUNetPlans", **options):
    from nnunetv2.run.run_training import get_trainer_from_args

    edit_plans(dataset, "brief", {configuration: {"curvi": BRIEF | options}}, source)
    return get_trainer_from_args(
        str(dataset), configuration, 0, trainer, "brief", device=torch.device("cpu")
    )


def load_predictor(model_folder):
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=torch.device("cpu"), use_mirroring=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model_folder), [0])
    return predictor


def open_branches(network):
    """Give the branches an output and bend their strips, or nothing would depend on them."""
    for name, parameter in network.named_parameters():
        if "expand" in name or "step_" in name:
            torch.nn.init.normal_(parameter, std=0.2)
