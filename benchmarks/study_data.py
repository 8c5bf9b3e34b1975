"""The study's datasets, imported and planned through the installed commands."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk
from scoring import data_folder

from nnunet_curvi.io.conversion import write_channels
from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.safely import copy_file, read_json, replacing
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
    patients: tuple[str, str] | None = None  # of a set of CT series: one to train on, one to test
    validates: bool = False  # scores `held_out` or every sixth training case, to choose settings
    import_flags: tuple[str, ...] = ()

    def raw(self, work: Workspace) -> Path:
        return work.folder / f"raw/Dataset{self.number:03}_Vessels"

    def splits(self, work: Workspace) -> Path:
        """The folder that holds `train` and `test`."""
        is_made = self.patients or self.validates
        return work.folder / f"splits{self.number}" if is_made else data_folder() / self.folder

    def truth(self, work: Workspace) -> Path:
        return self.splits(work) / "test" / self.labels


TASKS = {
    "drive": Task(1, "drive"),
    "arcade": Task(
        2, "arcade", epochs=100, patch_and_batch=([128, 128], 2), predict_flags=("--disable_tta",)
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
    "ircad": Task(
        5,
        "ircad",
        configuration="3d_fullres",
        epochs=5,
        predict_flags=("--disable_tta", "-step_size", "0.75"),
        patients=("17", "01"),
        import_flags=("--modality=CT",),
    ),
    "artery_vein_regions": Task(
        6,
        "drive",
        "artery_vein",
        import_flags=("--class=artery=1", "--class=vein=2", "--class=vessel=1,2,3"),
    ),
}
TASKS["ircad_reversed"] = replace(TASKS["ircad"], number=7, patients=("01", "17"))
TASKS["arcade_validation"] = replace(TASKS["arcade"], number=8, epochs=8, validates=True)
TASKS["drive_validation"] = replace(TASKS["arcade_validation"], number=9, folder="drive", epochs=5)
TASKS["vesselnn_validation"] = replace(TASKS["vesselnn"], number=10, validates=True)


def _convert_series(source: Path, patients: tuple[str, str], splits: Path) -> None:
    with replacing(splits) as draft:
        for split, patient in zip(("train", "test"), patients, strict=True):
            slices = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(source / "dicom" / patient)
            name = f"{patient}.nii.gz"
            copy_file(source / "labels" / name, draft / split / "labels" / name)
            (draft / split / "images").mkdir()
            sitk.WriteImage(sitk.ReadImage(slices), draft / split / "images" / name)


def _split_training_cases(source: Path, held_out: tuple[str, ...], splits: Path) -> None:
    scored = held_out or sorted(find_cases(source / "labels"))[::6]
    with replacing(splits) as draft:
        for kind in ("images", "labels"):
            for name, file in find_cases(source / kind).items():
                copy_file(file, draft / ("test" if name in scored else "train") / kind / file.name)


def prepare(work: Workspace, task: Task) -> None:
    source, raw = task.splits(work), task.raw(work)
    if (raw / "imagesTs").exists():
        return
    if task.patients and not source.exists():
        _convert_series(data_folder() / task.folder, task.patients, source)
    if task.validates and not source.exists():
        _split_training_cases(data_folder() / task.folder / "train", task.held_out, source)
    if not raw.exists():
        images, labels = source / "train/images", source / "train" / task.labels
        work.run(
            "curvi", "import", "-i", images, "-ref", labels, "-d", task.number, *task.import_flags
        )
    training = sorted(find_cases(raw / "labelsTr").keys() - {*task.held_out, SCRAP})
    (raw / "splits_final.json").write_text(json.dumps([{"train": training, "val": [SCRAP]}]))
    work.run("nnUNetv2_plan_and_preprocess", "-d", task.number, "-npfp", 1, "--no_pp")
    for file in raw.glob(f"*Tr/{training[0]}[._]*"):
        scrap = sitk.ReadImage(file)[200:264, 200:264]
        sitk.WriteImage(scrap, file.with_name(file.name.replace(training[0], SCRAP, 1)))
    work.run("nnUNetv2_preprocess", "-d", task.number, "-c", task.configuration, "-np", 1)
    description = read_json(raw / "dataset.json")
    channels, suffix = len(description["channel_names"]), description["file_ending"]
    with replacing(raw / "imagesTs") as draft:
        for name, file in find_cases(source / "test/images").items():
            write_channels(read_image(file), channels, draft / name, suffix)
