"""Measurements of arrays, against phantoms. The benchmark has many more of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from phantoms import KINDS, Tube, line, random_phantom, rasterize
from scipy import ndimage
from shapes import cut_tube, pieces, tube

from nnunet_curvi import measure
from pnp_postprocess import InputError
from pnp_postprocess.morphology import branches
from pnp_postprocess.morphology.branches import branch_voxels

COUNTS = ("branches", "ends", "junctions", "components", "loops")


def counts(mask, spacing=None):
    (totals,) = measure(mask, spacing).totals
    return tuple(totals[column] for column in COUNTS)


def straight(start, end, *radii, **more):
    return line(np.array(start, float), np.array(end, float), *radii, **more)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_phantoms_have_their_true_branches(kind, ndim, seed):
    phantom = random_phantom(kind, ndim, seed, coarsest=2 if kind == "trunk" else 3)
    result = measure(phantom.mask, phantom.spacing)
    assert len(result.branches) == len(phantom.tubes)
    assert result.totals[0]["loops"] == (kind == "ring")
    # A section of a 2D vessel has a few pixels, and one of a 3D vessel dozens.
    share, points = (0.02, 5) if ndim == 3 else (0.05, 8)
    for row, centerline in zip(result.branches, result.centerlines, strict=True):
        middle = centerline.points[len(centerline.points) // 2] * phantom.spacing
        true = min(phantom.tubes, key=lambda t: np.linalg.norm(t.points - middle, axis=1).min())
        assert row["length"] == pytest.approx(true.length, rel=share)
        assert row["mean_radius"] == pytest.approx(true.radii.mean(), abs=0.25)
        if kind in ("narrowing", "trunk"):
            assert row["stenosis"] == pytest.approx(true.stenosis, abs=points)
            assert row["least_radius"] == pytest.approx(true.radii.min(), abs=0.3 * (4 - ndim))


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_tree_runs_from_its_trunk_outward(ndim):
    phantom = random_phantom("tree", ndim, 2, coarsest=1.5)
    result = measure(phantom.mask, phantom.spacing)
    assert [row["generation"] for row in result.branches] == [0, 1, 1, 2, 2, 2, 2]
    assert (result.branches[0]["parent"], result.branches[0]["angle"]) == (None, None)
    for row, centerline in zip(result.branches[1:], result.centerlines[1:], strict=True):
        parent = row["parent"] - 1
        assert row["start_node"] == result.branches[parent]["end_node"]
        assert centerline.points[0] == pytest.approx(result.centerlines[parent].points[-1])
        assert row["mean_radius"] < result.branches[parent]["mean_radius"]


def test_angles_and_tortuosity():
    fork = [
        straight([0, 0, -60], [0, 0, 0], 5),
        straight([0, 0, 0], [0, 30, 30 * 3**0.5], 4),
        straight([0, 0, 0], [0, -30 * 3**0.5, 30], 3),
    ]
    rows = measure(rasterize(fork, (1, 1, 1)).mask).branches
    assert sorted(row["angle"] for row in rows[1:]) == pytest.approx([30, 60], abs=2)
    assert [row["tortuosity"] for row in rows] == pytest.approx([1, 1, 1], abs=0.01)
    turn = np.linspace(0, np.pi, len(fork[0].points))
    arch = Tube(30 * np.c_[np.sin(turn), np.cos(turn)], fork[1].radii)
    (row,) = measure(rasterize([arch], (1, 1)).mask).branches
    assert row["tortuosity"] == pytest.approx(np.pi / 2, rel=0.02)


def test_a_taper_is_no_stenosis_and_a_thin_vessel_has_none():
    (row,) = measure(rasterize([straight([0, 0, 0], [20, 30, 90], 7, 3)], (1, 1, 1)).mask).branches
    assert row["stenosis"] < 4
    assert measure(cut_tube(3, gap=0)).branches[0]["stenosis"] is None


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_vessel_of_even_width_along_an_axis_is_not_thinned_away(width, axis):
    (row,) = measure(np.pad(np.ones(np.roll([100, width, width], axis), bool), 2)).branches
    assert row["length"] == pytest.approx(100, rel=0.02)


def test_an_even_vessel_has_no_place_of_stenosis():
    (row,) = measure(np.pad(np.ones((9, 80), bool), ((6, 6), (0, 0)))).branches
    assert row["stenosis"] == pytest.approx(0, abs=1e-6)
    assert row["stenosis_at"] is None


def test_a_trunk_keeps_its_twigs_and_its_short_stump():
    vessels = [
        straight([0, 0, 0], [0, 0, 100], 12, flat=True),
        straight([0, 0, 60], [5, 26, 60], 2),
        straight([0, 0, 24], [21, 0, 24], 1.5),
    ]
    assert counts(rasterize(vessels, (1, 1, 1)).mask) == (5, 4, 2, 1, 0)


def test_a_short_trunk_across_thick_slices_keeps_its_length():
    phantom = rasterize([straight([0, 0, 0], [42, 4, 3], 12, flat=True)], (2.8, 1, 1))
    (row,) = measure(phantom.mask, phantom.spacing).branches
    assert row["length"] == pytest.approx(phantom.tubes[0].length, rel=0.03)


def test_a_rough_wall_grows_no_spurs():
    smooth = rasterize([straight([0, 0, 0], [10, 20, 80], 10)], (1, 1, 1), margin=4).mask
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=smooth.shape), 1)
    rough = ndimage.gaussian_filter(smooth * 1.0, 1) * (1 + 0.25 * noise / noise.std()) > 0.5
    assert np.count_nonzero(rough != smooth) > 1000
    assert counts(rough)[:3] == (1, 2, 0)


def test_a_crossing_is_one_junction():
    cross = [straight([-10, -50], [10, 50], 3), straight([-42, -22], [42, 22], 3)]
    assert counts(rasterize(cross, (1, 1)).mask) == (4, 4, 1, 1, 0)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_pinhole_or_cavity_is_neither_a_loop_nor_a_stenosis(ndim):
    whole = cut_tube(ndim, gap=0, radius=5)
    holed = whole.copy()
    holed[(11, 14, 40)[-ndim:]] = False
    assert measure(holed).branches == [pytest.approx(measure(whole).branches[0])]


def test_a_tunnel_of_one_voxel_is_no_loop():
    mask = cut_tube(3, gap=0, radius=5)
    mask[:, 14, 40] = False
    assert counts(mask) == (1, 2, 0, 1, 0)


def test_specks_and_balls_are_components_without_branches():
    mask = np.linalg.norm(np.indices((24, 24, 24)) - 11, axis=0) < 8
    mask[1, 1, 1] = True
    assert counts(mask) == (0, 0, 0, 2, 0)
    assert counts(np.zeros((5, 5))) == (0, 0, 0, 0, 0)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_bridge_is_told_and_is_no_stenosis(ndim):
    broken = cut_tube(ndim, gap=8, radius=4)
    mended = broken | cut_tube(ndim, gap=0, radius=1.5)
    (unaware,) = measure(mended).branches
    assert unaware["stenosis"] > 50
    assert unaware["bridged"] is None
    result = measure(mended, before=broken)
    (row,) = result.branches
    assert row["stenosis"] < 3
    assert row["least_radius"] > 3.5
    assert row["bridged"] == pytest.approx(100 * 8 / 71, abs=1.5)
    assert result.totals[0]["bridged_length"] == pytest.approx(8, abs=1)


def test_a_stenosis_beside_a_bridge_is_still_found():
    shape = (30, 160)
    narrowed = (
        tube(shape, 14, 4, 100, 5) | tube(shape, 14, 110, 156, 5) | tube(shape, 14, 4, 156, 2)
    )
    broken = narrowed.copy()
    broken[:, 40:46] = False
    (row,) = measure(narrowed, before=broken).branches
    assert row["stenosis"] == pytest.approx(100 * (1 - 5 / 11), abs=5)


@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.integers(0, 3))
def test_turning_or_padding_the_array_changes_nothing(order, flipped, padding):
    spacing = np.array([1.5, 1, 1.2])
    fork = [straight([0, 1, -25], [0, 0, 0], 4), straight([0, 0, 0], [4, 14, 20], 3)]
    mask = rasterize([*fork, straight([0, 0, 0], [-3, -18, 9], 2.5)], spacing).mask
    turned = np.pad(np.flip(mask, tuple(flipped)).transpose(order), padding)
    expected = measure(mask, spacing).branches
    for row, same in zip(measure(turned, spacing[order]).branches, expected, strict=True):
        for column in ("length", "mean_radius", "stenosis", "angle", "parent"):
            assert (row[column] or 0) == pytest.approx(same[column] or 0, rel=1e-3, abs=1e-3)


@given(st.integers(0, 10**6), array_shapes(min_dims=2, max_dims=3, max_side=18), st.floats(0, 2))
def test_any_mask_gives_a_consistent_graph(seed, shape, blur):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), blur) > 0.05
    result = measure(mask, rng.uniform(0.3, 1, len(shape)), before=mask & (rng.random(shape) < 0.9))
    (totals,) = result.totals
    assert bool(totals["components"]) == mask.any()
    assert totals["components"] <= pieces(mask)  # one may lie in another's cavity
    assert totals["loops"] >= 0
    for row, centerline in zip(result.branches, result.centerlines, strict=True):
        assert all(np.isfinite(value) for value in row.values() if isinstance(value, float))
        assert 0 < row["least_radius"] <= row["mean_radius"] + 1e-9
        assert (row["parent"] or 0) < row["branch"]
        assert centerline.points.shape == (len(centerline.radii), mask.ndim)


def test_lengths_scale_with_the_spacing_and_a_single_slice_is_2d():
    mask = cut_tube(2, gap=0, radius=4)
    (pixels,) = measure(mask).branches
    (scaled,) = measure(mask[:, None], (0.001, 5, 0.001)).branches
    assert (pixels["unit"], scaled["unit"]) == ("px", "mm")
    for column in ("length", "mean_radius"):
        assert scaled[column] == pytest.approx(pixels[column] / 1000)
    assert (scaled["x"], scaled["y"], scaled["z"]) == (pixels["x"], 0, pixels["y"])


def test_classes_and_probabilities():
    labels = tube((30, 80), 6, 4, 76) * 2 + tube((30, 80), 20, 4, 40) * 5
    assert [(row["class"], row["branch"]) for row in measure(labels).branches] == [
        ("2", 1),
        ("5", 2),
    ]
    assert measure(0.1 + 0.8 * (labels == 2)).branches == measure(labels == 2).branches


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": np.ones(5)}, "2D or 3D"),
        ({"labels": np.eye(5), "spacing": (1, 0)}, "positive"),
        ({"labels": np.eye(5), "before": np.eye(4)}, "shape"),
        ({"labels": np.arange(2500).reshape(50, 50)}, "as an image does"),
        ({"labels": np.eye(5) * 7.5 - 1}, "Pass a mask"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        measure(**arguments)


def test_noise_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(branches, "MAX_CENTERLINE_VOXELS", 100)
    with pytest.raises(InputError, match="noise"):
        measure(np.random.default_rng(0).random((60, 60)) < 0.5)


def test_branch_voxels_are_connected_lines_in_the_mask():
    phantom = random_phantom("tree", 3, 0, coarsest=1.5)
    lines = branch_voxels(phantom.mask, phantom.spacing)
    assert len(lines) == 7
    for voxels in lines:
        assert phantom.mask[tuple(voxels.T)].all()
        assert np.abs(np.diff(voxels, axis=0)).max() <= 2  # a junction may be a cluster
