"""What a list of changes promises: to account for every voxel, and to apply in any valid subset."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np
import pytest
from scipy import ndimage
from shapes import broken_tree, cut_tube, pieces

from pnp_postprocess import InputError, apply_changes, assess, assess_labels, find_changes, refine
from pnp_postprocess.rules import Rules

# Dimension and seed of each tree. In the first, some change needs another.
TREES = [(2, 0), (2, 2), (2, 3), (3, 0)]
LABEL = 7
ANY_INPUT = Rules(skips_noise=False, min_confidence=0)


@cache
def found(ndim, seed):
    """A label map and its changes, which have passed through every step that renames them."""
    probabilities = broken_tree(ndim, seed).broken
    labels = np.uint8(LABEL) * (probabilities > 0.5)
    soft = probabilities if len(np.unique(probabilities)) > 2 else None
    both = assess_labels(labels, [LABEL], spacing=None, probabilities=soft, remove_specks=True)
    return labels, both.changes + both.proposals


def test_the_trees_have_every_kind_of_change():
    kinds = {change.kind for tree in TREES for change in found(*tree)[1]}
    assert kinds == {"bridge", "extension", "removal"}


def with_needs(chosen, changes):
    wanted = {change.id for change in chosen}
    for change in reversed(changes):
        if change.id in wanted:
            wanted.update(change.needs)
    return [change for change in changes if change.id in wanted]


@pytest.mark.parametrize("tree", TREES)
def test_any_subset_with_its_needs_applies_and_connects_its_ends(tree):
    labels, changes = found(*tree)
    alone = np.eye(len(changes), dtype=bool)
    at_random = np.random.default_rng(0).random((20, len(changes))) < 0.5
    for chosen in (*alone, *at_random):
        subset = with_needs(compress(changes, chosen), changes)
        edited = apply_changes(labels, subset)
        assert (edited != labels).sum() == sum(len(change.voxels) for change in subset)
        components = ndimage.label(edited, np.ones((3,) * labels.ndim))[0]
        for change in subset:
            if change.kind != "removal":
                first, second = components[tuple(change.ends.T)]
                assert first == second != 0
                assert (edited[tuple(change.path.T)] == LABEL).all()


@pytest.mark.parametrize("tree", TREES)
def test_a_change_needs_exactly_the_earlier_ones_on_its_path(tree):
    labels, changes = found(*tree)
    assert len({change.id for change in changes}) == len(changes)
    written_by = np.full(labels.shape, "", object)
    for change in changes:
        assert set(change.needs) == set(written_by[tuple(change.path.T)]) - {""}
        assert (np.abs(np.diff(change.path, axis=0)).max(axis=1) == 1).all()
        written_by[tuple(change.voxels.T)] = change.id


def test_a_change_without_what_it_needs_is_refused():
    labels, changes = found(*TREES[0])
    dependent = next(change for change in changes if change.needs)
    with pytest.raises(InputError, match=f"{dependent.id} builds on {dependent.needs[0]}"):
        apply_changes(labels, [dependent])


@pytest.mark.parametrize("shape", [(10, 10), (30, 80, 2)])
def test_changes_for_another_array_are_refused(shape):
    with pytest.raises(InputError, match="lies outside"):
        apply_changes(np.zeros(shape, bool), find_changes(cut_tube(2)))


@pytest.mark.parametrize("shape", [(60, 70), (1, 60, 70), (20, 24, 28)])
@pytest.mark.parametrize("seed", range(3))
def test_each_changed_voxel_is_in_exactly_one_change(shape, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(shape) ** 12
    forbidden = rng.random(shape) < 0.05
    mask = probabilities > 0.5
    options = {"forbidden": forbidden, "remove_specks": True, "strength": ANY_INPUT}
    changes = find_changes(mask, probabilities, **options)
    assert changes
    times_written = np.zeros(shape, int)
    for change in changes:
        at = tuple(change.voxels.T)
        times_written[at] += 1
        assert (mask[at] == (change.kind == "removal")).all()
        assert not forbidden[at].any()
    np.testing.assert_array_equal(times_written, refine(probabilities, **options) != mask)


@pytest.mark.parametrize("tree", TREES)
def test_no_input_is_edited(tree):
    probabilities = broken_tree(*tree).broken
    labels = (probabilities > 0.5).astype(np.uint8)
    inputs = [probabilities, labels, labels > 0, np.zeros(labels.shape, bool), np.ones(labels.ndim)]
    mask, forbidden, spacing = inputs[2:]
    copies = [array.copy() for array in inputs]
    changes = find_changes(mask, probabilities, forbidden=forbidden, spacing=spacing)
    assert (apply_changes(mask, changes) != mask).any()
    assert assess_labels(labels, [1], spacing=spacing, probabilities=probabilities).changes
    for array, copy in zip(inputs, copies, strict=True):
        np.testing.assert_array_equal(array, copy)


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("soft", [False, True])
def test_a_second_refinement_changes_nothing(tree, soft):
    probabilities = broken_tree(*tree).broken
    mask, given = probabilities > 0.5, probabilities if soft else None
    first = assess(mask, given)
    second = assess(apply_changes(mask, first.changes), given)
    assert first.changes
    assert second.changes == []
    assert [change.id for change in second.proposals] == [change.id for change in first.proposals]


@pytest.mark.parametrize("tree", TREES)
def test_padding_changes_nothing(tree):
    mask = broken_tree(*tree).broken > 0.5
    padded = refine(np.pad(mask, (1, 20)))
    inner = (slice(4, -4),) * mask.ndim
    unpadded = padded[(slice(1, -20),) * mask.ndim]
    np.testing.assert_array_equal(unpadded[inner], refine(mask)[inner])


@pytest.mark.parametrize("tree", TREES)
def test_a_tighter_bound_deletes_the_same_and_joins_no_more(tree):
    mask = broken_tree(*tree).broken > 0.5
    results = [refine(mask, max_length=bound, remove_specks=True) for bound in (0, 5, None)]
    assert len({(mask & ~result).tobytes() for result in results}) == 1
    assert pieces(results[0]) >= pieces(results[1]) >= pieces(results[2]) < pieces(results[0])
    assert not (results[0] & ~mask).any()


def test_an_id_follows_the_content_and_is_the_same_in_another_process():
    (bridge,) = find_changes(cut_tube(2))
    assert replace(bridge, voxels=bridge.voxels + 1).id != bridge.id
    assert replace(bridge, label=2).id != bridge.id
    assert replace(bridge, voxels=np.asfortranarray(bridge.voxels, np.int32)).id == bridge.id
    code = (
        "import numpy as np; from pnp_postprocess import Change; "
        f"v = np.array({bridge.voxels.tolist()}); print(Change('bridge', v, v, v, 0, 0, 1).id)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == bridge.id


def test_a_change_writes_the_masks_own_value():
    mask = cut_tube(2) * np.uint8(255)
    edited = apply_changes(mask, find_changes(mask))
    assert edited.dtype == np.uint8
    np.testing.assert_array_equal(edited, refine(mask) * 255)


def test_a_probability_map_alone_gives_the_changes_of_its_mask_and_itself():
    probabilities = broken_tree(2, seed=0).broken
    changes = find_changes(probabilities)
    assert changes == find_changes(probabilities > 0.5, probabilities)
    assert changes != find_changes(probabilities > 0.5)
    with pytest.raises(InputError, match="Both arrays hold probabilities"):
        find_changes(probabilities, probabilities)
