import json
from pathlib import Path

import numpy as np
import pytest
from nnunet_tools import command, edit_plans, plans_file
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from shapes import tube

from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.planning.memory import memory_ratio, step_bytes

DATASET = {
    "channel_names": {"0": "CT"},
    "labels": {"background": 0, "vessel": 1},
    "numTraining": 2,
    "file_ending": ".nii.gz",
}


@pytest.fixture(scope="module", autouse=True)
def planned(workspace):
    """nnU-Net's own plans for volumes of 300 x 512 x 512, which only the fingerprint claims."""
    raw, vessel = Path("raw/Dataset001_Large"), tube((16, 16, 40), (8, 8), 0, 40, 0.5)
    for case in "ab":
        write_nifti(vessel * np.float32(100) + 1, raw / f"imagesTr/{case}_0000.nii.gz")
        write_nifti(vessel, raw / f"labelsTr/{case}.nii.gz")
        write_nifti(vessel, Path(f"preprocessed/Dataset001_Large/gt_segmentations/{case}.nii.gz"))
    (raw / "dataset.json").write_text(json.dumps(DATASET))
    command("nnUNetv2_extract_fingerprint", "-d", 1, "-np", 1)
    fingerprint = plans_file(1, "dataset_fingerprint")
    fingerprint.write_text(
        json.dumps(
            json.loads(fingerprint.read_text()) | {"shapes_after_crop": [[300, 512, 512]] * 2}
        )
    )
    command("nnUNetv2_plan_experiment", "-d", 1)


def read(name="curviPlans"):
    return PlansManager(str(plans_file(1, name)))


@pytest.mark.parametrize("classes", [1, 13])
@pytest.mark.parametrize("configuration", ["2d", "3d_fullres"])
def test_default_plans_need_at_most_half_again_the_stock_memory(configuration, classes):
    labels = {"background": 0} | {str(label): label for label in range(1, classes + 1)}
    assert (
        1
        < memory_ratio(read("nnUNetPlans").plans, configuration, DATASET | {"labels": labels})
        <= 1.5
    )


def test_cpu_preset_is_the_small_plan_and_shares_the_preprocessed_data(curvi):
    printed = curvi(
        "plan", "-d", 1, "--preset", "cpu", "--set", "mirroring=false", "--set", "ssl_directions=xy"
    )
    assert "nnUNetv2_train 1 3d_fullres 0 -tr SSLHTCTrainer -p curviPlans -device cpu" in printed
    flat, cascade = map(read().get_configuration, ("2d", "3d_cascade_fullres"))
    assert (flat.patch_size, flat.batch_size, flat.data_identifier) == (
        [128, 128],
        4,
        "nnUNetPlans_2d",
    )
    assert cascade.patch_size == [32, 32, 32]
    assert cascade.network_arch_init_kwargs["features_per_stage"] == [16, 32, 64, 128]
    assert (
        cascade.configuration["curvi"].items()
        >= {"mirroring": False, "ssl_directions": "xy"}.items()
    )


def test_without_a_preset_only_the_options_change(curvi):
    curvi("plan", "-d", 1, "--set", "mirroring=false")
    ours, stock = (read(name).get_configuration("2d") for name in ("curviPlans", "nnUNetPlans"))
    assert ours.configuration == stock.configuration | {"curvi": {"mirroring": False}}


def test_paper_preset_and_the_plans_that_it_replaces(curvi):
    curvi("plan", "-d", 1, "--preset", "cpu", "-overwrite_plans_name", "twice")
    curvi("plan", "-d", 1, "--preset", "paper", "-overwrite_plans_name", "twice")
    paper = read("twice").get_configuration("2d")
    assert (paper.patch_size, paper.batch_size, paper.configuration["curvi"]["ssl_combine"]) == (
        [512, 512],
        2,
        "sum",
    )
    assert paper.configuration["curvi"]["ssl_placement"] == "replace"
    assert read("twice.1").get_configuration("2d").patch_size == [128, 128]


def test_gpu_preset_counts_no_more_than_stock_planned_for_that_memory(curvi):
    curvi("plan", "-d", 1, "--gpu-memory", 6)
    command(
        "nnUNetv2_plan_experiment", "-d", 1, "-gpu_memory_target", 6, "-overwrite_plans_name", "six"
    )
    ours, stock = (
        step_bytes(
            plans, plans.get_configuration("3d_fullres"), DATASET, stock=plans.plans_name == "six"
        )
        for plans in (read(), read("six"))
    )
    assert 0.7 * stock < ours < 1.05 * stock


def test_a_spacing_that_thins_vessels_is_warned_of(curvi):
    edit_plans(1, "coarse", {"3d_lowres": {"spacing": [2, 2, 2]}})
    warnings = [
        line
        for line in curvi("plan", "-d", 1, "--preset", "cpu", "-p", "coarse").splitlines()
        if "Warning" in line
    ]
    assert len(warnings) == 1
    assert "3d_lowres" in warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-d", 7), "nnUNetv2_plan_and_preprocess -d 7"),
        (("-d", 1, "--preset", "fast"), "cpu, finetune, gpu, paper"),
        (("-d", 1, "--set", "epochs=3"), '"num_epochs"'),
        (("-d", 1, "-overwrite_plans_name", "nnUNetPlans"), "other than"),
    ],
)
def test_mistakes_are_explained(curvi, arguments, message):
    assert message in curvi("plan", *arguments, status=1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_plans_saved_by_a_windows_editor_are_read(curvi, encoding):
    plans_file(1, "edited").write_text(plans_file(1).read_text(), encoding, newline="\r\n")
    curvi("plan", "-d", 1, "--preset", "cpu", "-p", "edited")
    assert read().get_configuration("2d").patch_size == [128, 128]
    plans_file(1, "edited").write_text('{\n"configurations": {},\n}')
    assert "line 3" in curvi("plan", "-d", 1, "-p", "edited", status=1)
