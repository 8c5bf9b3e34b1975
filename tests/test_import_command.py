import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from PIL import Image
from shapes import cut_tube

from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.schema import LabelSchema
from nnunet_curvi.nnunet.labelling import Labelling
from nnunet_curvi.pipelines import evaluate
from pnp_postprocess import InputError

IMPORT = ("import", "-i", "images", "-ref", "masks", "-d", 5)
DATASET = Path("raw/Dataset005_Vessels")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{variable}", variable)
    for folder in ("images", "masks", "fov"):
        Path(folder).mkdir()


def test_2d_images_of_mixed_formats_with_a_field_of_view(curvi):
    colours = np.random.default_rng(0).integers(256, size=(30, 80, 3), dtype=np.uint8)
    fov = np.broadcast_to(np.arange(80) < 70, (30, 80))
    for name, image in (
        ("21_training.tif", colours),
        ("22_training.JPG", colours),
        ("23_training.ppm", colours[..., 0]),
    ):
        Image.fromarray(image).save(f"images/{name}")
        Image.fromarray(cut_tube(2) * np.uint8(255)).save(f"masks/{name[:2]}_manual1.gif")
        Image.fromarray(fov).save(f"fov/{name[:2]}_training_mask.png")
    assert "nnUNetv2_plan_and_preprocess -d 5 -c 2d" in curvi(*IMPORT, "--fov", "fov")
    verify_dataset_integrity(str(DATASET), 1)
    np.testing.assert_array_equal(Image.open(DATASET / "imagesTr/21_training_0000.png"), colours)
    np.testing.assert_array_equal(
        Image.open(DATASET / "labelsTr/23_training.png"), np.where(fov, cut_tube(2), 2)
    )
    assert "taken" in curvi(*IMPORT, status=1)


def test_volumes_keep_geometry_and_get_consecutive_classes(curvi):
    labels = cut_tube(3) * np.where(np.arange(80) < 38, 4, 9).astype(np.int16)
    for folder, suffix, array in (
        ("images", ".nrrd", labels * np.float32(-3.5)),
        ("masks", ".mha", labels),
    ):
        volume = sitk.GetImageFromArray(array)
        volume.SetSpacing((0.5, 0.6, 2))
        volume.SetOrigin((1, 2, 3))
        volume.SetDirection((0, 1, 0, 1, 0, 0, 0, 0, -1))
        sitk.WriteImage(volume, f"{folder}/José 1.2{suffix}")
        tifffile.imwrite(f"{folder}/stack.tif", array)
    curvi(*IMPORT, "--modality", "CT")
    verify_dataset_integrity(str(DATASET), 1)
    written = sitk.ReadImage(DATASET / "labelsTr/Jose-1-2.nii.gz")
    for kept in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(written, kept)(), getattr(volume, kept)(), atol=1e-6)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), labels // 4)
    assert json.loads((DATASET / "dataset.json").read_text())["channel_names"] == {"0": "CT"}


def test_one_bad_case_leaves_no_dataset(curvi):
    for name, width in (("a", 80), ("b", 79)):
        Image.fromarray(cut_tube(2)).save(f"images/{name}.png")
        Image.fromarray(cut_tube(2)[:, :width]).save(f"masks/{name}.png")
    assert "masks/b.png has the shape (79, 30)" in curvi(*IMPORT, status=1)
    assert not DATASET.exists()


@pytest.mark.parametrize(
    ("images", "masks", "paired"),
    [
        (["im0001", "im0002"], ["im0001.ah", "im0002.ah"], True),
        (["Image_01L", "Image_01R"], ["Image_01L_mask", "Image_01R_mask"], True),
        (["scan2", "scan10"], ["vessels_002", "vessels_010"], True),
        (["a", "b"], ["a"], False),
        (["21_training"], ["21_manual1", "21_manual2"], False),
        (["healthy_1", "glaucoma_2"], ["healthy_1", "healthy_2"], False),
    ],
)
def test_names_pair_only_where_it_is_clear(images, masks, paired):
    for folder, names in (("images", images), ("masks", masks)):
        for name in names:
            Path(folder, f"{name}.png").touch()
    if paired:
        found = partners(find_cases(Path("images")), Path("masks"))
        assert {name: file.stem for name, file in found.items()} == dict(
            zip(images, masks, strict=True)
        )
    else:
        with pytest.raises(InputError, match="no clear partner"):
            partners(find_cases(Path("images")), Path("masks"))


def test_synth_breaks_a_teams_own_labels(curvi):
    Image.fromarray(cut_tube(2, gap=0) * np.uint8(255)).save("masks/a.png")
    assert "2d" in curvi("synth", "-d", 6, "--from-labels", "masks", "--cases", 3)
    labels = [sitk.GetArrayFromImage(sitk.ReadImage(f)) for f in Path("raw").glob("*/labelsTr/*")]
    assert [array.sum() for array in labels] == [cut_tube(2, gap=0).sum()] * 3


def described():
    return json.loads((DATASET / "dataset.json").read_text())


def imported(name):
    return read_mask(next(DATASET.glob(f"labelsTr/{name}.*"))).labels


STRIPES = np.broadcast_to(np.arange(80, dtype=np.uint8) // 20, (4, 30, 80))  # 0, 1, 2, 3


def save_stripes():
    write_nifti(STRIPES * 1.0, Path("images/a.nii.gz"))
    write_nifti(STRIPES, Path("masks/a.nii.gz"))


def class_flags(*classes):
    return [f"--class={text}" for text in classes]


@pytest.mark.parametrize(
    ("classes", "labels", "order", "stripes"),
    [
        (["vein=3", "portal vein=1, 2"], {"vein": 1, "portal vein": 2}, None, [2, 2, 1]),
        (["a=2", "background=1", "ignore=3"], {"a": 1, "ignore": 2}, None, [0, 1, 2]),
        (["stent=3", "vessel=1,2,3"], {"vessel": [1, 2], "stent": [1]}, [2, 1], [2, 2, 1]),
        (["artery=1,3", "vein=2,3"], {"artery": [1, 3], "vein": [2, 3]}, [1, 2], [1, 2, 3]),
    ],
)
def test_class_names_merges_and_regions(curvi, classes, labels, order, stripes):
    save_stripes()
    curvi(*IMPORT, *class_flags(*classes))
    assert list(described()["labels"].items()) == [("background", 0), *labels.items()]
    assert described().get("regions_class_order") == order
    np.testing.assert_array_equal(imported("a"), np.array([0, *stripes])[STRIPES])


@given(
    st.lists(st.sets(st.integers(1, 4), min_size=1), min_size=1, max_size=4, unique_by=frozenset)
)
def test_nnunet_finds_each_named_class_on_just_its_voxels(members):
    present = set().union(*members)
    classes = {f"c{i}": sorted(own) for i, own in enumerate(members)}
    labelling = Labelling(LabelSchema.of_classes(present), present, classes, has_fov=True)
    description = labelling.description()
    manager = LabelManager(description["labels"], description.get("regions_class_order"))
    assert manager.all_labels == list(range(manager.ignore_label))
    values = np.array([0, *present])
    labels = labelling.apply(values, None)
    for name, own in classes.items():
        found = np.isin(labels, description["labels"][name])
        np.testing.assert_array_equal(found, np.isin(values, own))
    if manager.has_regions:  # a region that is predicted last is not erased by its own label
        names = list(description["labels"])[1:-1]
        for name, label in zip(names, manager.regions_class_order, strict=True):
            assert label in description["labels"][name]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["a=1", "b=2"], "hold 3, which no class takes"),
        (["a=1,2,3", "b=7"], "7, which no mask holds"),
        (["a=1,2,3", "b=1,2,3"], "just the same voxels"),
        (["background=1,2,3"], "besides the background"),
    ],
)
def test_classes_that_do_not_fit_the_masks_are_refused(curvi, classes, message):
    save_stripes()
    assert message in curvi(*IMPORT, *class_flags(*classes), status=1)
    assert not DATASET.exists()


def test_a_subfolder_per_case_with_a_mask_per_class(curvi):
    for case, classes in (("a", {"artery": 1, "vein": 2}), ("b", {"vein": 2})):
        write_nifti(STRIPES * 1.0, Path(f"images/{case}/ct.nii.gz"))
        for name, value in classes.items():
            write_nifti(value == STRIPES, Path(f"masks/{case}/{name}.nii.gz"))
    curvi(*IMPORT)
    assert described()["labels"] == {"background": 0, "artery": 1, "vein": 2}
    np.testing.assert_array_equal(imported("b"), 2 * (STRIPES == 2))


def test_patterns_pick_the_files_in_each_cases_folder(curvi):
    for case in (1, 2):
        write_nifti(STRIPES * 1.0, Path(f"data [1]/p{case}/{case}_ct.nii.gz"))
        write_nifti(case == STRIPES, Path(f"data [1]/p{case}/{case}_label.nii.gz"))
    assert "a pattern" in curvi("import", "-i", "data [1]", "-ref", "data [1]", "-d", 5, status=1)
    curvi("import", "-i", "data [1]/*/*_ct.nii.gz", "-ref", "data [1]/*/*_label.nii.gz", "-d", 5)
    np.testing.assert_array_equal(imported("p2"), STRIPES == 2)


def test_a_field_of_view_leaves_ct_the_fingerprint_that_it_has_without_one(curvi):
    from nnunetv2.experiment_planning.dataset_fingerprint import fingerprint_extractor

    rng, vessel = np.random.default_rng(0), cut_tube(3)
    inside = np.broadcast_to(np.arange(80) < 79, vessel.shape)
    ct = np.where(vessel, rng.normal(200, 20, vessel.shape), -1000).astype(np.int16)
    ct[:2] = 0  # which nnU-Net crops
    for folder, array in (("images", ct), ("masks", vessel), ("fov", inside)):
        write_nifti(array, Path(folder, "a.nii.gz"), np.diag([0.5, 0.75, 2, 1]))
    curvi(*IMPORT, "--fov", "fov", "--modality", "CT")
    assert (imported("a")[~inside] == described()["labels"]["ignore"]).all()
    extractor = fingerprint_extractor.DatasetFingerprintExtractor
    kept = extractor(5, 1).run()  # as nnUNetv2_plan_and_preprocess calls it
    shape, spacing, _, (statistics,), share = extractor.analyze_case(
        ["images/a.nii.gz"], "masks/a.nii.gz", SimpleITKIO
    )
    assert (kept["spacings"], kept["shapes_after_crop"]) == ([spacing], [list(shape)])
    assert kept["median_relative_size_after_cropping"] == pytest.approx(share)
    found = kept["foreground_intensity_properties_per_channel"]["0"]
    assert found == pytest.approx(statistics | {"std": ct[vessel].std()}, abs=1.5)


def test_a_value_means_the_same_in_every_mask(curvi):
    for name, values in (("both", [0, 128, 255, 0]), ("only255", [0, 0, 255, 0])):
        Image.fromarray(STRIPES[0]).save(f"images/{name}.png")
        Image.fromarray(np.uint8(values)[STRIPES[0]]).save(f"masks/{name}.png")
    curvi(*IMPORT)
    assert described()["labels"] == {"background": 0, "class_128": 1, "class_255": 2}
    np.testing.assert_array_equal(imported("only255"), 2 * (STRIPES[0] == 2))
    shutil.copy("masks/only255.png", "fov/both.png")
    scores = evaluate("fov", "masks", "scores", report=False)
    assert {row["class"]: row["dice"] for row in scores.mean} == {
        "all classes": pytest.approx(200 / 3),
        "128": 0,
        "255": 100,
    }


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"photometric": "rgb", "planarconfig": "separate"}, list("RGB")),
        ({"imagej": True, "metadata": {"axes": "CYX"}}, ["image"] * 2),
        ({"ome": True, "metadata": {"axes": "CYX"}, "photometric": "minisblack"}, ["image"] * 4),
    ],
)
def test_channels_that_a_tiff_stores_as_planes_are_no_slices(curvi, options, names):
    planes = np.random.default_rng(0).integers(256, size=(len(names), 30, 80), dtype=np.uint8)
    tifffile.imwrite("images/a.tif", planes, **options)
    tifffile.imwrite("masks/a.tif", np.stack([cut_tube(2) * np.uint8(255)] * len(names)), **options)
    assert "-c 2d" in curvi(*IMPORT)
    assert list(described()["channel_names"].values()) == names
    files = sorted(DATASET.glob("imagesTr/*"))
    np.testing.assert_array_equal(
        np.dstack([read_image(f).pixels for f in files]), np.dstack(planes)
    )
    np.testing.assert_array_equal(imported("a"), cut_tube(2))


def test_black_on_white_is_refused_unless_the_file_says_that_white_is_zero(curvi):
    Image.fromarray(cut_tube(2)).save("images/a.png")
    Image.fromarray(~cut_tube(2)).save("masks/a.tif")
    assert "black on white" in curvi(*IMPORT, status=1)
    tifffile.imwrite("masks/a.tif", ~cut_tube(2) * np.uint8(255), photometric="miniswhite")
    curvi(*IMPORT)
    np.testing.assert_array_equal(imported("a"), cut_tube(2))
