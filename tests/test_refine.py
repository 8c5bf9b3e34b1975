import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapes import broken_tree, cut_tube, pieces, tube

from nnunet_curvi.evaluation.metrics import evaluate, mean_metrics
from pnp_postprocess import InputError, Reconnector, find_changes, refine
from pnp_postprocess.reconnector import tiles
from pnp_postprocess.reconnector.synth import random_pair
from pnp_postprocess.rules import RULES

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


@both_dimensions
@pytest.mark.parametrize(("radius", "gap"), [(0.5, 3), (1.5, 5), (4, 6), (7, 8)])
def test_a_gap_is_bridged_within_the_vessel(ndim, radius, gap):
    cut = cut_tube(ndim, gap, radius)
    refined = refine(cut, accept_proposals=True)
    assert pieces(refined) == 1
    assert refined[cut].all()
    assert not (refined & ~cut_tube(ndim, 0, 1.2 * radius + 2)).any()
    assert refined[..., 36 + gap // 2].sum() >= 0.5 * cut[..., 20].sum()


@both_dimensions
@pytest.mark.parametrize(("radius", "apart"), [(0.5, 4), (1.5, 6), (1.5, 9), (3, 10)])
@pytest.mark.parametrize("strength", ["gentle", "normal", "strong"])
def test_vessels_side_by_side_stay_apart(ndim, radius, apart, strength):
    shape = (24, 40, 90)[-ndim:]
    pair = tube(shape, (11, 14)[1 - ndim :], 5, 85, radius) | tube(
        shape, (11, 14 + apart)[1 - ndim :], 12, 78, radius
    )
    np.testing.assert_array_equal(refine(pair, strength=strength), pair)


@both_dimensions
def test_a_gap_longer_than_the_limit_stays(ndim):
    cut = cut_tube(ndim, gap=5)
    spacing = [0.5] * ndim
    assert pieces(refine(cut, spacing=spacing, max_length=2.5)) == 2
    (bridge,) = find_changes(cut, spacing=spacing, max_length=3.5)
    assert (bridge.kind, bridge.position[-1]) == ("bridge", 38)
    assert 3 <= bridge.length <= 3.5
    far_apart = np.insert(cut, [38] * 35, False, axis=-1)
    np.testing.assert_array_equal(refine(far_apart, strength="strong"), far_apart)


def test_a_faint_ridge_guides_a_bridge_that_the_mask_could_not_justify():
    y, x = np.indices((60, 120))
    curve = np.exp(-((y - 20 - 14 * np.exp(-((x - 60) ** 2) / 70)) ** 2) / 4)
    probabilities = curve * np.where(abs(x - 60) < 11, 0.25, 0.98)
    (bridge,) = find_changes(probabilities > 0.5, probabilities, max_length=45)
    assert curve[tuple(bridge.position)] > 0.7
    assert 0.1 < bridge.lowest_probability <= 0.25


def fading_vessel(ndim):
    """The probabilities of an oblique vessel that the mask has up to x = 50, and ends at 63."""
    *z, y, x = np.indices((24, 56, 80)[-ndim:])
    inside = (y - 8 - x / 2) ** 2 + sum((at - 11) ** 2 for at in z) <= 1.5**2
    return inside * np.select([x < 4, x < 50, x < 63], [0, 0.98, 0.45])


@both_dimensions
def test_a_tip_is_extended_as_far_as_the_probabilities_show_it(ndim):
    probabilities = fading_vessel(ndim)
    extensions = find_changes(probabilities, min_confidence=0.6)
    assert {change.kind for change in extensions} == {"extension"}
    assert extensions[0].ends[0, -1] == 49
    assert 60 <= extensions[-1].ends[1, -1] < 63
    added = np.concatenate([change.voxels for change in extensions])
    assert (probabilities[tuple(added.T)] == 0.45).mean() > 0.9
    assert find_changes(probabilities > 0.5) == []
    assert find_changes(probabilities, strength="gentle") == []


def test_a_tip_is_not_extended_into_a_blurred_patch():
    probabilities = fading_vessel(2)
    probabilities[:, 50:] = 0.45
    assert find_changes(probabilities) == []


def test_each_strength_bridges_more_than_the_one_before():
    trees = [broken_tree(2, seed).broken for seed in range(6)]
    gentle, normal, strong = (
        sum(c.kind == "bridge" for tree in trees for c in find_changes(tree, strength=strength))
        for strength in ("gentle", "normal", "strong")
    )
    assert 0 < gentle < normal < strong


@pytest.mark.parametrize(
    ("length", "kept_by"), [(10, ["gentle"]), (15, ["gentle", "normal"]), (24, list(RULES))]
)
def test_each_strength_removes_longer_components_than_the_one_before(length, kept_by):
    loose = tube((90, 200), 70, 90, 90 + length)
    probabilities = 0.99 * (tube((90, 200), 10, 3, 195) | loose)
    assert [
        name
        for name in RULES
        if refine(probabilities, strength=name, remove_specks=True)[loose].all()
    ] == kept_by


def test_a_broken_ring_is_closed():
    y, x = np.indices((90, 90)) - 45
    ring = (abs(np.hypot(y, x) - 30) < 1.6) & ~((abs(y) < 3) & (x > 0))
    assert evaluate(refine(ring), ring)["b1"] == 1


@both_dimensions
def test_small_components_go_on_request_but_never_a_large_one_or_the_last_one(ndim):
    shape = (20, 90, 70)[-ndim:]
    large = tube(shape, (9, 10)[1 - ndim :], 3, 65) | tube(shape, (9, 80)[1 - ndim :], 10, 55)
    small = tube(shape, (9, 45)[1 - ndim :], 30, 32, 1)
    np.testing.assert_array_equal(refine(large | small, strength="strong"), large | small)
    np.testing.assert_array_equal(refine(large | small, remove_specks=True), large)
    np.testing.assert_array_equal(refine(small, remove_specks=True), small)


def test_small_components_do_not_become_a_vessel_by_joining_each_other():
    shape = (120, 200)
    vessel = tube(shape, 10, 3, 195)
    small = np.any([tube(shape, 60, start, start + 9) for start in (80, 92, 104)], axis=0)
    np.testing.assert_array_equal(refine(vessel | small, remove_specks=True), vessel)
    dashes = np.any([tube(shape, 60, start, start + 9) for start in range(20, 170, 12)], axis=0)
    assert refine(vessel | dashes, remove_specks=True)[60, 20:170].all()


@pytest.mark.parametrize("shape", [(200, 200), (64, 64, 64)])
def test_unseen_pairs_get_better_connected_by_true_bridges(shape):
    pairs = [random_pair(np.random.default_rng([77, seed]), shape) for seed in range(6)]
    before = mean_metrics([evaluate(broken > 0.5, whole) for broken, whole in pairs])
    after = mean_metrics(
        [
            evaluate(refine(broken, min_confidence=0.6), whole, before=broken > 0.5)
            for broken, whole in pairs
        ]
    )
    assert after["b0_error"] < before["b0_error"]
    assert after["reach"] > before["reach"] + 7
    assert after["new_right"] > 80
    assert after["lost"] == 0


@given(
    st.integers(2, 3).flatmap(
        lambda n: st.tuples(st.permutations(range(n)), st.sets(st.integers(0, n - 1)))
    )
)
def test_orientation_does_not_change_the_result(turn):
    order, mirrored = turn
    broken = broken_tree(len(order)).broken
    spacing = np.array([2, 1, 1])[-len(order) :]
    expected = refine(broken, spacing=spacing, accept_proposals=True)
    turned = refine(
        np.flip(broken, tuple(mirrored)).transpose(order),
        spacing=spacing[order],
        accept_proposals=True,
    )
    assert (expected != (broken > 0.5)).any()
    np.testing.assert_array_equal(turned, np.flip(expected, tuple(mirrored)).transpose(order))


@both_dimensions
def test_a_little_padding_changes_nothing(ndim):
    broken = broken_tree(ndim).broken > 0.5
    expected = np.pad(refine(broken, accept_proposals=True), 1)
    np.testing.assert_array_equal(refine(np.pad(broken, 1), accept_proposals=True), expected)


@given(st.lists(st.integers(1, 14), min_size=2, max_size=3), st.floats(0, 8), st.integers(0, 99))
def test_noise_of_any_small_shape_is_refined_outside_the_forbidden_mask_only(shape, power, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(shape) ** power
    forbidden = rng.random(shape) < 0.3
    refined = refine(probabilities, forbidden=forbidden)
    np.testing.assert_array_equal(refined[forbidden], probabilities[forbidden] > 0.5)


def test_every_spelling_of_a_mask_gives_one_result():
    cut = cut_tube(2)
    expected = refine(cut)
    with_nan = np.where(cut, 1, np.nan)
    for spelled in (
        cut * np.uint8(255),
        cut * 255.0,
        cut.astype(np.int16),
        cut.astype(np.float16),
        with_nan,
        cut.tolist(),
    ):
        np.testing.assert_array_equal(refine(spelled), expected)
    for axis in range(3):
        np.testing.assert_array_equal(refine(np.expand_dims(cut, axis)).squeeze(), expected)


@pytest.mark.parametrize(
    ("shape", "value"), list(itertools.product([(1, 1), (5, 7), (0, 4), (3, 3, 3)], [False, True]))
)
def test_empty_and_full_masks_stay(shape, value):
    np.testing.assert_array_equal(refine(np.full(shape, value)), np.full(shape, value))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.arange(9).reshape(3, 3), {}, "labels == 1"),
        (np.linspace(-4, 4, 9).reshape(3, 3), {}, "from 0 to 1"),
        (np.zeros((2, 3, 3, 3)), {}, "2D or 3D"),
        (np.eye(3), {"spacing": (1, 0)}, "2 positive"),
        (np.eye(3), {"strength": "hard"}, "gentle, normal, strong"),
        (np.eye(3), {"reconnector": "missing.safetensors"}, "missing.safetensors"),
    ],
)
def test_bad_input_is_explained(array, options, message):
    with pytest.raises(InputError, match=message):
        refine(array, **options)


@both_dimensions
def test_tiles_join_to_the_whole_image_and_empty_space_is_skipped(ndim, monkeypatch):
    prior = Reconnector.shipped(ndim)
    broken = broken_tree(ndim).broken
    broken = np.pad(np.concatenate([broken] * 2, -1), [(0, 0)] * (ndim - 1) + [(0, 201)])
    with torch.no_grad():
        without_scan = torch.from_numpy(np.stack([broken, 0 * broken]))
        whole = prior.network(without_scan[None])[0, 0].sigmoid().numpy()
    monkeypatch.setattr(tiles, "TILE_VOXELS", {2: 64**2, 3: 40**3})
    tiled = prior(broken)
    assert not tiled[..., -70:].any()
    np.testing.assert_allclose(tiled[..., :-201], whole[..., :-201], atol=1e-4)
    np.testing.assert_allclose(tiled, whole, atol=0.01)


@pytest.mark.parametrize(("ndim", "megabytes"), [(2, 5), (3, 8)])
def test_shipped_files_are_small(ndim, megabytes):
    assert len(Reconnector.shipped(ndim).content) < megabytes * 1e6


def test_wrong_reconnector_files_are_explained():
    content = Reconnector.shipped(2).content
    newer = content.replace(b'"version":"2"', b'"version":"9"')
    other = safetensors.torch.save({"w": torch.zeros(1)})
    for wrong, message in (
        (content[:-9], "damaged"),
        (b"\x80\x04N.", "not a reconnector"),
        (other, "not a reconnector"),
        (newer, "Upgrade"),
    ):
        with pytest.raises(InputError, match=message):
            Reconnector(wrong)
    with pytest.raises(InputError, match="for 2D data"):
        refine(cut_tube(3), reconnector=Reconnector(content))
