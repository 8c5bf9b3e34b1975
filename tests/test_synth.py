import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shapes import pieces

from nnunet_curvi.evaluation.topology import topology
from pnp_postprocess.morphology.shape import centerline_radii
from pnp_postprocess.morphology.skeleton import skeletonize
from pnp_postprocess.reconnector.synth import random_pair
from pnp_postprocess.reconnector.synth.damage import gap_centres
from pnp_postprocess.reconnector.synth.examples import examples_from_mask
from pnp_postprocess.reconnector.synth.tubes import Tubes


@given(st.lists(st.integers(8, 48), min_size=2, max_size=3).map(tuple), st.integers(0, 999))
def test_a_seed_gives_one_valid_pair(shape, seed):
    one, again = (random_pair(np.random.default_rng(seed), shape) for _ in range(2))
    assert one.broken.shape == one.whole.shape == shape
    assert 0 <= one.broken.min() <= one.broken.max() <= 1
    np.testing.assert_array_equal(one, again)


@pytest.mark.parametrize("shape", [(160, 160), (56, 56, 56)])
def test_pairs_have_gaps_loops_many_radii_and_both_masks_and_probabilities(shape):
    pairs = [random_pair(np.random.default_rng(seed), shape) for seed in range(14)]
    radii = np.concatenate([centerline_radii(p.whole, np.ones(len(shape)))[1] for p in pairs])
    assert sum(pieces(p.whole & (p.broken > 0.5)) for p in pairs) > 2 * sum(
        pieces(p.whole) for p in pairs
    )
    assert sum(topology(p.whole).b1 for p in pairs) > 14
    assert radii.min() == 0.5
    assert radii.max() > 3
    assert {len(np.unique(p.broken)) > 2 for p in pairs} == {True, False}


@pytest.mark.parametrize("kind", ["gaps", "clutter"])
def test_gaps_and_clutter_can_each_be_left_out(kind):
    def amount(present):
        total = 0
        for seed in range(6):
            broken, whole = random_pair(np.random.default_rng(seed), (128, 128), **{kind: present})
            has, lacks = (
                (skeletonize(whole), broken > 0.5) if kind == "gaps" else (broken > 0.5, whole)
            )
            total += (has & ~ndimage.maximum_filter(lacks, 7))[6:-6, 6:-6].sum()
        return total

    assert amount(False) == 0 < amount(True)


def test_gaps_favour_thin_vessels_by_the_papers_law():
    radii = np.repeat([1.0, 2, 3, 4, 5], [10, 20, 30, 40, 50])
    classes = [i for _, i in gap_centres(np.random.default_rng(0), radii, 6000)]
    np.testing.assert_allclose(
        np.bincount(classes)[1:] / 6000, np.array([8, 4, 2, 1]) / 15, atol=0.02
    )


@given(st.integers(0, 999))
def test_the_thinnest_tube_is_drawn_whole(seed):
    direction = np.random.default_rng(seed).normal(size=3)
    line = Tubes(
        16 + np.outer(np.arange(20) * 0.7, direction / np.linalg.norm(direction)), np.full(20, 0.3)
    )
    assert pieces(line.draw(np.zeros((33, 33, 33), np.float32), np.ones(3)) > 0.5) == 1


def test_pairs_from_a_mask_keep_it_as_their_truth():
    mask = random_pair(np.random.default_rng(0), (96, 96)).whole
    broken, _, whole = next(
        examples_from_mask(np.random.default_rng(0), mask, np.ones(2), (128, 128))
    )
    assert whole.sum() == mask.sum()
    assert broken[whole].mean() > 10 * broken[~ndimage.maximum_filter(whole, 5)].mean()
