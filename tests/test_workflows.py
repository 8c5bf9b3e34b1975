"""One small RGB dataset, taken through each of nnU-Net's commands with its default plans."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunet_tools import BRIEF, command, edit_plans, load_predictor, make_trainer, preprocess
from PIL import Image
from shapes import cut_tube, pieces

from nnunet_curvi.postprocessing import reconnect_labels
from pnp_postprocess import Reconnector
from pnp_postprocess.reconnector.synth import random_image

OURS = ("-tr", "SSLHTCTrainer")
PREDICT = (
    "-i",
    "raw/Dataset001_Vessels/imagesTr",
    "-d",
    1,
    "-c",
    "2d",
    "-f",
    0,
    "-device",
    "cpu",
    "--save_probabilities",
    "-npp",
    0,
    "-nps",
    0,
)


def weights(fold):
    return torch.load(fold / "checkpoint_final.pth", weights_only=False)


def log(fold):
    return "".join(file.read_text() for file in sorted(fold.glob("training_log*")))


@pytest.fixture(scope="module")
def model(workspace):
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        Path(folder).mkdir()
    for number in range(21, 27):
        image, vessels = random_image(rng, (32, 30))
        colours = (60 + 100 * image[..., None] * [1, 0.7, 0.2]).clip(0, 255).astype(np.uint8)
        Image.fromarray(colours).save(f"images/{number}_training.tif")
        Image.fromarray(vessels * np.uint8(255)).save(f"masks/{number}_manual1.gif")
    workspace.run("curvi", "import", "-i", "images", "-ref", "masks", "-d", 1)
    command(
        "nnUNetv2_plan_and_preprocess",
        "-d",
        1,
        "-c",
        "2d",
        "-np",
        1,
        "-npfp",
        1,
        "--verify_dataset_integrity",
    )
    edit_plans(1, "nnUNetPlans", {"2d": {"curvi": BRIEF | {"num_iterations_per_epoch": 25}}})
    workspace.run("nnUNetv2_train", 1, "2d", 0, *OURS, "-device", "cpu", "--npz")
    workspace.run("nnUNetv2_predict", *PREDICT, *OURS, "-o", "ours")
    return workspace.folder / "results/Dataset001_Vessels/SSLHTCTrainer__nnUNetPlans__2d"


@pytest.fixture(scope="module")
def stock_model(model):
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args("1", "2d", 0, device=torch.device("cpu"))
    vars(trainer).update(BRIEF)
    trainer.run_training()
    trainer.perform_actual_validation(save_probabilities=True)
    return Path(trainer.output_folder_base)


def test_training_logs_each_term_and_moves_the_offsets(model):
    stored = weights(model / "fold_0")
    for term in ("mask_loss", "centerline_loss", "connectivity_loss", "pieces_loss"):
        assert term in log(model / "fold_0")
        assert np.isfinite(stored["logging"][term]).sum() == 1
    steps = [value for name, value in stored["network_weights"].items() if "step_weight" in name]
    assert steps
    assert all(step.any() for step in steps)


def test_the_stored_plans_name_every_option_of_the_network(model):
    assert (
        json.loads((model / "plans.json").read_text())["configurations"]["2d"]["curvi"][
            "ssl_length"
        ]
        == 17
    )


def test_predictor_repeats_the_validation_and_val_redoes_it(model):
    validation = model / "fold_0/validation"
    shutil.rmtree(validation)
    command("nnUNetv2_train", 1, "2d", 0, *OURS, "-device", "cpu", "--val", "--npz")
    archive = next(validation.glob("*.npz"))
    np.testing.assert_allclose(
        *(np.load(f)["probabilities"] for f in (archive, f"ours/{archive.name}")), atol=1e-3
    )


def test_curvi_predict_equals_predicting_and_then_refining(model, curvi):
    curvi("predict", "-i", "images", "-o", "at_once", "-d", 1, *OURS, "-p", "nnUNetPlans", "-f", 0)
    chosen = model / "curvi_choice_folds_0/postprocessing.pkl"
    curvi("refine", "-i", "ours", "--images", "images", "-o", "in_turn", "-pp_pkl_file", chosen)
    assert len(files := list(Path("in_turn").glob("*.png"))) == 6
    for file in files:
        np.testing.assert_array_equal(
            Image.open(f"at_once/unrefined/{file.name}"), Image.open(f"ours/{file.name}")
        )
        np.testing.assert_array_equal(Image.open(f"at_once/{file.name}"), Image.open(file))


def test_curvi_predict_keeps_an_unrefined_file_that_it_did_not_write(model, curvi):
    Path("taken/unrefined").mkdir(parents=True)
    Path("taken/unrefined/21_training.png").write_text("mine")
    source = ("-i", "images/21_training.tif", "-d", 1, *OURS, "-p", "nnUNetPlans")
    assert "not as curvi left it" in curvi("predict", *source, "-o", "taken", status=1)
    assert Path("taken/unrefined/21_training.png").read_text() == "mine"


def test_training_resumes_with_its_history(model):
    resumed = shutil.copytree(model, model.with_name("SSLHTCTrainer__longer__2d")) / "fold_0"
    edit_plans(1, "longer", {"2d": {"curvi": BRIEF | {"num_epochs": 2}}})
    command("nnUNetv2_train", 1, "2d", 0, *OURS, "-p", "longer", "-device", "cpu", "--c")
    history = weights(resumed)["logging"]["centerline_loss"]
    assert len(history) == 2
    assert history[:1] == weights(model / "fold_0")["logging"]["centerline_loss"]


def test_ensemble_with_a_stock_model_averages_the_probabilities(model, stock_model):
    command("nnUNetv2_predict", *PREDICT, "-o", "stock")
    command("nnUNetv2_ensemble", "-i", "ours", "stock", "-o", "both", "-np", 1, "--save_npz")
    ours, stock, both = (
        np.load(f"{f}/21_training.npz")["probabilities"] for f in ("ours", "stock", "both")
    )
    np.testing.assert_allclose(both, (ours + stock) / 2, atol=1e-3)


def test_best_configuration_then_export_keeps_model_and_postprocessing(
    model, stock_model, curvi, monkeypatch, tmp_path
):
    command(
        "nnUNetv2_find_best_configuration",
        1,
        "-c",
        "2d",
        "-tr",
        "SSLHTCTrainer",
        "nnUNetTrainer",
        "-f",
        0,
        "-np",
        1,
    )
    results = json.loads((model.parent / "inference_information.json").read_text())["all_results"]
    assert model.name in results
    assert any(name.startswith("ensemble") for name in results)

    # A model this briefly trained predicts noise, so the choice is made on a clear case.
    for folder, mask in (("cut", cut_tube(2)), ("whole", cut_tube(2, gap=0))):
        Path(folder).mkdir()
        Image.fromarray(mask.astype(np.uint8)).save(f"{folder}/case.png")
    own = tmp_path / "own.safetensors"
    own.write_bytes(Reconnector.shipped(2).content)
    curvi(
        "determine",
        "-i",
        "cut",
        "-ref",
        "whole",
        "-o",
        model / "crossval_results_folds_0",
        "--reconnector",
        own,
    )
    own.unlink()
    command("nnUNetv2_export_model_to_zip", "-d", 1, "-o", "model.zip", "-c", "2d", *OURS, "-f", 0)

    monkeypatch.setenv("nnUNet_results", str(tmp_path))
    command("nnUNetv2_install_pretrained_model_from_zip", "model.zip")
    command("nnUNetv2_predict", *PREDICT, *OURS, "-o", "moved")
    np.testing.assert_array_equal(*(Image.open(f"{f}/21_training.png") for f in ("moved", "ours")))
    moved = tmp_path / model.parent.name / model.name
    stored = moved / "crossval_results_folds_0/postprocessing.pkl"
    assert pickle.loads(stored.read_bytes())[0] == [reconnect_labels]
    command(
        "nnUNetv2_apply_postprocessing",
        "-i",
        "cut",
        "-o",
        "mended",
        "-pp_pkl_file",
        stored,
        "-np",
        1,
        "-plans_json",
        moved / "plans.json",
        "-dataset_json",
        moved / "dataset.json",
    )
    assert pieces(np.array(Image.open("mended/case.png"))) == 1


def test_determine_finds_a_models_validation_folds(model, curvi, tmp_path):
    assert "Comparing on 2 cases" in curvi(
        "determine", "-d", 1, *OURS, "-p", "nnUNetPlans", "-o", tmp_path
    )
    assert "-tr SSLHTCTrainer -p nnUNetPlans -c 2d" in curvi(
        "determine", "-d", 1, "-tr", "Other", status=1
    )
    assert "fold_1" in curvi("determine", "-d", 1, *OURS, "-p", "nnUNetPlans", "-f", 0, 1, status=1)


@pytest.mark.parametrize(("dataset", "ndim"), [(902, 2), (903, 3)])
def test_a_reconnector_is_made_through_nnunet(workspace, curvi, dataset, ndim):
    configuration = {2: "2d", 3: "3d_fullres"}[ndim]
    curvi("synth", "-d", dataset, "--dim", ndim, "--cases", 3)
    preprocess(dataset, configuration)
    edit_plans(dataset, "nnUNetPlans", {configuration: {"curvi": BRIEF}})
    command(
        "nnUNetv2_train", dataset, configuration, 0, "-tr", "ReconnectorTrainer", "-device", "cpu"
    )
    curvi("export-reconnector", "-d", dataset, "-o", "own.safetensors")

    trained = load_predictor(
        next((workspace.folder / "results").glob(f"Dataset{dataset}*/*"))
    ).network.eval()
    broken = cut_tube(ndim).astype(np.float32)
    channels = np.stack([broken, 2 + cut_tube(ndim, 0)], dtype=np.float32)
    expected = trained(torch.from_numpy(channels)[None]).softmax(1)[0, 1].detach()
    own = Reconnector.open("own.safetensors")
    assert own.is_stable
    np.testing.assert_allclose(own(*channels), expected, atol=1e-4)

    # Version 0.2.0 trained on single passes, and stored no such option.
    (file,) = (workspace.folder / "results").glob(f"Dataset{dataset}*/*/*/checkpoint_final.pth")
    begun = torch.load(file, weights_only=False)
    del begun["init_args"]["plans"]["configurations"][configuration]["curvi"]["passes_per_pair"]
    resumed = make_trainer(dataset, configuration, "ReconnectorTrainer")
    resumed.load_checkpoint(begun)
    resumed.save_checkpoint(str(file))
    curvi("export-reconnector", "-d", dataset, "-o", "resumed.safetensors")
    assert not Reconnector.open("resumed.safetensors").is_stable
