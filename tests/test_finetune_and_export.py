"""A team's stock model is continued, ensembled and exported, through the commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from nnunet_tools import (
    BRIEF,
    command,
    edit_plans,
    load_predictor,
    make_trainer,
    open_branches,
    plans_file,
    preprocess,
)
from nnunetv2.run.run_training import get_trainer_from_args

from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.datasets import write_dataset
from pnp_postprocess import InputError
from pnp_postprocess.reconnector.synth import random_image

IMAGES = "raw/Dataset001_Tiny/imagesTr"
MODELS = Path("results/Dataset001_Tiny")
STOCK = MODELS / "nnUNetTrainerNoMirroring__nnUNetPlans__2d"
FINETUNE = ("plan", "-d", 1, "--preset", "finetune", "--from", "nnUNetTrainerNoMirroring")
CPU = torch.device("cpu")


def weights(fold):
    return torch.load(fold / "checkpoint_final.pth", weights_only=False)["network_weights"]


@pytest.fixture(scope="module", autouse=True)
def stock_folds(workspace):
    rng = np.random.default_rng(0)
    for number, shape in ((1, (32, 32)), (2, (16, 16, 16))):
        folder = Path(f"raw/Dataset00{number}_Tiny")
        cases = (random_image(rng, shape) if number == 1 else volume(rng, shape) for _ in range(5))
        write_dataset(
            folder,
            cases,
            channel="image",
            labels={"background": 0, "vessel": 1},
            validation_cases=1,
            original_names={"case00000": "Jane Doe"},
        )
        (folder / "splits_final.json").unlink()
        preprocess(number, "2d" if number == 1 else "3d_fullres")
    for fold in (0, 1):
        trainer = get_trainer_from_args("1", "2d", fold, "nnUNetTrainerNoMirroring", device=CPU)
        vars(trainer).update(BRIEF | {"num_epochs": 2})
        trainer.run_training()


def volume(rng, shape):
    image = rng.normal(size=shape).astype(np.float32)
    return image, (image > 1).astype(np.uint8)


def saved_model(dataset, name, **options):
    """A model folder whose branches and offsets matter, without the wait for a training."""
    trainer = make_trainer(dataset, "2d" if dataset == 1 else "3d_fullres", name, **options)
    trainer.on_train_start()
    open_branches(trainer.network)
    trainer.on_train_end()
    return Path(trainer.output_folder_base)


@pytest.mark.parametrize("fold", [0, 1])
def test_each_fold_starts_as_its_own_stock_fold_exactly(curvi, fold):
    assert "nnUNetv2_train 1 2d 0 -tr SSLHTCTrainer -p curviPlans" in curvi(*FINETUNE)
    trainer = get_trainer_from_args("1", "2d", fold, "SSLHTCTrainer", "curviPlans", device=CPU)
    trainer.initialize()
    stock, x = load_predictor(STOCK).network.eval(), torch.randn(1, 1, 32, 32)
    stock.load_state_dict(weights(STOCK / f"fold_{fold}"))
    assert torch.equal(trainer.network.eval()(x)[0], stock(x))
    assert (trainer.num_epochs, trainer.options.mirroring) == (1, False)


def test_a_finetuned_model_trains_its_branches_and_resumes_without_its_source(curvi):
    curvi(*FINETUNE, *(f"--set={key}={value}" for key, value in BRIEF.items()))
    train = ("nnUNetv2_train", 1, "2d", 1, "-tr", "SSLHTCTrainer", "-p", "curviPlans")
    command(*train, "-device", "cpu")
    tuned = weights(MODELS / "SSLHTCTrainer__curviPlans__2d/fold_1")
    assert any(value.any() for key, value in tuned.items() if "expand" in key)
    assert {type(key) for key in tuned} == {str}
    away = STOCK.rename("away")
    try:
        command(*train, "-device", "cpu", "--c")
    finally:
        away.rename(STOCK)


def test_finetuning_refuses_what_would_not_continue_the_model(curvi):
    assert "--from nnUNetTrainerNoMirroring -p nnUNetPlans" in curvi(*FINETUNE[:-2], status=1)
    curvi(*FINETUNE)
    with pytest.raises(InputError, match="fold_2.*Train that fold first"):
        get_trainer_from_args("1", "2d", 2, "HTCTrainer", "curviPlans", device=CPU).initialize()
    curvi(*FINETUNE, "--set", "ssl_placement=replace", "-overwrite_plans_name", "other")
    with pytest.raises(InputError, match="another network"):
        get_trainer_from_args("1", "2d", 0, "SSLTrainer", "other", device=CPU).initialize()
    planned = plans_file(1).read_text()
    edit_plans(1, "nnUNetPlans", {"2d": {"spacing": [2, 2]}})
    assert "its spacing differs" in curvi(*FINETUNE, status=1)
    plans_file(1).write_text(planned)


@pytest.mark.parametrize(
    ("source", "trainer"),
    [(None, "SSLHTCTrainer"), (None, "HTCTrainer"), ("SSLTrainer", "SSLHTCTrainer")],
)
def test_pretrained_weights_loads_all_that_the_checkpoint_has(source, trainer):
    begun = (saved_model(1, source) if source else STOCK) / "fold_0"
    edit_plans(1, "tuned", {"2d": {"curvi": BRIEF | {"initial_lr": 1e-12}}})
    command(
        "nnUNetv2_train", 1, "2d", 0, "-tr", trainer, "-p", "tuned", "-device", "cpu",
        "-pretrained_weights", begun / "checkpoint_final.pth",
    )  # fmt: skip
    tuned = weights(MODELS / f"{trainer}__tuned__2d/fold_0")
    expected = {key: value for key, value in weights(begun).items() if "seg_layers" not in key}
    torch.testing.assert_close({key: tuned[key] for key in expected}, expected)


@pytest.mark.parametrize(
    ("dataset", "trainer", "options"),
    [
        (1, "SSLHTCTrainer", {}),
        (2, "SSLHTCTrainer", {}),
        (1, "SSLTrainer", {"ssl_stages": [3], "ssl_directions": "zw", "ssl_combine": "sum"}),
    ],
)
def test_onnx_has_standard_operators_and_equals_torch(curvi, tmp_path, dataset, trainer, options):
    model = saved_model(dataset, trainer, **options)
    curvi("export", "-m", model, "-o", tmp_path, "--format", "onnx")
    file = tmp_path / "fold_0.onnx"
    nodes = onnx.load(file).graph.node
    assert {node.domain for node in nodes} == {""}
    assert "GridSample" in {node.op_type for node in nodes}
    assert b"site-packages" not in file.read_bytes()
    settings = json.loads((tmp_path / "preprocessing.json").read_text())
    assert settings["normalization_schemes"] == ["ZScoreNormalization"]
    x = torch.randn(3, 1, *settings["patch_size"])
    (logits,) = onnxruntime.InferenceSession(file).run(None, {"image": x.numpy()})
    np.testing.assert_allclose(logits, load_predictor(model).network.eval()(x).detach(), atol=2e-3)


def test_an_htc_model_predicts_in_an_nnunet_that_lacks_our_trainers(curvi, monkeypatch):
    model = saved_model(1, "HTCTrainer")
    curvi(
        "export", "-d", 1, "-tr", "HTCTrainer", "-p", "brief", "-o", "plain", "--format", "nnunet"
    )
    ours, x = load_predictor(model), torch.randn(1, 1, 32, 32)
    monkeypatch.delenv("nnUNet_extTrainer")
    stock = load_predictor("plain/Dataset001_Tiny/nnUNetTrainer__brief__2d")
    assert torch.equal(stock.network.eval()(x), ours.network.eval()(x))
    assert stock.allowed_mirroring_axes == (0, 1)
    for file in Path("plain").rglob("*.*"):
        assert b"nnunet_curvi" not in file.read_bytes()
        assert b"Jane" not in file.read_bytes()


def test_export_refuses_strips_for_nnunet_and_a_folder_in_use(curvi):
    export = ("export", "-m", saved_model(1, "SSLTrainer"), "--format", "nnunet", "-o")
    assert "Use --format onnx" in curvi(*export, "never", status=1)
    assert not Path("never").exists()
    assert "holds other files" in curvi(*export, "raw", status=1)


def test_an_ensemble_equals_nnunets_own(curvi):
    ours = saved_model(1, "SSLHTCTrainer")
    predict = ("predict", "-i", IMAGES, "-f", 0, "--save_probabilities", "--disable_tta")
    curvi(*predict, "-o", "one", "-m", ours)
    curvi(*predict, "-o", "two", "-m", STOCK)
    both = ("-tr", "SSLHTCTrainer", "-p", "brief", "-tr", "nnUNetTrainerNoMirroring")
    curvi(*predict, "-o", "both", "-d", 1, *both, "-p", "nnUNetPlans", "-c", "2d")
    command(
        "nnUNetv2_ensemble", "-i", "one/unrefined", "two/unrefined", "-o", "theirs", "-np", 1,
        "--save_npz",
    )  # fmt: skip
    one, found, expected = (
        np.load(f"{folder}/case00000.npz")["probabilities"]
        for folder in ("one/unrefined", "both/unrefined", "theirs")
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert abs(found - one).max() > 0.01
    np.testing.assert_array_equal(
        *(read_mask(Path(f, "case00000.nii.gz")).labels for f in ("both/unrefined", "theirs"))
    )


def test_models_that_cannot_be_averaged_or_paired_are_refused(curvi):
    other = shutil.copytree(STOCK, Path("renamed"))
    description = json.loads((other / "dataset.json").read_text())
    description["labels"] = {"background": 0, "airway": 1}
    (other / "dataset.json").write_text(json.dumps(description))
    predict = ("predict", "-i", IMAGES, "-o", "never")
    assert "differ in their labels" in curvi(*predict, "-m", STOCK, "-m", other, status=1)
    assert "has no plans.json" in curvi(*predict, "-m", STOCK / "fold_0", status=1)
    assert "either -m, or -d" in curvi(*predict, "-m", STOCK, "-d", 1, status=1)
    uneven = ("-tr", "A", "-tr", "B", "-c", "x", "-c", "y", "-c", "z")
    assert "once or 3 times" in curvi(*predict, "-d", 1, *uneven, status=1)


def test_our_commands_find_our_trainers_where_no_pth_file_was_read():
    model = saved_model(1, "HTCTrainer")
    code = (
        "import os; del os.environ['nnUNet_extTrainer']; from nnunet_curvi.cli import main; "
        f"main(['predict', '-i', '{IMAGES}/case00000_0000.nii.gz', '-o', 'bare', '-m', '{model}'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
    assert Path("bare/case00000.nii.gz").exists()
