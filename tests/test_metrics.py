import gudhi
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from monai import metrics
from scipy import ndimage
from shapes import cut_tube, tube
from skimage.morphology import skeletonize

from nnunet_curvi import evaluate
from nnunet_curvi.evaluation.topology import centerline
from pnp_postprocess import InputError

shapes = st.lists(st.integers(2, 10), min_size=2, max_size=3)


def blobs(shape, seed, share=0.5):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 0.5)
    return field < np.quantile(field, share)


def betti(mask, **options):
    scores = evaluate(mask, mask, **options)
    return [scores[name] for name in ("b0", "b1", "b2", "euler")]


def test_shapes_of_known_topology():
    z, y, x = np.indices((25, 25, 25)) - 12
    radius, torus = np.sqrt(z**2 + y**2 + x**2), np.hypot(np.hypot(y, x) - 8, z) < 2.5
    assert betti(radius < 9) == [1, 0, 0, 1]
    assert betti(abs(radius - 8) < 2) == [1, 0, 1, 2]
    assert betti(torus) == [1, 1, 0, 0]
    assert betti(torus | (radius < 1)) == betti(torus[12] | (radius[12] < 1)) == [2, 1, 0, 1]
    assert betti(torus | (radius < 1), min_piece=2) == [1, 1, 0, 0]
    assert betti(radius[12] > 0, min_hole=2) == [1, 0, 0, 1]


@given(shapes, st.integers(0, 999), st.floats(0.1, 0.95))
def test_betti_numbers_equal_gudhis(shape, seed, share):
    mask = blobs(shape, seed, share)
    cubes = gudhi.CubicalComplex(top_dimensional_cells=1.0 - mask)
    cubes.compute_persistence()
    assert betti(mask)[:3] == cubes.persistent_betti_numbers(0, 0)[:3]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(shapes, st.integers(0, 999))
def test_overlap_and_distances_equal_monais(shape, seed):
    ours, theirs, spacing = (
        blobs(shape, seed),
        blobs(shape, seed + 1, 0.3),
        [2.5, 0.7, 1.1][: len(shape)],
    )
    assume(theirs.any())
    pair = [torch.from_numpy(mask)[None, None].float() for mask in (ours, theirs)]
    confusion = metrics.get_confusion_matrix(*pair)
    names = {
        "dice": "f1 score",
        "iou": "threat score",
        "precision": "ppv",
        "recall": "tpr",
        "mcc": "mcc",
    }
    expected = {
        key: 100 * metrics.compute_confusion_matrix_metric(name, confusion)
        for key, name in names.items()
    }
    expected["assd"] = metrics.compute_average_surface_distance(
        *pair, True, symmetric=True, spacing=spacing
    )
    expected["hd95"] = metrics.compute_hausdorff_distance(
        *pair, True, percentile=95, spacing=spacing
    )
    scores = evaluate(ours, theirs, spacing=spacing)
    assert {key: scores[key] for key in expected} == pytest.approx(
        {key: float(value) for key, value in expected.items()}, abs=1e-3
    )


def test_centerline_metrics_of_a_cut_line():
    whole, cut = cut_tube(2, 0, 0), cut_tube(2, 7, 0)
    scores = evaluate(cut, whole)
    assert scores["reach"] == pytest.approx(100 * 32 / 71)
    assert scores["cldice"] == pytest.approx(200 * 64 / (64 + 71))
    assert evaluate(cut, whole, before=whole)["lost"] == pytest.approx(100 * 5 / 71)
    scores = evaluate(whole | tube(whole.shape, 25, 0, 15, 0), whole, before=cut)
    assert (scores["new_centerline"], scores["new_right"], scores["lost"]) == (20, 25, 0)


@given(st.lists(st.integers(3, 12), min_size=3, max_size=3), st.integers(0, 999))
def test_the_3d_centerline_is_scikit_images_and_no_component_lacks_one(shape, seed):
    mask = blobs(shape, seed, 0.3)
    line = np.zeros_like(mask)
    theirs = skeletonize(mask)
    components, count = ndimage.label(mask, np.ones((3, 3, 3)))
    line[centerline(mask, components)] = True
    kept = np.isin(components, components[theirs])
    np.testing.assert_array_equal(line & kept, theirs)
    assert len(np.unique(components[line])) == count


def test_a_bar_that_scikit_image_erases_still_scores():
    bar = np.pad(np.ones((4, 4, 40), bool), 2)
    assert not skeletonize(bar).any()
    assert evaluate(bar, bar)["cldice"] == 100


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(("cut_at", "branches"), [(50, 3), (40, 2)])
def test_a_branch_is_detected_at_80_percent_in_the_largest_component(ndim, cut_at, branches):
    tree = np.zeros((5, 60, 91), bool)
    tree[2, 5, 5:86] = tree[2, 5:56, 45] = True  # arms of 40, 40 and 50 voxels
    cut = tree.copy()
    cut[2, cut_at] = False
    scores = evaluate(*(mask[2] if ndim == 2 else mask for mask in (cut, tree)), detection=True)
    assert scores["branches_detected"] == pytest.approx(100 * branches / 3)
    assert scores["length_detected"] == pytest.approx(100 * (131 - (56 - cut_at)) / 131, abs=0.2)
    assert scores["breaks"] == 1


def test_the_largest_component_of_a_volume_is_joined_face_to_face():
    stairs = np.zeros((3, 4, 40), bool)
    stairs[1, 1, :30] = stairs[1, 2, 30:] = True
    scores = evaluate(stairs, stairs, detection=True)
    assert (scores["length_detected"], scores["reach"]) == (75, 100)


def test_a_break_in_a_loop_counts_and_a_missed_tip_or_a_shifted_wall_does_not():
    y, x = np.indices((60, 60)) - 30
    ring = abs(np.hypot(y, x) - 20) < 2
    scores = evaluate(ring & ((abs(y) > 1) | (x < 0)), ring, detection=True)
    assert (scores["breaks"], scores["b0_error"]) == (1, 0)
    whole = cut_tube(2, 0)
    notched = whole & (np.arange(80) < 60)
    notched[13:15, 20:30] = False
    assert evaluate(notched, whole, detection=True)["breaks"] == 0


def test_what_is_not_valid_does_not_count():
    valid = np.broadcast_to(np.arange(80) < 30, (30, 80))
    scores = evaluate(cut_tube(2) | ~valid, cut_tube(2, gap=0), valid=valid)
    assert (scores["dice"], scores["mcc"], scores["hd95"], scores["b0_error"]) == (100, 100, 0, 0)


def test_empty_masks_have_the_documented_values():
    empty, full = np.zeros((3, 4), bool), np.ones((3, 4), bool)
    percents = ("dice", "iou", "precision", "recall", "mcc", "cldice", "reach")
    percents += ("length_detected", "branches_detected")
    for ours, theirs, percent, distance in (
        (empty, empty, 100, 0),
        (full, full, 100, 0),
        (empty, full, 0, 5),
        (full, empty, 0, 5),
    ):
        scores = evaluate(ours, theirs, before=empty, detection=True)
        assert np.isfinite(list(scores.values())).all()
        assert {scores[name] for name in percents} == {percent}
        assert scores["assd"] == scores["hd95"] == distance


def test_probability_maps_score_as_their_masks():
    def soft(mask):
        return np.where(mask, 0.9, np.random.default_rng(0).uniform(0, 0.4, mask.shape))

    whole, cut, wider_cut = cut_tube(2, 0), cut_tube(2), cut_tube(2, 12)
    valid = np.broadcast_to(np.arange(80) < 70, whole.shape)
    assert evaluate(soft(whole), whole)["dice"] == 100
    assert evaluate(soft(cut), soft(whole), before=soft(wider_cut), valid=soft(valid)) == evaluate(
        cut * np.uint8(255), whole, before=wider_cut, valid=valid
    )


def test_logits_and_maps_of_several_labels_are_refused():
    whole = cut_tube(2, 0)
    for array in (np.where(whole, 4.0, -4.0), whole * np.arange(80)):
        with pytest.raises(InputError, match="Pass a mask"):
            evaluate(array, whole)
