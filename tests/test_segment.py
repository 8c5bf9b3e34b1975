import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from shapes import cut_tube, pieces

from nnunet_curvi.evaluation.metrics import evaluate, mean_metrics
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask
from pnp_postprocess import segment
from pnp_postprocess.reconnector.synth import random_image


@pytest.fixture(scope="module")
def scan():
    return random_image(np.random.default_rng(0), (200, 200))


@pytest.mark.parametrize(("shape", "least_cldice"), [((200, 200), 90), ((56, 56, 56), 57)])
def test_reconnection_improves_on_total_variation_over_ten_images(shape, least_cldice):
    images = [random_image(np.random.default_rng(seed), shape) for seed in range(10)]
    plain, full = (
        mean_metrics([evaluate(segment(image, tv_only=tv_only), truth) for image, truth in images])
        for tv_only in (True, False)
    )
    assert full["cldice"] > max(least_cldice, plain["cldice"] - 2)
    assert full["b0_error"] < 0.7 * plain["b0_error"]
    assert full["reach"] > plain["reach"] + 8


def test_polarity_range_and_colour_do_not_matter(scan):
    image = scan[0]
    expected = segment(image)
    for spelled in (
        -image,
        3000 * image - 1000,
        1e-4 * image,
        image[None],
        100 - image[..., None] * [10, 40, 5],
    ):
        assert evaluate(segment(spelled).squeeze(), expected)["dice"] > 99
    with pytest.warns(UserWarning, match="bright lines are stronger.*structures='bright'"):
        assert evaluate(segment(image, structures="dark"), expected)["dice"] < 20


@pytest.mark.filterwarnings("ignore:Bright and dark")
def test_a_volume_of_noise_gives_nothing():
    assert not segment(np.random.default_rng(0).normal(size=(48, 48, 48)), tv_only=True).any()


def test_a_larger_scan_needs_no_setting(scan):
    image, vessels = (ndimage.zoom(array.astype(np.float32), 4, order=1) for array in scan)
    assert evaluate(segment(image), vessels > 0.5)["dice"] > 70


def test_nothing_outside_the_field_of_view_has_any_effect(scan):
    fov = np.hypot(*np.indices((200, 200)) - 100) < 90
    dark, unknown = (segment(np.where(fov, scan[0], fill), fov) for fill in (-50, np.nan))
    np.testing.assert_array_equal(dark, unknown)
    assert dark.any()
    assert not dark[~fov].any()


@pytest.mark.parametrize("ndim", [2, 3])
def test_an_image_without_noise_gives_its_tube(ndim):
    tube = cut_tube(ndim, gap=0, radius=2)
    mask = segment(tube * 200)
    assert pieces(mask) == 1
    assert evaluate(mask, tube)["dice"] > 70


@pytest.mark.filterwarnings("ignore:Bright and dark")
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (2, 2, 2), (40, 40)])
def test_a_blank_image_has_no_structure(shape):
    assert not segment(np.full(shape, 7)).any()
    assert segment(np.random.default_rng(0).random(shape)).shape == shape


def test_command_writes_png_for_a_2d_image_and_keeps_a_volumes_format(scan, curvi, tmp_path):
    grey = (100 + 60 * scan[0]).astype(np.uint8)
    write_nifti(
        cut_tube(3) * np.float32(9), tmp_path / "in/stack.nii.gz", np.diag([0.5, 0.5, 0.7, 1])
    )
    Image.fromarray(grey).save(tmp_path / "in/eye.BMP")
    curvi("segment", "-i", tmp_path / "in", "-o", tmp_path / "out")
    np.testing.assert_array_equal(read_mask(tmp_path / "out/eye.png").labels, segment(grey))
    stack = read_mask(tmp_path / "out/stack.nii.gz")
    np.testing.assert_allclose(stack.image.spacing, [0.7, 0.5, 0.5])
    assert stack.labels[11, 14, 10:30].all()


def save_lines(path, *, bright=0, dark=0):
    image = np.random.default_rng(0).normal(100, 2, (96, 96))
    image[30:33] += bright
    image[62:65] -= dark
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image.astype(np.uint8)).save(path)


@pytest.mark.parametrize(
    ("bright", "dark", "structures", "words"),
    [
        (0, 0, "dark", "Warning: scan.png is empty"),
        (15, 60, "auto", "marking the dark lines, which are stronger. For the bright ones, pass"),
        (40, 40, "auto", "Warning: scan.png: Bright and dark lines are about as strong"),
        (15, 60, "bright", "Warning: scan.png: The dark lines are stronger"),
        (0, 40, "dark", None),
    ],
)
def test_a_polarity_that_may_be_wrong_is_told(bright, dark, structures, words, curvi, tmp_path):
    save_lines(tmp_path / "scan.png", bright=bright, dark=dark)
    flags = ("--structures", structures, "--tv-only")
    printed = curvi("segment", "-i", tmp_path / "scan.png", "-o", tmp_path / "out", *flags)
    assert words in printed if words else "--structures" not in printed


def test_guesses_that_differ_within_a_folder_are_told_also_on_a_rerun(curvi, tmp_path):
    for name, contrast in {"a": "dark", "b": "bright", "c": "dark"}.items():
        save_lines(tmp_path / f"in/{name}.png", **{contrast: 40})
    for _ in range(2):
        printed = curvi("segment", "-i", tmp_path / "in", "-o", tmp_path / "out", "--tv-only")
        assert "taken to be bright in b, and dark in the rest" in printed
