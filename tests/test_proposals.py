"""What is made, what is only proposed, and the shape of a bridge."""

import numpy as np
import pytest
from scipy import ndimage
from shapes import cut_tube, pieces, tube

from pnp_postprocess import apply_changes, assess, refine
from pnp_postprocess.morphology.graph import CenterlineGraph

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


def dice(first, second):
    return 200 * (first & second).sum() / (first.sum() + second.sum())


@both_dimensions
@pytest.mark.parametrize(("radius", "gap"), [(2.5, 4), (4, 16)])
def test_an_occlusion_is_a_possible_finding_whatever_the_confidence(ndim, radius, gap):
    cut = cut_tube(ndim, gap, radius)
    found = assess(cut, min_confidence=0)
    assert found.changes == []
    (proposal,) = found.proposals
    assert proposal.reason == "possible finding: abrupt gap in a thick vessel"
    missing = cut_tube(ndim, 0, radius) & ~cut
    assert dice(apply_changes(cut, [proposal]) & ~cut, missing) > 85


@both_dimensions
def test_a_thick_vessel_is_mended_where_the_probabilities_show_it(ndim):
    probabilities = 0.6 * cut_tube(ndim, 4, 3) + 0.38 * cut_tube(ndim, 0, 3)
    assert pieces(refine(probabilities)) == 1


def test_two_large_trees_are_only_proposed_for_joining():
    trees = tube((30, 400), 14, 4, 198) | tube((30, 400), 14, 202, 396)
    found = assess(trees)
    assert found.changes == []
    assert [change.reason for change in found.proposals] == [
        "possible finding: joins two large trees"
    ]


def test_the_least_confidence_divides_changes_from_proposals():
    (bridge,) = assess(cut_tube(2)).changes
    stricter = assess(cut_tube(2), min_confidence=bridge.confidence + 0.001)
    assert stricter.changes == []
    assert [change.id for change in stricter.proposals] == [bridge.id]
    assert stricter.proposals[0].reason.startswith("low confidence")


def test_a_bridge_follows_a_bend_and_tapers():
    z, y, x = np.indices((20, 70, 110))
    angle = np.arctan2(y + 10, x - 55)
    from_axis = np.hypot(np.hypot(y + 10, x - 55) - 50, z - 10)
    whole = from_axis <= np.interp(angle, [1.3, 1.8], [5, 2.5])
    cut = whole & (abs(angle - 1.55) > 0.2)
    assert dice(refine(cut, accept_proposals=True) & ~cut, whole & ~cut) > 80


def test_an_oblique_bridge_is_connected_face_to_face():
    z, y, x = np.indices((40, 40, 40))
    whole = (z == y) & (y == x)
    whole |= np.roll(whole, 1, 0) | np.roll(whole, (1, 1), (0, 1))
    cut = whole & (abs(x - 20) > 1) & (x < 38)
    assert ndimage.label(cut)[1] == 2
    assert ndimage.label(refine(cut, accept_proposals=True))[1] == 1


def test_in_thick_slices_a_bridge_is_no_slab_and_a_loose_vessel_is_no_speck():
    vessels = np.zeros((9, 60, 80), bool)
    vessels[4] = cut_tube(2).repeat(2, axis=0) | tube((60, 80), 52, 15, 65, 3)
    result = refine(vessels, spacing=(5, 0.7, 0.7), accept_proposals=True, remove_specks=True)
    assert result[vessels].all()
    assert 0 < result[:, :45, 38].sum() <= vessels[:, :45, 20].sum() + 1


@pytest.mark.parametrize("shape", [(120, 120), (30, 30, 30)])
@pytest.mark.parametrize("density", [0.03, 0.3])
def test_noise_gets_a_warning_and_no_bridge(shape, density):
    found = assess(np.random.default_rng(0).random(shape) < density)
    assert found.changes == found.proposals == []
    assert "noise" in found.warning


@both_dimensions
def test_the_graph_of_a_thick_tube_has_two_tips_that_point_outward(ndim):
    tips = CenterlineGraph.of(cut_tube(ndim, 0, 6), np.full(ndim, 0.5)).tips
    np.testing.assert_allclose(tips.tangents[:, -1], [-1, 1], atol=0.05)
    np.testing.assert_allclose(tips.radii, 3, atol=0.3)
