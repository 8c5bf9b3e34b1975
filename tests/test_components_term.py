from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from nnunet_curvi.htc import components
from nnunet_curvi.htc.components import FLOOR, surplus_components
from nnunet_curvi.htc.targets import Target


def surplus(foreground, labels):
    """`foreground` is `(batch, classes, ...)`, without the background."""
    truth = Target(labels, regions=False, ignore_label=9)
    probabilities = torch.cat([1 - foreground.sum(1, keepdim=True), foreground], dim=1)
    return surplus_components(probabilities, truth, truth.skeleton()).components


def row(*values):
    return torch.tensor(values)[None, None, None]


@given(st.sampled_from([(6, 7), (1, 9), (3, 4, 5), (1, 5, 5)]), st.booleans(), st.integers(0, 999))
def test_without_true_components_it_is_the_count_integrated_over_thresholds(shape, regions, seed):
    levels = np.random.default_rng(seed).choice(20, (2, 2, *shape)) // 2 * 2
    maps = torch.tensor(levels * FLOOR)
    if regions:
        nothing = torch.zeros(maps.shape)
        truth = Target(nothing, regions=True, ignore_label=None)
        found = surplus_components(maps, truth, nothing).components
    else:
        levels[:, 0][levels[:, 0] < levels[:, 1]] = 0
        levels[:, 1][levels[:, 1] <= levels[:, 0]] = 0
        found = surplus(maps, torch.zeros(2, 1, *shape))
    counts = [
        ndimage.label(one > level, np.ones((3,) * len(shape)))[1]
        for one in levels.reshape(-1, *shape)
        for level in range(1, 20)
    ]
    assert float(found) == pytest.approx(sum(counts) * FLOOR)


def test_a_gap_is_closed_at_its_lowest_point():
    line = row(0.9, 0.8, 0.4, 0.2, 0.6, 0.7, 0.5).requires_grad_()
    found = surplus(line, row(*[1] * 7))
    found.backward()
    assert found.item() == pytest.approx(0.7 - 0.2)
    assert line.grad.flatten().tolist() == [0, 0, 0, -1, 0, 1, 0]


def test_vessels_that_are_apart_in_the_labels_cost_nothing():
    assert surplus(row(0.9, 0.8, 0.4, 0.2, 0.6, 0.7, 0.5), row(1, 1, 0, 0, 1, 1, 1)) == 0


def test_a_confident_false_component_pays_and_the_faint_vessel_beside_it_does_not():
    line = row(0.99, 0.1, 0.3, 0.4, 0.3).requires_grad_()
    surplus(line, row(0, 0, 1, 1, 1)).backward()
    assert line.grad.flatten().tolist() == [1, -1, 0, 0, 0]


def test_ignored_voxels_neither_cost_nor_cut():
    assert surplus(row(0.9, 0.8, 0.0, 0.9, 0.0, 0.7), row(1, 1, 9, 9, 9, 1)) == 0


def test_a_stretch_of_the_wrong_class_is_a_component_and_a_cut():
    artery = row(0.9, 0.9, 0.1, 0.8, 0.8)
    found = surplus(torch.cat([artery, row(0.0, 0.0, 0.7, 0.0, 0.0)], 1), row(*[1] * 5))
    assert found.item() == pytest.approx(0.7 + 0.8 - 2 * FLOOR)


@given(st.sampled_from([(24, 30), (12, 9, 8)]), st.floats(0.2, 1), st.integers(0, 999))
def test_the_sweep_takes_a_bounded_number_of_voxels(shape, density, seed):
    torch.manual_seed(seed)
    foreground = torch.rand(2, 1, *shape) * (torch.rand(2, 1, *shape) < density)
    with (
        patch.dict(components.MOST_VOXELS, {2: 200, 3: 200}),
        patch.object(components, "_sweep", wraps=components._sweep) as sweep,
    ):
        surplus(foreground.requires_grad_(), torch.rand(2, 1, *shape) < 0.1).backward()
    centerline, predicted = (len(call.args[0]) for call in sweep.call_args_list)
    assert centerline <= predicted
    assert 100 <= predicted <= 200
    assert foreground.grad.isfinite().all()


@pytest.mark.parametrize("most", [150, 200, 260])
def test_a_slab_makes_no_component_of_a_vessel_that_it_cuts(most):
    """A wide vessel weaves in and out of every slab, often without its centerline."""
    y, x = np.indices((24, 120))
    labels = torch.from_numpy(abs(y - 12 - 7 * np.sin(x / 6)) < 4)[None, None]
    foreground = labels * 0.9
    with patch.dict(components.MOST_VOXELS, {2: most}):
        assert surplus(foreground, labels) == 0
        foreground[..., ::10] = 0
        foreground[..., 1::2, :] = 0
        assert surplus(foreground, labels) > 1
