import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity
from PIL import Image
from shapes import cut_tube

from nnunet_curvi.io.discovery import find_cases, partners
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
