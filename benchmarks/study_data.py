"""The study's datasets, imported and planned through the installed commands."""

import json
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk
from scoring import data_folder

from nnunet_curvi.io.conversion import write_channels
from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.safely import read_json, replacing
from nnunet_curvi.nnunet.workspace import Workspace

# nnU-Net ends by predicting its validation cases. Nothing is chosen by them, so a scrap will do.
SCRAP = "scrap"


@dataclass(frozen=True)
class Task:
    number: int
    folder: str
    labels: str = "labels"
    configuration: str = "2d"
    epochs: int = 10
    patch_and_batch: tuple[list[int], int] | None = None  # in place of the `cpu` preset's
    predict_flags: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()  # training cases that nnU-Net's fold 0 leaves out

    def raw(self, work: Workspace) -> Path:
        return work.folder / f"raw/Dataset{self.number:03}_Vessels"

    @property
    def truth(self) -> Path:
        return data_folder() / self.folder / "test" / self.labels


TASKS = {
    "drive": Task(1, "drive"),
    "arcade": Task(
        2, "arcade", epochs=6, patch_and_batch=([192, 192], 2), predict_flags=("--disable_tta",)
    ),
    "vesselnn": Task(
        3,
        "vesselnn",
        configuration="3d_fullres",
        epochs=5,
        predict_flags=("--disable_tta",),
        held_out=("santos2015_mixedSizelowContrastVessels", "poon2015_plaqueVessels"),
    ),
    "artery_vein": Task(4, "drive", "artery_vein"),
}


def prepare(work: Workspace, task: Task) -> None:
    source, raw = data_folder() / task.folder, task.raw(work)
    if (raw / "imagesTs").exists():
        return
    if not raw.exists():
        images, labels = source / "train/images", source / "train" / task.labels
        work.run("curvi", "import", "-i", images, "-ref", labels, "-d", task.number)
    training = sorted(find_cases(raw / "labelsTr").keys() - {*task.held_out, SCRAP})
    (raw / "splits_final.json").write_text(json.dumps([{"train": training, "val": [SCRAP]}]))
    work.run("nnUNetv2_plan_and_preprocess", "-d", task.number, "-npfp", 1, "--no_pp")
    for file in raw.glob(f"*Tr/{training[0]}[._]*"):
        scrap = sitk.ReadImage(file)[200:264, 200:264]
        sitk.WriteImage(scrap, file.with_name(file.name.replace(training[0], SCRAP, 1)))
    work.run("nnUNetv2_preprocess", "-d", task.number, "-c", task.configuration, "-np", 1)
    description = read_json(raw / "dataset.json")
    channels, ending = len(description["channel_names"]), description["file_ending"]
    with replacing(raw / "imagesTs") as draft:
        for name, file in find_cases(source / "test/images").items():
            write_channels(read_image(file), channels, draft / name, ending)
