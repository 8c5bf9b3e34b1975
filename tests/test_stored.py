"""Files that a release wrote. Never regenerate them: add new ones beside them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunet_curvi.trainers import SSLHTCTrainer
from nnunet_tools import load_predictor
from nnunetv2.postprocessing.remove_connected_components import apply_postprocessing
from shapes import cut_tube, pieces

from pnp_postprocess import Reconnector

STORED = Path(__file__).parent / "stored"
EXPECTED = dict(np.load(STORED / "expected.npz"))


def test_model_predicts_what_it_did():
    network = load_predictor(STORED / "model").network.eval()
    logits = network(torch.from_numpy(EXPECTED["image"])[None])[0].detach()
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "optimizer", "weights"),
    [
        ("model/fold_0/checkpoint_final.pth", ("SGD", 0.01), (0.2, 0.3, 0)),
        ("checkpoint-0.2.0.pth", ("Muon", 0.002), (None, 0.1, 0.1)),
    ],
)
def test_training_resumes_as_its_version_began_it(workspace, name, optimizer, weights):
    file = STORED / name
    arguments = torch.load(file, weights_only=False)["init_args"]
    del arguments["plans"]["configurations"]["3d_fullres"]["curvi"]  # as in a user's own plans
    arguments["plans"]["continue_training"] = True
    data = workspace.folder / "preprocessed/Dataset001_Stored/nnUNetPlans_3d_fullres"
    data.mkdir(parents=True, exist_ok=True)
    (data / "case.b2nd").touch()
    trainer = SSLHTCTrainer(**arguments)
    trainer.load_checkpoint(str(file))
    assert (type(trainer.optimizer).__name__, trainer.initial_lr) == optimizer
    loss = trainer.loss.htc
    assert (loss.centerline_weight, loss.connectivity_weight, loss.pieces_weight) == weights
    labels = torch.ones(2, 1, 8, 8, 8)
    batch = {"data": torch.randn(labels.shape), "target": [labels, labels[..., ::2, ::2]]}
    assert np.isfinite(trainer.train_step(batch)["loss"])


def test_reconnector_believes_what_it_did():
    belief = Reconnector.open(STORED / "reconnector.safetensors")(EXPECTED["image"][0, 0])
    np.testing.assert_allclose(belief, EXPECTED["belief"], atol=1e-5)


def test_postprocessing_reconnects():
    steps = pickle.loads((STORED / "postprocessing.pkl").read_bytes())
    assert pieces(apply_postprocessing(cut_tube(2)[None].astype(np.float32), *steps)[0]) == 1
