"""The reconnector inside the solver's loop, and the paper's method, whose result is u."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nnunet_curvi.trainers.iterates import IteratePool
from nnunetv2.postprocessing.remove_connected_components import apply_postprocessing
from PIL import Image
from shapes import broken_tree, cut_tube, pieces, tube

from nnunet_curvi.postprocessing import read_steps
from pnp_postprocess import Reconnector, apply_changes, assess_labels, refine
from pnp_postprocess.fbpd.probability import iterate, start_solver
from pnp_postprocess.reconnector.synth.traps import borne_out
from pnp_postprocess.reconnector.synth.tubes import Tubes
from pnp_postprocess.redrawing import changes_between

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


def iterated(probability, passes):
    solver = start_solver(probability.astype(np.float32), smoothing=0.01)
    changes = list(itertools.islice(iterate(solver, Reconnector.shipped(probability.ndim)), passes))
    return solver.u > 0.5, changes


@both_dimensions
def test_the_loop_settles_and_leaves_whole_vessels_as_they_are(ndim):
    broken, whole = broken_tree(ndim)
    changes = iterated(broken, 12)[1]
    assert changes[-1] < changes[0] / 20
    assert (iterated(whole, 12)[0] ^ whole).sum() < 0.08 * whole.sum()


def test_a_file_of_version_1_gets_one_pass(monkeypatch):
    old = Reconnector.open(Path(__file__).with_name("stored") / "reconnector.safetensors")
    passes = []
    old.network.register_forward_hook(lambda *_: passes.append(1))
    refine(cut_tube(old.ndim), reconnector=old, method="fbpd")
    assert len(passes) == 1


@given(st.lists(st.integers(2, 12), min_size=2, max_size=3), st.integers(0, 99))
def test_the_changes_between_two_masks_give_the_second_and_share_no_voxel(shape, seed):
    before, after = np.random.default_rng(seed).random((2, *shape)) < 0.3
    changes = changes_between(before, after)
    np.testing.assert_array_equal(apply_changes(before, changes), after)
    assert sum(len(change.voxels) for change in changes) == (before ^ after).sum()


@both_dimensions
def test_fbpd_closes_a_gap_and_removes_a_speck(ndim):
    broken = cut_tube(ndim)
    broken[(3,) * ndim] = True
    assert pieces(refine(broken, method="fbpd")) == 1


def test_fbpd_keeps_to_its_region_and_the_field_of_view():
    rough = np.random.default_rng(0).random((60, 80)) < 0.8
    labels = sum(k * (tube((60, 80), 15 * k, 4, 75, 2.5) & rough) for k in (1, 2, 3))
    fov = np.indices(labels.shape)[1] < 50
    found = assess_labels(labels, [1, 2], spacing=None, fov=fov, method="fbpd")
    result = apply_changes(labels, found.changes)
    np.testing.assert_array_equal(result[~fov], labels[~fov])
    np.testing.assert_array_equal(result[38:], labels[38:])
    assert set(result[:22][(result != labels)[:22]]) - {0} == {1}
    assert set(result[23:][(result != labels)[23:]]) - {0} == {2}


def test_fbpd_through_the_commands_and_the_stored_step(curvi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut = cut_tube(2)
    for folder, mask in {"in": cut, "truth": cut_tube(2, 0)}.items():
        Path(folder).mkdir()
        Image.fromarray(np.uint8(mask)).save(f"{folder}/a.png")
    expected = refine(cut, method="fbpd")
    curvi("refine", "-i", "in", "-o", "out", "--method", "fbpd", "--report", "--change-maps")
    np.testing.assert_array_equal(Image.open("out/a.png"), expected)
    assert "the solver closes the gap" in Path("out/changes.csv").read_text()
    curvi("determine", "-i", "in", "-ref", "truth", "--method", "fbpd")
    functions, arguments = zip(*read_steps(Path("in/postprocessing.pkl")), strict=True)
    assert arguments[0]["method"] == "fbpd"
    np.testing.assert_array_equal(
        apply_postprocessing(np.uint8(cut[None]), functions, arguments)[0], expected
    )
    refused = curvi("refine", "-i", "in", "-o", "x", "--method=fbpd", "--max-length=3", status=1)
    assert "Leave out --max-length" in refused


def test_training_feeds_the_network_what_the_solver_would():
    pool = IteratePool(3, torch.device("cpu"))
    inputs = []
    for step in range(30):  # a flat image has no variation, and its value names its step
        pool.admit(torch.full((1, 1, 4, 4), step / 100), [torch.full((1, 1, 4, 4), step)])
        inputs += torch.cat([pool.targets[0] / 100, pool.descend()], 1)[..., 0, 0].tolist()
        pool.accept(torch.ones(3, 1, 4, 4))
    is_new = [p == pytest.approx(f, abs=1e-6) for f, p in inputs]
    is_iterate = [p == pytest.approx(0.6 * f + 0.4, abs=1e-6) for f, p in inputs]
    assert (sum(is_new), sum(is_iterate)) == (32, 58)


def test_a_faint_stretch_is_true_before_a_sure_one_and_false_beyond_the_last():
    line = Tubes(np.outer(np.arange(40), [0.7, 0]), np.ones(40))
    logits = np.repeat([5.0, -30, 5, -30], 10)
    assert borne_out(np.random.default_rng(0), line, logits).tolist() == [True] * 30 + [False] * 10
