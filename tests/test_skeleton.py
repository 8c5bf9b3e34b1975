import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage import morphology

from nnunet_curvi.evaluation.topology import topology
from pnp_postprocess.morphology.skeleton import lee_skeleton, skeletonize


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=3, max_side=9), elements=st.integers(0, 2))
)
def test_each_label_keeps_its_components_loops_and_cavities(labels):
    skeleton = skeletonize(labels)
    assert not skeleton[labels == 0].any()
    for label in (1, 2):
        assert topology(skeleton & (labels == label)) == topology(labels == label)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("width", [1, 2, 3, 4, 6])
def test_a_bar_of_any_width_becomes_a_line_of_its_length(width, axis):
    skeleton = np.moveaxis(skeletonize(np.ones(np.roll([40, width, width], axis), bool)), axis, 0)
    assert (skeleton[width : 40 - width].sum(axis=(1, 2)) == 1).all()


volumes = st.builds(
    lambda seed, shape, blur: (
        ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur) > 0
    ),
    st.integers(0, 10**6),
    array_shapes(min_dims=3, max_dims=3, min_side=2, max_side=16),
    st.floats(0, 2),
)


@given(volumes)
def test_lees_thinning_is_that_of_scikit_image(mask):
    assert (lee_skeleton(mask) == morphology.skeletonize(mask)).all()


@given(volumes)
def test_lees_thinning_keeps_the_topology_if_it_keeps_ribbons(mask):
    assert topology(lee_skeleton(mask, keep_ribbons=True)) == topology(mask)
