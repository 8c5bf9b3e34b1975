"""What the scan adds to refinement, and how `determine` and the stored step use it."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, special
from shapes import cut_tube, pieces

from nnunet_curvi.evaluation.calibration import Outcome, fit_calibration
from nnunet_curvi.postprocessing import read_steps, stored_options
from pnp_postprocess import InputError, assess, refine
from pnp_postprocess.core.orientation import CanonicalOrientation
from pnp_postprocess.fbpd.scan import relative_contrast
from pnp_postprocess.reconnector.synth.examples import random_example

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


def scan_of(brightness):
    noise = np.random.default_rng(0).normal(0, 0.03, brightness.shape)
    return ndimage.gaussian_filter(brightness.astype(float), 0.6) + noise


@both_dimensions
@pytest.mark.parametrize(
    ("in_gap", "is_closed"), [(1, True), (0.1, False), (0.8, False), (3, False)]
)
def test_a_thick_gap_is_closed_over_an_open_lumen_but_not_a_clot_or_calcium(
    ndim, in_gap, is_closed
):
    """0.8 is a clot in a pulmonary artery: nearly as bright as blood, against the lung."""
    cut, whole = cut_tube(ndim, 6, 3), cut_tube(ndim, 0, 3)
    found = assess(cut, image=scan_of(np.where(cut, 1, in_gap * whole)))
    bridges = [change.reason for change in found.changes if change.kind == "bridge"]
    assert bridges == ["the image shows the vessel"] * is_closed
    assert [change.is_possible_finding for change in found.proposals] == [True] * (not is_closed)


def test_the_scan_guides_a_bridge_round_a_bend():
    y, x = np.indices((60, 120))
    whole = abs(y - 20 - 9 * np.exp(-((x - 60) ** 2) / 70)) < 1.7
    cut = whole & (abs(x - 60) > 12)
    seeing, blind = (
        refine(cut, image=image, max_length=45, accept_proposals=True) & ~cut
        for image in (scan_of(whole), None)
    )
    assert seeing[whole & ~cut].mean() > 0.8
    assert (seeing[29, 60], blind[29, 60]) == (True, False)  # the top of the bend
    assert ndimage.binary_dilation(whole)[seeing].all()


@given(st.floats(0.01, 500), st.sampled_from([-1, 1]), st.floats(-1000, 1000), st.integers(1, 3))
def test_contrast_ignores_scale_polarity_and_repeated_channels(scale, sign, level, channels):
    mask = cut_tube(2)
    scan = scan_of(mask)[None]
    expected = relative_contrast(scan, mask)
    assert np.median(expected[mask]) == pytest.approx(1)
    found = relative_contrast(np.repeat(sign * scale * scan + level, channels, 0), mask)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_scan_that_shows_nothing_changes_nothing(value):
    cut = cut_tube(2)
    np.testing.assert_array_equal(refine(cut, image=np.full(cut.shape, value)), refine(cut))


def test_the_scan_turns_with_the_mask():
    broken, scan, _ = random_example(np.random.default_rng(4), (96, 110))
    expected = refine(broken, image=scan, accept_proposals=True)
    turned = refine(broken[::-1].T, image=scan[::-1].T, accept_proposals=True)
    np.testing.assert_array_equal(turned, expected[::-1].T)
    with pytest.raises(InputError, match="last axis of channels"):
        refine(broken, image=scan.T)


@given(st.integers(0, 999))
def test_a_window_is_that_part_of_the_view(seed):
    rng = np.random.default_rng(seed)
    values = rng.random(rng.integers(2, 7, 3))
    orientation = CanonicalOrientation(values >= np.median(values), rng.uniform(1, 2, 3), 3)
    view = orientation.view(values, -1)
    window = tuple(slice(*np.sort(rng.choice(size + 1, 2, replace=False))) for size in view.shape)
    np.testing.assert_array_equal(orientation.within(window).view(values, -1), view[window])


def test_calibration_finds_a_known_line_and_needs_examples_to_leave_the_identity():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, 4000)
    right = rng.random(4000) < special.expit(0.5 * logits - 1)
    outcomes = list(map(Outcome, special.expit(logits), right))
    assert fit_calibration(outcomes) == pytest.approx((0.5, -1), abs=0.1)
    assert fit_calibration([]) == (1, 0)


def test_what_determine_chose_with_images_runs_only_with_images(curvi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut, whole = cut_tube(2, 6, 3), cut_tube(2, 0, 3)
    for folder, pixels in {"in": cut, "truth": whole, "scans": 200 - 100 * scan_of(whole)}.items():
        Path(folder).mkdir()
        Image.fromarray(np.uint8(pixels)).save(f"{folder}/a.png")
    curvi("determine", "-i", "in", "-ref", "truth", "--images", "scans")
    stored = ("-i", "in", "-pp_pkl_file", "in/postprocessing.pkl")
    curvi("refine", *stored, "-o", "blind")
    curvi("refine", *stored, "-o", "seeing", "--images", "scans")
    assert [pieces(np.array(Image.open(f"{f}/a.png"))) for f in ("blind", "seeing")] == [2, 1]

    ((_, arguments),) = read_steps(Path("in/postprocessing.pkl"))
    options = stored_options(arguments, has_probabilities=False, has_image=True).options
    (row,) = csv.DictReader(Path("seeing/changes.csv").read_text("utf-8-sig").splitlines())
    assert options["calibration"] != (1, 0)
    assert float(row["confidence"]) >= round(options["min_confidence"], 2)
