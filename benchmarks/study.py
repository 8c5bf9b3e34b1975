"""Train on real data with the `cpu` preset, predict the test split, reconnect, and score.

    CURVI_DATA=... python benchmarks/train_and_reconnect.py drive --work FOLDER

Everything goes through the installed commands. A second call resumes where the first stopped.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path

from scoring import data_folder, score_folder
from timing import hardware

from nnunet_curvi.console import print_table
from nnunet_curvi.files.cases import find_cases
from nnunet_curvi.files.conversion import write_channels
from nnunet_curvi.files.formats import read_image
from nnunet_curvi.workspace import Workspace


@dataclass(frozen=True)
class Task:
    number: int
    folder: str
    labels: str = "labels"
    configuration: str = "2d"
    fold: str = "all"
    epochs: int = 10
    predict_flags: tuple[str, ...] = ()
    description: dict = field(default_factory=dict)  # replaces entries of dataset.json
    validation: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


TASKS = {
    "drive": Task(1, "drive"),
    "arcade": Task(2, "arcade", fold="0"),
    # The four training cases of nnU-Net's fold 0. Its other validation case takes an hour.
    "vesselnn": Task(
        3,
        "vesselnn",
        configuration="3d_fullres",
        fold="0",
        epochs=5,
        predict_flags=("--disable_tta",),
        validation=("santos2015_mixedSizelowContrastVessels",),
        left_out=("poon2015_plaqueVessels",),
    ),
    "artery_vein": Task(4, "drive", "artery_vein", fold="0"),
    "artery_vein_regions": Task(
        5,
        "drive",
        "artery_vein",
        fold="0",
        description={
            "labels": {"background": 0, "artery": [1, 3], "vein": [2, 3]},
            "regions_class_order": [1, 2],
        },
    ),
}


def prepare(work: Workspace, task: Task) -> None:
    source, raw = data_folder() / task.folder, work.folder / f"raw/Dataset{task.number:03}_Vessels"
    if not raw.exists():
        work.run(
            "curvi",
            "import",
            "-i",
            source / "train/images",
            "-ref",
            source / "train" / task.labels,
            "-d",
            task.number,
        )
    description = json.loads((raw / "dataset.json").read_text()) | task.description
    (raw / "dataset.json").write_text(json.dumps(description))
    if task.validation:
        training = sorted(find_cases(raw / "labelsTr").keys() - {*task.validation, *task.left_out})
        (raw / "splits_final.json").write_text(
            json.dumps([{"train": training, "val": task.validation}])
        )
    if not (raw / "imagesTs").exists():
        work.run(
            "nnUNetv2_plan_and_preprocess",
            "-d",
            task.number,
            "-c",
            task.configuration,
            "-np",
            2,
            "-npfp",
            2,
        )
        for name, file in find_cases(source / "test/images").items():
            write_channels(
                read_image(file),
                len(description["channel_names"]),
                raw / "imagesTs" / name,
                description["file_ending"],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--trainer", default="SSLHTCTrainer")
    parser.add_argument("--set", action="append", default=[], help="an option, as for curvi plan")
    parser.add_argument("--name", default="curviPlans", help="of the plans; one per set of options")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    task, work = TASKS[args.task], Workspace(args.work, workers=2)
    print(hardware(args.device))
    prepare(work, task)

    settings = [f"--set={setting}" for setting in (f"num_epochs={task.epochs}", *args.set)]
    model = (
        "-d",
        task.number,
        "-c",
        task.configuration,
        "-tr",
        args.trainer,
        "-p",
        args.name,
        "-f",
        task.fold,
    )
    out = work.folder / f"{args.task}-{args.trainer}-{args.name}"
    results = {name: out / name for name in ("predicted", "postprocessed", "refined")}
    work.run(
        "curvi",
        "plan",
        "-d",
        task.number,
        "--preset",
        "cpu",
        "-overwrite_plans_name",
        args.name,
        *settings,
    )
    if not results["predicted"].exists():
        work.run(
            "nnUNetv2_train",
            task.number,
            task.configuration,
            task.fold,
            *model[4:8],
            "-device",
            args.device,
            "--npz",
            "--c",
        )
    work.run(
        "nnUNetv2_predict",
        "-i",
        f"raw/Dataset{task.number:03}_Vessels/imagesTs",
        "-o",
        results["predicted"],
        *model,
        *task.predict_flags,
        "-device",
        args.device,
        "--save_probabilities",
        "--continue_prediction",
        "-npp",
        0,
        "-nps",
        0,
    )
    print(work.run("curvi", "determine", *model, "-o", out))
    work.run(
        "nnUNetv2_apply_postprocessing",
        "-i",
        results["predicted"],
        "-o",
        results["postprocessed"],
        "-pp_pkl_file",
        out / "postprocessing.pkl",
        "-np",
        2,
    )
    work.run("curvi", "refine", "-i", results["predicted"], "-o", results["refined"])

    truth = data_folder() / task.folder / "test" / task.labels
    rows = [
        {"result": name, **row}
        for name, folder in results.items()
        for row in score_folder(folder, truth, before=results["predicted"])
    ]
    print_table(f"{args.trainer} on {args.task}", rows)


if __name__ == "__main__":
    main()
