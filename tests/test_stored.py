"""Files that a release wrote. Never regenerate them: add new ones beside them."""

import pickle
from pathlib import Path

import numpy as np
import torch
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


def test_reconnector_believes_what_it_did():
    belief = Reconnector.open(STORED / "reconnector.safetensors")(EXPECTED["image"][0, 0])
    np.testing.assert_allclose(belief, EXPECTED["belief"], atol=1e-5)


def test_postprocessing_reconnects():
    steps = pickle.loads((STORED / "postprocessing.pkl").read_bytes())
    assert pieces(apply_postprocessing(cut_tube(2)[None].astype(np.float32), *steps)[0]) == 1
