"""Files that version 0.2.0 wrote, and what it computed from them.

Never regenerate them: add a later format's beside them.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunet_curvi.trainers import SSLHTCTrainer
from nnunet_curvi.trainers.options import Options
from nnunet_tools import load_predictor
from nnunetv2.postprocessing.remove_connected_components import apply_postprocessing
from shapes import cut_tube, pieces

from pnp_postprocess import Reconnector

STORED = Path(__file__).parent / "stored"
CHECKPOINT = STORED / "model/fold_0/checkpoint_final.pth"
EXPECTED = dict(np.load(STORED / "expected.npz"))


@pytest.mark.parametrize("backend", ["auto", "plain"])
def test_model_predicts_what_it_did(backend):
    network = load_predictor(STORED / "model").network.eval()
    for layer in network.modules():
        layer.backend = backend
    logits = network(torch.from_numpy(EXPECTED["image"])[None])[0].detach()
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-3)


def trainer_with_a_users_own_plans(workspace, fold):
    """Those lack the options that the plans saved with the model name."""
    arguments = torch.load(CHECKPOINT, weights_only=False)["init_args"] | {"fold": fold}
    del arguments["plans"]["configurations"]["3d_fullres"]["curvi"]
    arguments["plans"]["continue_training"] = False
    data = workspace.folder / "preprocessed/Dataset001_Stored/nnUNetPlans_3d_fullres"
    data.mkdir(parents=True, exist_ok=True)
    (data / "case.b2nd").touch()
    return SSLHTCTrainer(**arguments)


@pytest.mark.parametrize("given", ["path", "dict", "path, once initialized"])
def test_training_resumes_with_the_same_losses(workspace, given):
    trainer = trainer_with_a_users_own_plans(workspace, 0)
    assert trainer.options.ssl_placement == "branch"
    if "initialized" in given:
        trainer.initialize()
    trainer.load_checkpoint(
        torch.load(CHECKPOINT, weights_only=False) if given == "dict" else str(CHECKPOINT)
    )
    data, labels = (torch.from_numpy(EXPECTED[name]) for name in ("data", "labels"))
    batch = {"data": data, "target": [labels, labels[..., ::2, ::2]]}
    losses = [trainer.train_step(batch)["loss"] for _ in EXPECTED["losses"]]
    np.testing.assert_allclose(losses, EXPECTED["losses"], rtol=1e-3)


def test_saved_plans_name_every_value_of_the_loss(workspace):
    plans = trainer_with_a_users_own_plans(workspace, 0).plans_manager.plans
    saved = plans["configurations"]["3d_fullres"]["curvi"]
    assert saved.keys() >= Options().of_loss().keys()
    assert saved["centerline_weight"] == 0.3


def test_a_further_fold_gets_the_network_of_those_beside_it(workspace):
    """It rewrites their shared plans.json, from which the predictor builds every fold's network."""
    model = Path(trainer_with_a_users_own_plans(workspace, 1).output_folder_base)
    shutil.copytree(STORED / "model", model, dirs_exist_ok=True)
    trainer = trainer_with_a_users_own_plans(workspace, 1)
    (model / "plans.json").write_text(json.dumps(trainer.plans_manager.plans))
    assert trainer.options.ssl_placement == "replace"
    load_predictor(model)  # loads fold 0 strictly
    shutil.rmtree(model)


def test_plans_of_the_paper_preset_still_replace_every_convolution():
    plans = json.loads((STORED / "paperPlans.json").read_text())
    options = Options.of(plans["configurations"]["3d_fullres"])
    assert (options.ssl_placement, options.ssl_stages) == ("replace", None)


def test_reconnector_gives_what_it_did():
    found = Reconnector.open(STORED / "reconnector.safetensors")(EXPECTED["image"][0, 0])
    np.testing.assert_allclose(found, EXPECTED["reconnected"], atol=1e-5)


def test_postprocessing_reconnects():
    steps = pickle.loads((STORED / "postprocessing.pkl").read_bytes())
    assert pieces(apply_postprocessing(cut_tube(2)[None].astype(np.float32), *steps)[0]) == 1
