"""Each page's commands, run in order on tiny data. Only schedule and device are changed."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunet_tools import BRIEF, command, edit_plans, plans_file, preprocess
from nnunetv2.run.run_training import get_trainer_from_args
from PIL import Image
from shapes import cut_tube

from nnunet_curvi.io.formats.nifti import write_nifti

ROOT = Path(__file__).parents[1]
PAGES = (
    "README.md",
    "docs/evaluation.md",
    "docs/postprocessing.md",
    "docs/measurement.md",
    "docs/segmentation.md",
)
# CI installs and tests in this way, and another test runs the demo.
INSTALLING = "pip install"
# What the commands without -o must write.
PRODUCTS = {
    "import": "raw/*/dataset.json",
    "synth": "raw/*/dataset.json",
    "plan": "preprocessed/*/*.json",
    "determine": "postprocessing.pkl",
}


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def modification_times():
    return {file: file.stat().st_mtime_ns for file in Path().rglob("[!.]*") if file.is_file()}


def commands_of(page):
    lines = "".join(blocks_of(page, "bash")).splitlines()
    return [shlex.split(line, comments=True) for line in lines if not line.startswith(INSTALLING)]


def run(curvi, program, *arguments):
    def value(flag, otherwise):
        return arguments[arguments.index(flag) + 1] if flag in arguments else otherwise

    if program == "nnUNetv2_train":
        plans = value("-p", "nnUNetPlans")
        planned = json.loads(plans_file(int(arguments[0]), plans).read_text())["configurations"]
        options = planned[arguments[1]].get("curvi", {}) | BRIEF
        edit_plans(int(arguments[0]), plans, {arguments[1]: {"curvi": options}}, plans)
        command(program, *arguments, "-device", "cpu")
    elif program == "curvi":
        shutil.rmtree(value("-o", "nowhere"), ignore_errors=True)  # each example stands alone
        earlier = modification_times()
        curvi(*arguments, *["--cases", 3] * (arguments[0] == "synth"))
        written = [file for file, _ in modification_times().items() - earlier.items()]
        if output := value("-o", None):
            assert any(file.is_relative_to(output) for file in written), arguments
        else:
            assert any(file.match(PRODUCTS[arguments[0]]) for file in written), arguments
    else:
        command(program, *arguments, "-np", 1, "-npfp", 1)


@pytest.fixture
def empty_workspace(workspace):
    for folder in workspace.folder.iterdir():
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
    for folder in ("raw", "preprocessed", "results"):
        Path(folder).mkdir()


def test_every_page_with_commands_is_run():
    pages = {"README.md", *(f"docs/{file.name}" for file in ROOT.glob("docs/*.md"))}
    elsewhere = {"docs/models.md", "docs/training.md", "docs/dicom.md"}  # the last in test_dicom.py
    assert set(filter(commands_of, pages)) == {*PAGES, *elsewhere}


def test_pages_for_a_user_with_a_dataset_of_volumes(empty_workspace, curvi):
    rng, whole = np.random.default_rng(0), cut_tube(3, gap=0)[6:-6, 6:-6]
    for case in range(5):
        write_nifti(np.float32(whole + rng.normal(0, 0.1, whole.shape)), Path(f"all/{case}.nii.gz"))
        write_nifti(whole, Path(f"all_labels/{case}.nii.gz"))
    curvi("import", "-i", "all", "-ref", "all_labels", "-d", 1)
    preprocess(1, "3d_fullres")
    cut = cut_tube(3)[6:-6, 6:-6]
    files = {"images": np.float32(whole), "labels": whole, "fields_of_view": np.ones_like(whole)}
    for folder, array in (files | dict.fromkeys(("predictions", "stock", "ours"), cut)).items():
        write_nifti(array, Path(folder, "case.nii.gz"))
    Path("decisions.csv").write_text("case,id,decision\n")
    stock = get_trainer_from_args("1", "3d_fullres", 0, device=torch.device("cpu"))
    vars(stock).update(BRIEF)
    stock.run_training()
    for page in PAGES:
        for words in commands_of(page):
            run(curvi, *words)
    snippets = blocks_of("docs/python.md", "python")
    assert snippets
    for snippet in snippets:
        exec(snippet, {})
    for words in commands_of("docs/models.md"):
        run(curvi, *words)


def test_from_folders_to_a_report(empty_workspace, curvi):
    rng, whole = np.random.default_rng(0), cut_tube(2, gap=0)
    for split, numbers in (("training", range(21, 26)), ("test", (1,))):
        for folder in ("images", "1st_manual"):
            Path(split, folder).mkdir(parents=True)
        for number in numbers:
            colours = rng.integers(50, size=(*whole.shape, 3)) + 100 * whole[..., None]
            Image.fromarray(np.uint8(colours)).save(f"{split}/images/{number:02}_{split}.tif")
            Image.fromarray(whole).save(f"{split}/1st_manual/{number:02}_manual1.gif")
    for words in commands_of("docs/training.md"):
        run(curvi, *words)
    assert Path("scores/report.html").exists()
