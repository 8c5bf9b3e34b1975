import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pnp_postprocess.fbpd.data_terms import DataTerm
from pnp_postprocess.fbpd.solver import Solver


def plain_iterations(u, cost, curvature, smoothing, tau, spacing, priors):
    spacing = np.array(spacing) / min(spacing)
    sigma = (1 / tau - curvature / 2) / (4 / spacing**2).sum()
    v = np.zeros((u.ndim, *u.shape))
    for prior in priors:
        transposed = -sum(np.diff(v[a], axis=a, prepend=0) / h for a, h in enumerate(spacing))
        new = prior(np.clip(u - tau * (cost + curvature * u + transposed), 0, 1))
        ahead = 2 * new - u
        for a, h in enumerate(spacing):
            v[a] += sigma * np.diff(ahead, axis=a, append=ahead.take([-1], a)) / h
        v /= np.maximum(np.linalg.norm(v, axis=0) / smoothing, 1)
        u = new
    return u


@given(
    st.lists(st.tuples(st.integers(1, 9), st.floats(0.3, 3)), min_size=2, max_size=3),
    st.sampled_from([0, 1]),
    st.floats(0.01, 0.5),
    st.floats(0.2, 1.6),
)
def test_fused_steps_equal_the_plain_statement(axes, curvature, smoothing, tau):
    shape, spacing = zip(*axes, strict=True)
    start, cost = np.random.default_rng(0).random((2, *shape))
    cost -= 0.5 + curvature / 2
    solver = Solver(
        DataTerm(cost, curvature), start=start, smoothing=smoothing, step=tau, spacing=spacing
    )
    solver.run(6)
    priors = [lambda p: p] * 6 + [np.square] * 3
    expected = plain_iterations(start, cost, curvature, smoothing, tau, spacing, priors)
    np.testing.assert_allclose(solver.run(3, np.square), expected, atol=2e-4)


@pytest.mark.parametrize("thickness", [1, 2.5])
def test_a_slab_loses_the_contrast_that_theory_gives(thickness):
    """Two edges pull a slab of width w down by 2λ/w, and each side up by λ over its own width."""
    slab = np.zeros((20, 3, 3))
    slab[8:12] = 1
    solver = Solver(
        DataTerm.least_squares(slab), start=slab, smoothing=0.4, spacing=(thickness, 1, 1)
    )
    expected = np.where(slab, 1 - 0.8 / (4 * thickness), 0.4 / (8 * thickness))
    np.testing.assert_allclose(solver.run(3000), expected, atol=1e-3)


@pytest.mark.parametrize(("smoothing", "survives"), [(1.3, True), (1.7, False)])
def test_a_band_survives_only_while_its_area_outweighs_its_edges(smoothing, survives):
    band = np.zeros((15, 6))
    band[6:9] = 1
    data = DataTerm.two_phase(band, foreground=1, background=0)
    u = Solver(data, start=np.full_like(band, 0.5), smoothing=smoothing).run(2000)
    np.testing.assert_allclose(u, band * survives, atol=1e-3)
