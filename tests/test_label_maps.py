import numpy as np
import pytest
from shapes import cut_tube, pieces, tube

from pnp_postprocess import apply_changes, assess_labels, find_gaps_between_labels
from pnp_postprocess.core.grid import dilate
from pnp_postprocess.morphology.shape import is_tubular

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


def refined(labels, *groups, **options):
    labels = labels.astype(np.uint8)
    for group in groups:
        changes = assess_labels(labels, group, spacing=None, min_confidence=0.6, **options).changes
        labels = apply_changes(labels, changes)
    return labels


@both_dimensions
def test_each_class_is_mended_with_its_own_label(ndim):
    labels = np.concatenate([cut_tube(ndim) * 1, cut_tube(ndim) * 7], axis=-2)
    result = refined(labels, (1,), (7,))
    assert pieces(result == 1) == pieces(result == 7) == 1
    np.testing.assert_array_equal(result[labels > 0], labels[labels > 0])


@both_dimensions
@pytest.mark.parametrize("groups", [[(1,), (2,)], [(1, 2)]], ids=["classes", "one region"])
def test_an_artery_is_never_joined_to_a_vein(ndim, groups):
    labels = cut_tube(ndim) * np.where(np.arange(80) < 38, 1, 2)
    np.testing.assert_array_equal(refined(labels, *groups), labels)


@both_dimensions
def test_a_bridge_neither_overwrites_nor_touches_another_label(ndim):
    labels = cut_tube(ndim, gap=6).astype(np.uint8)
    labels[(*(11, 16)[1 - ndim :], 39)] = 2
    result = refined(labels, (1,))
    assert pieces(result == 1) == 1
    assert (result == 2).sum() == 1
    assert not (dilate(result == 2) & (result == 1)).any()


def test_a_region_is_mended_across_its_labels():
    labels = cut_tube(2).astype(np.uint8)
    labels[:, 10:14] *= 3  # where a vein crosses
    result = refined(labels, (1, 3))
    assert pieces(result > 0) == 1
    assert set(result[result != labels]) == {1}


@both_dimensions
def test_an_organ_and_its_lesions_are_not_tubular(ndim):
    grid = np.indices((50, 50, 90)[-ndim:]).T

    def ball(x, radius, stretch=1):
        return (
            np.linalg.norm((grid - (24, 24, x)[-ndim:]) / (1, 1, stretch)[-ndim:], axis=-1)
            <= radius
        ).T

    labels = (ball(28, 14, 1.7) | ball(58, 5) | ball(80, 1)).astype(np.uint8)
    assert not is_tubular(labels > 0, None)


def test_a_small_component_that_hangs_on_another_class_stays():
    labels = tube((60, 80), 10, 2, 78) + 2 * tube((60, 80), 45, 2, 78)
    labels[42:44, 40] = labels[28:30, 40] = 1
    result = refined(labels, (1,), remove_specks=True)
    assert result[42:44, 40].all()
    assert not result[28:30, 40].any()


def test_a_short_thick_artery_that_is_cut_still_counts_as_a_tube():
    labels = tube((20, 20, 40), (10, 10), 4, 18, 3.5) | tube((20, 20, 40), (10, 10), 21, 35, 3.5)
    assert is_tubular(labels, None)


@both_dimensions
def test_a_gap_between_two_classes_is_proposed(ndim):
    labels = cut_tube(ndim) * np.where(np.arange(80) < 38, 1, 2)
    (gap,) = find_gaps_between_labels(labels, [1, 2], spacing=None)
    assert (gap.label, gap.reason) == (1, "gap between labels 1 and 2")
    assert pieces(apply_changes(labels, [gap])) == 1
    assert find_gaps_between_labels(np.minimum(labels, 1), [1, 2], spacing=None) == []


def test_no_bridge_goes_around_a_crossing():
    labels = cut_tube(2, gap=0).astype(np.uint8)
    probabilities = 0.4 * tube(labels.shape, 14, 28, 50, 5) + 0.6 * labels
    labels[:, 38:40] *= 3
    found = assess_labels(labels, [1], spacing=None, probabilities=probabilities, strength="strong")
    assert not [change for change in found.changes + found.proposals if change.kind == "bridge"]


def test_nothing_changes_outside_the_field_of_view():
    labels = np.concatenate([cut_tube(2), cut_tube(2)])
    fov = np.indices(labels.shape)[0] < 30
    result = refined(labels, (1,), fov=fov)
    assert (pieces(result[:30]), pieces(result[30:])) == (1, 2)
