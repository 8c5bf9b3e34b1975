"""nnU-Net's three folders, found without its slow imports."""

import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pnp_postprocess.core.errors import InputError

FINAL_CHECKPOINT = "checkpoint_final.pth"
DATASET_NUMBERS = range(1000)  # folder names have three digits for it


def root(variable: str) -> Path:
    if not os.environ.get(variable):
        raise InputError(
            f"The variable {variable} is not set. Set it as for nnU-Net: export {variable}=FOLDER"
        )
    return Path(os.environ[variable])


def _matches(variable: str, dataset: str) -> list[Path]:
    prefix = f"Dataset{int(dataset):03}_" if dataset.isdecimal() else None
    folders = sorted(root(variable).glob("Dataset*"))
    return [
        f
        for f in folders
        if f.is_dir() and (f.name.startswith(prefix) if prefix else f.name == dataset)
    ]


def dataset_folder(variable: str, dataset: int | str) -> Path:
    """The folder of a dataset, given by number or by name, under one of nnU-Net's variables."""
    found = _matches(variable, str(dataset))
    if len(found) > 1:
        raise InputError(
            f"{' and '.join(map(str, found))} have the same number. Give -d the full name."
        )
    if not found:
        earlier_step = {
            "nnUNet_preprocessed": f"run nnUNetv2_plan_and_preprocess -d {dataset} first",
            "nnUNet_results": "train with nnUNetv2_train first",
        }.get(variable, "make the dataset first")
        raise InputError(f"{root(variable)} has no dataset {dataset}. Check -d, or {earlier_step}.")
    return found[0]


def new_dataset_folder(number: int, name: str) -> Path:
    if number not in DATASET_NUMBERS:
        raise InputError(f"A dataset's number is from 0 to {DATASET_NUMBERS[-1]}, not {number!r}.")
    if not name.replace("_", "").replace("-", "").isalnum():
        raise InputError(f"A dataset's name takes letters, digits, - and _ only, not {name!r}.")
    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        if os.environ.get(variable) and (taken := _matches(variable, str(number))):
            raise InputError(f"The number {number} is taken by {taken[0]}. Choose another with -d.")
    return root("nnUNet_raw") / f"Dataset{number:03}_{name}"


def model_folder(
    dataset: int | str, trainer: str | None, plans: str | None, configuration: str | None
) -> Path:
    """The folder of the one trained model that fits. None matches any name."""
    results = dataset_folder("nnUNet_results", dataset)
    trained = sorted(
        folder for folder in results.glob("*__*__*") if (folder / "plans.json").exists()
    )
    wanted = (trainer, plans, configuration)
    found = [
        f
        for f in trained
        if all(w in (None, part) for w, part in zip(wanted, f.name.split("__", 2), strict=True))
    ]
    if len(found) != 1:
        choices = "".join(
            "\n  -tr {} -p {} -c {}".format(*f.name.split("__", 2)) for f in found or trained
        )
        problem = "several such models" if found else "no such model"
        raise InputError(
            f"{results} has {problem}. Name one of those trained:{choices or ' none yet'}"
        )
    return found[0]


def model_folders(
    folders: str | PathLike[str] | Sequence[str | PathLike[str]] | None,
    dataset: int | str | None,
    trainers: str | Sequence[str] | None,
    plans: str | Sequence[str] | None,
    configurations: str | Sequence[str] | None,
) -> list[Path]:
    """The models named by their folders, or by dataset and names. Lists of names pair up."""
    names = [_listed(given) for given in (trainers, plans, configurations)]
    if bool(folders) == (dataset is not None) or (folders and any(names)):
        raise InputError("Name the model with either -m, or -d with any of -tr, -p and -c.")
    if dataset is None:
        found = [Path(folder).absolute() for folder in _listed(folders)]
        for folder in found:
            if not (folder / "plans.json").exists():
                raise InputError(
                    f"{folder} has no plans.json. Give -m the folder that holds fold_0 or fold_all."
                )
    else:
        count = max(1, *map(len, names))
        if any(1 < len(given) < count for given in names):
            raise InputError(
                f"For {count} models, give each of -tr, -p and -c once or {count} times."
            )
        columns = (given if len(given) == count else (given or [None]) * count for given in names)
        found = [model_folder(dataset, *model) for model in zip(*columns, strict=True)]
    return list(dict.fromkeys(found))


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | PathLike) else list(given or ())


def chosen_folds(model: Path, wanted: Sequence[int | str] | None, needed: str) -> list[str]:
    """The folds asked for, or the numbered ones that hold `needed`, or else fold `all`."""
    done = sorted(
        f.parent.name.removeprefix("fold_") for f in model.glob("fold_*/*") if f.name == needed
    )
    folds = [str(fold) for fold in wanted or ()] or [fold for fold in done if fold != "all"] or done
    for fold in folds or ["0"]:
        if fold not in done:
            raise InputError(
                f"{model / f'fold_{fold}' / needed} does not exist. Finish that training, or name "
                "other folds with -f."
            )
    return folds
