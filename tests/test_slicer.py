import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from shapes import cut_tube, pieces

from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.segments import Drawing, flattened, layered
from nnunet_curvi.pipelines import evaluate
from pnp_postprocess import InputError

AXES = Rotation.from_euler("xz", [0.3, 1]).as_matrix() * [0.5, -0.5, 0.8]
ORIGIN = np.array([-10, 20, 30.0])
ARTERY = np.zeros((8, 12, 20), bool)
ARTERY[2:4, 3:6, 2:17] = True
VEIN = np.zeros_like(ARTERY)
VEIN[3:6, 1:10, 8:11] = True


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("nnUNet_raw", "raw")
    for folder in ("images", "labels"):
        Path(folder).mkdir()


def save(path, array, segments=(), start=(0, 0, 0), **keys):
    """`segments` are (name, value, layer), and `start` is the first voxel's index (x, y, z)."""
    image = sitk.GetImageFromArray(array.astype(np.uint8), isVector=array.ndim == 4)
    spacing = np.linalg.norm(AXES, axis=0)
    image.SetSpacing(spacing)
    image.SetDirection((AXES / spacing).ravel())
    image.SetOrigin(ORIGIN + AXES @ start)
    for number, (name, value, layer) in enumerate(segments):
        own = {"Name": name, "LabelValue": value, "Layer": layer, "Color": "0.1 0.2 0.3"}
        keys |= {f"Segment{number}_{key}": text for key, text in own.items()}
    for key, text in keys.items():
        image.SetMetaData(key, str(text))
    sitk.WriteImage(image, path)


def parse(path):
    """The header and the layers `(z, y, x, layer)`, by the NRRD specification and without ITK."""
    text, data = Path(path).read_bytes().split(b"\n\n", 1)
    header = dict(re.findall(r"^([^#\n]+?):[= ](.*)$", text.decode(), re.MULTILINE))
    sizes = [int(size) for size in header["sizes"].split()][::-1]
    return header, np.frombuffer(gzip.decompress(data), np.uint8).reshape(*sizes[:3], -1)


def vectors(text):
    return np.array([vector.split(",") for vector in re.findall(r"\((.*?)\)", text)], float)


def dataset(case):
    folder = Path("raw/Dataset001_Vessels")
    labels = read_mask(folder / f"labelsTr/{case}.nii.gz").labels
    named = json.loads((folder / "dataset.json").read_text())["labels"]
    return {name: np.isin(labels, own) for name, own in named.items() if name != "background"}


@given(st.integers(0, 2**16), st.integers(1, 5))
def test_overlapping_segments_survive_layers_and_one_label_map(seed, count):
    masks = np.random.default_rng(seed).random((count, 3, 4, 5)) < 0.15
    labels, meanings = flattened(*layered(Drawing(f"s{i}", i + 1, m) for i, m in enumerate(masks)))
    for i, mask in enumerate(masks):
        own = [label for label, names in meanings.items() if f"s{i}" in names]
        np.testing.assert_array_equal(np.isin(labels, own), mask)


def test_import_goes_by_name_through_layers_crops_and_any_order(curvi):
    save("images/a.seg.nrrd", np.stack([ARTERY, VEIN], -1), [("artery", 1, 0), ("vein", 1, 1)])
    cropped = (VEIN + 2 * (ARTERY & ~VEIN))[2:6, 1:10, 2:17]
    save("images/b.seg.nrrd", cropped, [("vein", 1, 0), ("artery", 2, 0)], start=(2, 1, 2))
    for case in "ab":  # Slicer saves the scan beside its segmentation
        save(f"images/{case}.nrrd", 9 * ARTERY)
    curvi("import", "-i", "images", "-ref", "images", "-d", 1)
    np.testing.assert_equal(dataset("a"), {"artery": ARTERY, "vein": VEIN})
    np.testing.assert_equal(dataset("b"), {"artery": ARTERY & ~VEIN, "vein": VEIN})


@pytest.mark.parametrize(
    ("start", "message"), [((0.5, 0, 0), "differ in origin"), ((6, 0, 0), "labels outside")]
)
def test_a_segmentation_off_the_lattice_or_beyond_the_image_is_refused(curvi, start, message):
    save("images/a.nrrd", ARTERY)
    save("labels/a.seg.nrrd", ARTERY, [("artery", 1, 0)], start)
    assert message in curvi("import", "-i", "images", "-ref", "labels", "-d", 1, status=1)


@pytest.mark.parametrize("as_segmentation", [False, True])
def test_evaluate_pads_a_cropped_reference_so_that_errors_outside_it_count(as_segmentation):
    save("labels/a.seg.nrrd", ARTERY[2:4, 3:6, 2:17], [("artery", 1, 0)], start=(2, 3, 2))
    predicted = np.roll(ARTERY, 1, axis=0)
    if as_segmentation:
        save("images/a.seg.nrrd", 4 * predicted[3:], [("artery", 4, 0)], start=(0, 0, 3))
    else:
        save("images/a.nii.gz", predicted)
    (row,) = evaluate("images", "labels", "scores", report=False).mean
    assert (row["class"], row["dice"]) == ("artery", 50)


def test_refine_keeps_layers_and_keys_and_renews_the_extents(curvi):
    cut = cut_tube(3)
    clot = cut & (np.arange(80) < 12)
    keys = {"Segment0_Extent": "0 1 0 1 0 1", "Segment0_Tags": "Status:done|", "Site": "B"}
    segments = [("artery", 1, 0), ("clot", 1, 1), ("unused", 2, 0)]
    save("labels/a.seg.nrrd", np.stack([cut, clot], -1), segments, **keys)
    curvi(
        "refine",
        "-i",
        "labels",
        "-o",
        "out",
        "--label",
        1,
        "--label",
        4,
        "--change-maps",
        "--accept-proposals",
    )
    header, layers = parse("out/a.seg.nrrd")
    assert pieces(layers[..., 0]) == 1
    np.testing.assert_array_equal(layers[..., 1], clot)
    voxels = np.argwhere(layers[..., 0])[:, ::-1]
    extent = np.c_[voxels.min(axis=0), voxels.max(axis=0)].ravel()
    assert header["Segment0_Extent"] == " ".join(map(str, extent))
    assert header["Segment2_Extent"] == "0 -1 0 -1 0 -1"
    assert (header["Segment0_Tags"], header["Site"]) == ("Status:done|", "B")
    assert header["Segment1_Color"] == "0.1 0.2 0.3"
    assert "Segment0_Name" not in parse("out/change_maps/a.nrrd")[0]


def test_regions_are_written_as_named_and_coloured_segments_in_their_place(curvi):
    save("labels/a.nii.gz", ARTERY + 2 * VEIN)
    regions = {"background": 0, "Artère": [1, 3], "vein": [2, 3]}
    Path("labels/dataset.json").write_text(json.dumps({"labels": regions}))
    curvi("refine", "-i", "labels", "-o", "out", "--max-length", 0, "--output-format", "seg.nrrd")
    header, layers = parse("out/a.seg.nrrd")
    assert header["space"] == "left-posterior-superior"
    np.testing.assert_allclose(vectors(header["space directions"]).T, AXES, atol=1e-5)
    np.testing.assert_allclose(vectors(header["space origin"])[0], ORIGIN, atol=1e-5)
    assert header["Segment0_Color"] != header["Segment1_Color"]
    for number, (name, mask) in enumerate({"Artère": ARTERY, "vein": VEIN}.items()):
        layer, value = (int(header[f"Segment{number}_{key}"]) for key in ("Layer", "LabelValue"))
        assert header[f"Segment{number}_Name"] == name
        np.testing.assert_array_equal(layers[..., layer] == value, mask)


def test_segments_take_the_labels_that_dataset_json_gives_their_names():
    save("images/a.nii.gz", 3 * ARTERY)
    labels = {"background": 0, "vein": 1, "bile duct": 2, "artery": 3}
    Path("images/dataset.json").write_text(json.dumps({"labels": labels}))
    save("labels/a.seg.nrrd", ARTERY, [("artery", 1, 0)])
    scores = evaluate("images", "labels", "scores", report=False).cases
    assert [row["dice"] for row in scores if row["class"] == "artery"] == [100]
    save("labels/a.seg.nrrd", np.stack([ARTERY, VEIN], -1), [("artery", 1, 0), ("vein", 1, 1)])
    with pytest.raises(InputError, match="'artery' and 'vein' overlap"):
        evaluate("images", "labels", "scores", report=False)


def test_a_segmentation_of_a_tiff_is_not_mirrored_against_it(curvi):
    calibration = {"axes": "ZYX", "unit": "mm", "spacing": 2}
    tifffile.imwrite("labels/a.tif", np.uint8(ARTERY), imagej=True, metadata=calibration)
    curvi("refine", "-i", "labels", "-o", "out", "--output-format", "seg.nrrd")
    stack, written = (sitk.ReadImage(file) for file in ("labels/a.tif", "out/a.seg.nrrd"))
    assert written.GetDirection() == stack.GetDirection()
