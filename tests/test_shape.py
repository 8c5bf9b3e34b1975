import numpy as np
import pytest
from scipy import ndimage
from shapes import tube

from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.shape import typical_radius


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("diagonal", [True, False])
def test_components_equal_scipys_and_leave_the_background_alone(ndim, diagonal):
    structure = ndimage.generate_binary_structure(ndim, ndim if diagonal else 1)
    for seed in range(1500):
        rng = np.random.default_rng(seed)
        mask = rng.random(rng.integers(2, 12, ndim)) < rng.random() / 2
        components, count = label_components(mask, diagonal=diagonal)
        assert count == ndimage.label(mask, structure)[1]
        assert ((components > 0) == mask).all()


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("radius", [2.5, 5.5, 11.5])
def test_typical_radius_of_a_tube(ndim, radius):
    mask = tube((30, 30, 400)[-ndim:], (14, 14)[1 - ndim :], 0, 400, radius)
    assert typical_radius(mask, np.ones(ndim)) == pytest.approx(radius, rel=0.3)
