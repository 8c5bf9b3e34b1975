import csv
import gzip
import json
import os
import pickle
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)
from PIL import Image
from scipy.spatial.transform import Rotation
from shapes import broken_tree, cut_tube, pieces, tube

from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.pipelines.determine import choice_for_model
from nnunet_curvi.pipelines.parts.arguments import no_progress
from nnunet_curvi.postprocessing import read_steps, reconnect_labels, write_steps
from pnp_postprocess import refine

CUT = cut_tube(2)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def save(name, mask=CUT):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(mask.astype(np.uint8)).save(name)


def changes(table="changes"):
    return list(csv.DictReader(Path(f"out/{table}.csv").read_text("utf-8-sig").splitlines()))


def with_palette(indices, palette):
    bitmap = Image.fromarray(indices.astype(np.uint8))
    bitmap.putpalette(palette)
    return bitmap


def coloured(foreground, background):
    return Image.fromarray(np.uint8(np.where(CUT[..., None], foreground, background)))


BITMAPS = {
    "white.png": lambda: Image.fromarray(CUT * np.uint8(255)),
    "one bit.PNG": lambda: Image.fromarray(CUT),
    "deep.png": lambda: Image.fromarray(CUT * np.uint16(65535)),
    "grey.gif": lambda: Image.fromarray(CUT * np.uint8(255)),
    "almost grey.gif": lambda: with_palette(CUT, [4, 2, 4, 252, 254, 252]),
    "white first.png": lambda: with_palette(~CUT, [255, 255, 255, 0, 0, 0]),
    "red first.png": lambda: with_palette(~CUT, [255, 0, 0, 0, 0, 0]),
    "palette.tif": lambda: with_palette(CUT, [0, 0, 0, 0, 200, 0]),
    "Müller é.v1.2.bmp": lambda: coloured((255, 255, 255), (0, 0, 0)),
    "red.tiff": lambda: coloured((255, 0, 0), (0, 0, 0)),
    "opaque.png": lambda: coloured((255, 255, 255, 255), (0, 0, 0, 255)),
    "ink.png": lambda: coloured((0, 0, 0, 255), (0, 0, 0, 0)),
    "two.dots.ppm": lambda: Image.fromarray(CUT * np.uint8(255)),
    "float.TIF": lambda: Image.fromarray(CUT * np.float32(255)),
    "fax.tif": lambda: Image.fromarray(CUT),
}


@pytest.mark.parametrize("name", BITMAPS)
def test_a_2d_mask_as_people_save_it_gives_the_clean_result_in_its_own_colours(curvi, name):
    BITMAPS[name]().save(f"in/{name}")
    Path(f"in/._{name}").write_bytes(b"\0\5")
    Path("in/.DS_Store").touch()
    curvi("refine", "-i", "in", "-o", "out")
    given, written = (
        np.array(Image.open(f"{folder}/{name}").convert("RGBA")) for folder in ("in", "out")
    )
    np.testing.assert_array_equal(
        written, np.where(refine(CUT)[..., None], given[14, 10], given[0, 0])
    )
    assert Image.open(f"out/{name}").mode == Image.open(f"in/{name}").mode


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a.nii.gz", np.int16(3)),
        ("b.NII", np.float32(1)),
        ("é c.NRRD", np.uint8(255)),
        ("d.MHA", np.uint16(300)),
    ],
)
def test_an_oblique_volume_keeps_its_geometry_and_the_record_has_world_coordinates(
    curvi, name, value
):
    volume = sitk.GetImageFromArray(cut_tube(3) * value)
    volume.SetSpacing((0.5, 0.5, 0.55))
    volume.SetOrigin((-100.3, 20.7, 333.1))
    volume.SetDirection((Rotation.from_euler("xz", [0.3, 1]).as_matrix() * [1, -1, 1]).ravel())
    sitk.WriteImage(volume, name.lower())
    given = sitk.ReadImage(name.lower())
    Path(name.lower()).rename(f"in/{name}")
    curvi("refine", "-i", f"in/{name}", "-o", "out", "--change-maps")

    written = sitk.ReadImage(Path(f"out/{name}").rename(name.lower()))
    for kept in ("GetOrigin", "GetSpacing", "GetDirection", "GetPixelID"):
        assert getattr(written, kept)() == getattr(given, kept)()
    labels = sitk.GetArrayFromImage(written)
    np.testing.assert_array_equal(labels, refine(cut_tube(3), spacing=(0.55, 0.5, 0.5)) * value)
    (row,) = changes()
    assert (row["change"], row["unit"], int(row["voxels"])) == (
        "bridge",
        "mm",
        (labels > 0).sum() - cut_tube(3).sum(),
    )
    assert 2.5 <= float(row["length"]) < 3.5
    left, posterior, superior = given.TransformIndexToPhysicalPoint(
        [int(row[axis]) for axis in "xyz"]
    )
    np.testing.assert_allclose(
        [float(row[f"{a}_mm"]) for a in ("right", "anterior", "superior")],
        [-left, -posterior, superior],
        atol=1e-3,
    )
    codes = sitk.GetArrayFromImage(sitk.ReadImage(f"out/change_maps/{name.lower()}"))
    np.testing.assert_array_equal(codes, 2 * (labels > 0) - cut_tube(3))


def test_stacks_and_single_slices(curvi):
    tifffile.imwrite("in/stack.tif", cut_tube(3) * np.uint16(254))
    for plane in cut_tube(3):
        tifffile.imwrite("in/pages.tif", plane * np.uint8(255), append=True)
    tifffile.imwrite(
        "in/fiji.tif",
        cut_tube(3) * np.uint8(1),
        imagej=True,
        resolution=(2, 2),
        metadata={"axes": "ZYX", "spacing": 0.5, "unit": "um"},
    )
    write_nifti(CUT[None], Path("in/slice.nii.gz"))
    curvi("refine", "-i", "in", "-o", "out")
    for name in ("stack", "pages", "fiji"):
        np.testing.assert_array_equal(tifffile.imread(f"out/{name}.tif") > 0, refine(cut_tube(3)))
    np.testing.assert_allclose(read_mask(Path("out/fiji.tif")).image.spacing, 5e-4)
    np.testing.assert_array_equal(read_mask(Path("out/slice.nii.gz")).labels[0], refine(CUT))


@pytest.mark.parametrize(
    "reader", ["SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO", "NibabelIOWithReorient"]
)
def test_probabilities_are_found_in_each_readers_axis_order(curvi, reader):
    mask = cut_tube(3, gap=6)
    probabilities = np.float32(0.9 * mask + 0.05 * cut_tube(3, gap=0))
    affine = np.array([[0, -1.0, 0, 5], [0, 0, 1, 6], [-1, 0, 0, 7], [0, 0, 0, 1]])
    write_nifti(mask, Path("in/case.nii.gz"), affine)
    write_nifti(probabilities, Path("soft.nii.gz"), affine)
    stored = recursive_find_reader_writer_by_name(reader)().read_images(["soft.nii.gz"])[0]
    np.savez("in/case.npz", probabilities=np.concatenate([1 - stored, stored]))
    curvi("refine", "-i", "in", "-o", "out")
    np.testing.assert_array_equal(read_mask(Path("out/case.nii.gz")).labels, refine(probabilities))
    assert float(changes()[0]["lowest_probability"]) == 0.05


def test_regions_take_their_channels_from_dataset_json(curvi):
    artery, vein = np.concatenate([CUT, 0 * CUT]), np.concatenate([0 * CUT, CUT])
    save("in/case.png", artery + 2 * vein)
    np.savez(
        "in/case.npz",
        probabilities=np.stack([artery, vein])[:, None] * 0.9 + [[[[0.01]]], [[[0.02]]]],
    )
    description = {
        "labels": {"background": 0, "Artère": [1, 3], "vein": [2, 3]},
        "regions_class_order": [1, 2],
    }
    Path("in/dataset.json").write_text(json.dumps(description, ensure_ascii=False), "utf-8-sig")
    curvi("refine", "-i", "in", "-o", "out", "--label", "Artère", "--label", "vein")
    assert [(row["class"], row["lowest_probability"]) for row in changes()] == [
        ("Artère", "0.01"),
        ("vein", "0.02"),
    ]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_bad_cases_are_named_and_the_others_finish(curvi):
    for name in ("good", "shifted", "small", "pickled"):
        save(f"in/{name}.png")
    Path("in/good.pkl").write_bytes(pickle.dumps(Trap()))
    np.savez("in/shifted.npz", probabilities=np.roll(np.stack([~CUT, CUT])[:, None], 5, 2) * 1.0)
    np.savez("in/small.npz", probabilities=np.zeros((2, 1, 4, 4)))
    np.savez("in/pickled.npz", probabilities=np.array([Trap()]))
    Path("in/cut short.png").write_bytes(Path("in/good.png").read_bytes()[:60])
    tree = Image.fromarray(broken_tree(2).whole * np.uint8(255))
    tree.resize((100, 90)).save("in/smooth.png")
    tree.save("in/lossy.jpg")
    Image.fromarray(np.uint8(np.dstack([CUT, CUT[::-1], 0 * CUT]) * 255)).save("in/colours.png")
    write_nifti(np.float32(CUT * 0.7), Path("in/soft.nii.gz"))
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    Path("in/giant.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))

    lines = curvi("refine", "-i", "in", "-o", "out", status=1).splitlines()
    causes = {
        "shifted.npz": "other voxels",
        "small.npz": "shape",
        "pickled.npz": "cannot be read",
        "cut short.png": "cannot be read",
        "smooth.png": "anti-aliased",
        "lossy.jpg": "lossy",
        "colours.png": "several colours",
        "soft.nii.gz": "not a label map",
        "giant.nii.gz": "limit",
    }
    for file, cause in causes.items():
        assert any(file in line and cause in line for line in lines), file
    assert sorted(file.name for file in Path("out").glob("[!.]*")) == [
        "changes.csv",
        "good.png",
        "proposals.csv",
    ]
    assert not Path("unpickled").exists()


def test_inputs_are_never_overwritten(curvi):
    save("in/case.png")
    Path("link").symlink_to("in")
    for source, output in (
        ("in", "in"),
        ("in", "link"),
        ("in/case.png", "in"),
        ("in/case.png", "link/case.png"),
    ):
        assert "never overwritten" in curvi("refine", "-i", source, "-o", output, status=1)
    np.testing.assert_array_equal(Image.open("in/case.png"), CUT)
    curvi("refine", "-i", "in/case.png", "-o", "in/mended.png")
    assert pieces(np.array(Image.open("in/mended.png"))) == 1


def test_files_that_we_did_not_write_or_that_were_edited_are_kept(curvi):
    save("in/case.png")
    curvi("refine", "-i", "in", "-o", "out")
    for folder in ("labels", "out"):
        save(f"{folder}/case.png", ~CUT)
        assert "not as curvi left it" in curvi("refine", "-i", "in", "-o", folder, status=1)
        np.testing.assert_array_equal(Image.open(f"{folder}/case.png"), ~CUT)


def test_an_edited_change_map_is_kept_and_so_is_the_result_of_the_case_that_failed(curvi):
    save("in/case.png")
    run = ("refine", "-i", "in", "-o", "out", "--change-maps", "--max-length")
    curvi(*run, 30)
    for edited in ("out/change_maps/case.png", "out/case.png"):
        save(edited, ~CUT)
        assert f"{edited} exists" in curvi(*run, 31, status=1)
        np.testing.assert_array_equal(Image.open(edited), ~CUT)


def test_a_second_run_redoes_only_what_changed(curvi):
    for name in "abc":
        save(f"in/{name}.png")
    curvi("refine", "-i", "in", "-o", "out")
    save("in/b.png", cut_tube(2, gap=0))
    Path("out/c.png").unlink()
    assert curvi("refine", "-i", "in", "-o", "out").count("already done") == 1
    assert [row["case"] for row in changes()] == ["a", "c"]
    assert "already done" not in curvi("refine", "-i", "in", "-o", "out", "--max-length", 1)
    assert changes() == []


def test_a_failed_write_leaves_the_earlier_result(curvi):
    resource = pytest.importorskip("resource")
    save("in/case.bmp")
    curvi("refine", "-i", "in", "-o", "out")
    earlier, limits = Path("out/case.bmp").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as a full disk
    try:
        printed = curvi("refine", "-i", "in", "-o", "out", "--max-length", 1, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write out/case.bmp" in printed
    assert Path("out/case.bmp").read_bytes() == earlier
    assert "Cannot write" in curvi("refine", "-i", "in", "-o", "out/changes.csv/below", status=1)


def test_parts_share_the_cases(curvi):
    for name in "abc":
        save(f"in/{name}.png")
    curvi("refine", "-i", "in", "-o", "out", "-num_parts", 2, "-part_id", 1)
    assert sorted(file.name for file in Path("out").glob("[!.]*")) == [
        "b.png",
        "changes.1.csv",
        "proposals.1.csv",
    ]


def test_determine_bridges_only_the_class_whose_gaps_are_false(curvi):
    gap = cut_tube(2, gap=6)
    save("in/case.png", np.concatenate([gap, 2 * gap]))
    save("truth/case.png", np.concatenate([cut_tube(2, gap=0), 2 * gap]))
    Path("in/postprocessing.pkl").write_bytes(b"earlier")
    assert "CHOSEN" in curvi("determine", "-i", "in", "-ref", "truth")
    assert Path("in/postprocessing.1.pkl").read_bytes() == b"earlier"
    curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "in/postprocessing.pkl")
    assert [row["class"] for row in changes()] == ["1"]
    assert [row["class"] for row in changes("proposals")] == ["2"]


def test_with_stored_steps_gaps_between_classes_are_proposed_and_never_made(curvi):
    save("in/case.png", CUT * np.where(np.arange(80) < 40, 1, 2))
    write_steps(Path("nothing.pkl"), [])
    curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "nothing.pkl", "--accept-proposals")
    assert (len(changes()), len(changes("proposals"))) == (0, 1)


def test_the_record_and_slicer_agree_on_where_a_change_in_a_tiff_is(curvi):
    tifffile.imwrite(
        "in/case.tif", np.uint8(CUT), imagej=True, resolution=(2, 2), metadata={"unit": "mm"}
    )
    curvi("refine", "-i", "in", "-o", "out", "--change-maps")
    (row,) = changes()
    ras = [float(row[column]) for column in ("right_mm", "anterior_mm")]
    assert ras == [-int(row[axis]) / 2 for axis in "xy"]
    assert read_mask(Path("out/change_maps/case.tif")).image.spacing.tolist() == [0.5, 0.5]


def test_determine_takes_nnunets_choice_where_that_is_best(curvi):
    vessel = tube((90, 80), 10, 2, 78)
    save("in/case.png", vessel | tube((90, 80), 70, 5, 60))
    save("truth/case.png", vessel)
    curvi("determine", "-i", "in", "-ref", "truth")
    curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "in/postprocessing.pkl")
    np.testing.assert_array_equal(Image.open("out/case.png"), vessel)
    assert [(row["change"], row["voxels"]) for row in changes()] == [("removal", "165")]


@pytest.mark.parametrize("chosen", [[1], [2], [1, 3]])
def test_label_refines_the_named_classes_alone(curvi, chosen):
    save("in/case.png", np.concatenate([label * CUT for label in (1, 2, 3)]))
    curvi("refine", "-i", "in", "-o", "out", *(f"--label={label}" for label in chosen))
    for label, part in enumerate(np.split(np.array(Image.open("out/case.png")), 3), 1):
        np.testing.assert_array_equal(part, label * (refine(CUT) if label in chosen else CUT))
    assert [int(row["class"]) for row in changes()] == chosen


def test_masks_only_never_opens_the_probabilities(curvi):
    mask = cut_tube(2, gap=0) & (np.arange(80) < 50)
    vessel = np.float32(0.55 * mask + 0.4 * cut_tube(2, gap=0))  # it goes on faintly past its end
    save("in/case.png", mask)
    np.savez("in/case.npz", probabilities=np.stack([1 - vessel, vessel])[:, None])
    assert "from probabilities" in curvi("refine", "-i", "in", "-o", "out")
    assert [row["change"] for row in changes()] == ["extension"]
    Path("in/case.npz").write_text("damaged")
    assert "from the mask" in curvi("refine", "-i", "in", "-o", "out", "--masks-only")
    np.testing.assert_array_equal(Image.open("out/case.png"), mask)


def test_flags_override_a_stored_step(curvi):
    save("in/case.png")
    save("truth/case.png", cut_tube(2, gap=0))
    curvi("determine", "-i", "in", "-ref", "truth", "--max-length", 30)
    stored = ("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "in/postprocessing.pkl")
    assert "1 bridges" in curvi(*stored)
    assert "0 bridges" in curvi(*stored, "--max-length", 1)


def test_several_classes_change_only_when_named(curvi):
    save("in/case.png", np.concatenate([CUT, 2 * CUT]))
    run = ("refine", "-i", "in", "-o", "out")
    assert "name the vessels with --label" in curvi(*run)
    assert changes() == []
    assert "--label 3 names no class" in curvi(*run, "--label", 3, status=1)
    assert "bridges up to 30" in curvi(*run, "--label", "all")
    assert [row["class"] for row in changes()] == ["1", "2"]


def test_a_class_that_is_not_tubular_gets_proposals_until_it_is_named(curvi):
    y, x = np.indices((110, 160))
    branch = tube((110, 160), 55, 50, 112) | tube((110, 160), 55, 116, 150)
    save("in/case.png", (np.hypot(y - 55, x - 55) < 45) | branch)
    assert "not tubular" in curvi("refine", "-i", "in", "-o", "out")
    assert (len(changes()), len(changes("proposals"))) == (0, 1)
    curvi("refine", "-i", "in", "-o", "out", "--label", 1)
    assert (len(changes()), len(changes("proposals"))) == (1, 0)


def test_the_record_describes_the_folder_and_an_edit_is_kept(curvi):
    for name in "ab":
        save(f"in/{name}.png")
        curvi("refine", "-i", f"in/{name}.png", "-o", "out", "--report", "--change-maps")
    assert [row["case"] for row in changes()] == ["a", "b"]
    Path("out/changes.csv").write_text("my notes")
    curvi("refine", "-i", "in", "-o", "out", "--max-length", 1)
    assert Path("out/edited-1.changes.csv").read_text() == "my notes"
    assert changes() == []
    assert not [*Path("out").glob("*.html"), *Path("out/change_maps").glob("*.png")]


def test_a_result_from_probabilities_is_not_overruled_by_its_mask(curvi):
    save("in/case.png")
    curvi("refine", "-i", "in", "-o", "once")
    assert "refined with these settings before" in curvi("refine", "-i", "once", "-o", "out")
    assert changes() == []


def test_fov_confines_the_changes(curvi):
    save("in/case.png", np.concatenate([CUT, CUT]))
    save("fov/case.png", np.indices((60, 80))[0] < 30)
    curvi("refine", "-i", "in", "-o", "out", "--fov", "fov")
    assert [row["y"] for row in changes()] == ["14"]


def test_label_confines_nnunets_own_step_and_no_step_is_skipped_in_silence(curvi):
    save("in/case.png", np.concatenate([CUT, 2 * CUT]))
    largest = (remove_all_but_largest_component_from_segmentation, {"labels_or_regions": [1, 2]})
    ours = (reconnect_labels, {"labels": [2], "spacing": [1, 1, 1]})
    write_steps(Path("steps.pkl"), [largest, ours])
    printed = curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "steps.pkl", "--label", 1)
    assert "leaves out the stored step for label 2" in printed
    np.testing.assert_array_equal(np.array(Image.open("out/case.png"))[30:], 2 * CUT)


@pytest.mark.parametrize("compared", ["probabilities", "the mask"])
def test_a_choice_runs_on_the_input_that_it_was_made_for(curvi, compared):
    vessel = np.float32(0.6 * CUT + 0.35 * cut_tube(2, gap=0))
    save("in/case.png")
    save("truth/case.png", cut_tube(2, gap=0))
    archive = partial(np.savez, "in/case.npz", probabilities=np.stack([1 - vessel, vessel]))
    if compared == "probabilities":
        archive()
    curvi("determine", "-i", "in", "-ref", "truth")
    archive()
    printed = curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "in/postprocessing.pkl")
    assert "1 bridges" in printed
    assert f"from {compared}" in printed


def test_the_stored_spacing_is_in_the_readers_axis_order(curvi):
    affine = np.array([[0, 0, 1.2, 0], [1.0, 0, 0, 0], [0, 1.1, 0, 0], [0, 0, 0, 1]])
    write_nifti(cut_tube(3, radius=1), Path("in/case.nii.gz"), affine)
    write_nifti(cut_tube(3, gap=0, radius=1), Path("truth/case.nii.gz"), affine)
    Path("in/plans.json").write_text('{"image_reader_writer": "NibabelIOWithReorient"}')
    curvi("determine", "-i", "in", "-ref", "truth")
    reader = recursive_find_reader_writer_by_name("NibabelIOWithReorient")()
    ((_, stored),) = read_steps(Path("in/postprocessing.pkl"))
    np.testing.assert_allclose(stored["spacing"], reader.read_seg("in/case.nii.gz")[1]["spacing"])


def test_a_model_gets_its_choice_once_and_determines_own_goes_first(curvi, monkeypatch):
    model = Path("results/Dataset001_A/Trainer__plans__2d")
    for folder, mask in (
        (model / "fold_0/validation", CUT),
        (Path("preprocessed/Dataset001_A/gt_segmentations"), cut_tube(2, gap=0)),
    ):
        folder.mkdir(parents=True)
        save(folder / "case.png", mask)
    monkeypatch.setenv("nnUNet_preprocessed", "preprocessed")
    assert choice_for_model(model, ["1"], no_progress) is None
    made = choice_for_model(model, ["0"], no_progress)
    written = made.stat().st_mtime_ns
    assert len(read_steps(made)) == 1
    assert choice_for_model(model, ["0"], no_progress).stat().st_mtime_ns == written
    theirs = model / "crossval_results_folds_0"
    curvi("determine", "-i", model / "fold_0/validation", "-ref", folder, "-o", theirs)
    assert choice_for_model(model, ["0"], no_progress).parent == theirs

    # Trained again, the model has a false vessel that only the largest component would remove.
    vessel = tube((90, 80), 10, 2, 78)
    save(model / "fold_0/validation/case.png", vessel | tube((90, 80), 70, 5, 60))
    save(folder / "case.png", vessel)
    assert choice_for_model(model, ["0"], no_progress) == made
    assert read_steps(made) == []
