"""Geometry, headers and companions of the formats other than DICOM and Slicer's."""

import itertools
import json
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nnunetv2.imageio.nibabel_reader_writer import NibabelIO, NibabelIOWithReorient
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO, SimpleITKIOWithReorient
from PIL import Image, PngImagePlugin
from scipy.spatial.transform import Rotation
from shapes import broken_tree, cut_tube

from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import labels_on_grid, read_mask
from nnunet_curvi.io.safely import replacing
from pnp_postprocess import InputError

LABELS = np.random.default_rng(0).integers(3, size=(5, 6, 70)).astype(np.uint8)
SIGNED_PERMUTATIONS = [
    np.eye(3)[:, order] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
OBLIQUE = Rotation.from_euler("xz", [0.3, 1]).as_matrix()
SHEARED = OBLIQUE @ [[1, 0, 0], [0, 1, 0.3], [0, 0, 1]]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def affine_of(axes, origin=(-40, 25, 110)):
    return nibabel.affines.from_matvec(axes * [0.5, 0.7, 2], origin)


def rewritten(name):
    """A mask read and written again, as refinement does."""
    mask = read_mask(Path("in", name))
    mask.write(mask.labels, Path("out", name))
    return Path("out", name)


def assert_pairs_with_nnunets_predictions(readers):
    scan = read_image(Path("scan.nii.gz"))
    for reader in (kind() for kind in readers):
        labels, properties = reader.read_images(["scan.nii.gz"])
        reader.write_seg(labels[0], "predicted.nii.gz", properties)
        np.testing.assert_array_equal(labels_on_grid(Path("predicted.nii.gz"), scan), LABELS)
    if SimpleITKIO in readers:
        place = sitk.ReadImage("scan.nii.gz").TransformIndexToPhysicalPoint((69, 5, 4))
        found = scan.geometry.to_ras((69, 5, 4))
        np.testing.assert_allclose(found, np.multiply(place, [-1, -1, 1]), atol=1e-4)


READERS = (NibabelIO, NibabelIOWithReorient, SimpleITKIO, SimpleITKIOWithReorient)


def test_each_orientation_has_itks_coordinates_and_pairs_with_nnunets_predictions():
    for axes in SIGNED_PERMUTATIONS:
        write_nifti(LABELS, Path("scan.nii.gz"), affine_of(axes))
        assert_pairs_with_nnunets_predictions(READERS)


@pytest.mark.parametrize("sform", ["same", "shifted", "flipped", "sheared"])
@pytest.mark.parametrize("codes", list(itertools.product((0, 1), (0, 1, 2))), ids=str)
def test_so_does_each_qform_and_sform(codes, sform):
    sforms = {
        "same": affine_of(OBLIQUE),
        "shifted": affine_of(OBLIQUE, (60, 0, 0)),
        "flipped": affine_of(OBLIQUE * [-1, 1, 1]),
        "sheared": affine_of(SHEARED),
    }
    file = nibabel.Nifti1Image(LABELS.T, None)
    file.header.set_qform(affine_of(OBLIQUE), codes[0])
    file.header.set_sform(sforms[sform], codes[1])
    file.to_filename("scan.nii.gz")
    itk_refuses = sform == "sheared" and codes[1] and not codes[0]
    assert_pairs_with_nnunets_predictions(READERS[:2] if itk_refuses else READERS)


def test_labels_in_any_other_axis_order_are_turned_onto_their_scan():
    write_nifti(LABELS, Path("scan.nii.gz"), affine_of(OBLIQUE))
    scan = read_image(Path("scan.nii.gz"))
    for axes in SIGNED_PERMUTATIONS:
        turn = nibabel.io_orientation(nibabel.affines.from_matvec(axes))
        nibabel.load("scan.nii.gz").as_reoriented(turn).to_filename("labels.nii.gz")
        np.testing.assert_array_equal(labels_on_grid(Path("labels.nii.gz"), scan), LABELS)


@pytest.mark.parametrize("other", [affine_of(np.eye(3), (-39.5, 25, 110)), affine_of(-np.eye(3))])
def test_labels_that_cover_another_place_are_refused(other):
    write_nifti(LABELS, Path("scan.nii.gz"), affine_of(np.eye(3)))
    write_nifti(LABELS, Path("labels.nii.gz"), other)
    with pytest.raises(InputError, match="differ in origin"):
        labels_on_grid(Path("labels.nii.gz"), read_image(Path("scan.nii.gz")))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_a_scaled_nifti_holds_whole_labels(dtype):
    nibabel.Nifti1Image(np.float32(LABELS.T > 1), np.eye(4), dtype=dtype).to_filename("in/a.nii")
    assert nibabel.load("in/a.nii").dataobj.slope != 1
    for file in (Path("in/a.nii"), rewritten("a.nii")):
        np.testing.assert_array_equal(read_mask(file).labels, LABELS > 1)


def ome(unit, scale):
    sizes = dict(zip("XYZ", (0.5 * scale, 0.25 * scale, 3 * scale), strict=True))
    metadata = {f"PhysicalSize{axis}": size for axis, size in sizes.items()}
    metadata |= {f"PhysicalSize{axis}Unit": unit for axis in sizes if unit}
    return {"ome": True, "metadata": {"axes": "ZYX", **metadata}}


def imagej(**keys):
    return {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", **keys}}


@pytest.mark.parametrize(
    "options",
    [
        ome(None, 1),
        ome("µm", 1),
        ome("nm", 1000),
        imagej(unit="microns", spacing=3),
        imagej(unit="\\u00B5m", spacing=3),
        imagej(unit="um", zunit="nm", spacing=3000),
    ],
)
def test_a_stacks_spacing_is_read_and_kept(options):
    tifffile.imwrite("in/a.tif", LABELS, **options)
    for file in (Path("in/a.tif"), rewritten("a.tif")):
        np.testing.assert_allclose(read_image(file).spacing, [3e-3, 2.5e-4, 5e-4])


@pytest.mark.parametrize(("per_cm", "spacing"), [(20000, 5e-4), (118, 1)])
def test_a_resolution_per_centimetre_is_kept_and_a_microscopes_is_a_spacing(per_cm, spacing):
    tifffile.imwrite(
        "in/a.tif", LABELS[0], resolution=(per_cm, per_cm), resolutionunit="CENTIMETER"
    )
    with tifffile.TiffFile(rewritten("a.tif")) as file:
        assert file.pages[0].get_resolution("CENTIMETER") == (per_cm, per_cm)
    np.testing.assert_allclose(read_image(Path("out/a.tif")).spacing, spacing)


def test_a_spacing_that_cannot_be_used_is_reported(curvi):
    tifffile.imwrite("in/a.tif", cut_tube(3) * np.uint8(1), **imagej(unit="furlong"))
    assert "lengths are in pixels" in curvi("refine", "-i", "in", "-o", "out")


def test_masks_of_booleans_from_tifffile_and_of_one_bit_from_a_fax_program():
    tifffile.imwrite("in/a.tif", cut_tube(2))
    tifffile.imwrite("in/b.tif", ~cut_tube(2), photometric="miniswhite", software="fax")
    for file in (Path("in/a.tif"), Path("in/b.tif"), rewritten("b.tif")):
        np.testing.assert_array_equal(read_mask(file).labels, cut_tube(2))


@pytest.mark.parametrize("colours", [1, 3])
def test_a_tiffs_transparency_stays_transparency(colours):
    opacity = cut_tube(2) * np.uint8(255)
    Image.fromarray(np.dstack([0 * opacity] * colours + [opacity])).save("in/a.tif")
    assert Image.open(rewritten("a.tif")).mode == Image.open("in/a.tif").mode
    np.testing.assert_array_equal(read_mask(Path("out/a.tif")).labels, cut_tube(2))


def test_segment_keeps_the_spacing_of_a_2d_tiff(curvi):
    image = np.dstack([np.uint8(50 + 150 * cut_tube(2, gap=0))] * 3)
    tifffile.imwrite("in/a.tif", image, resolution=(2000, 2000), resolutionunit="CENTIMETER")
    curvi("segment", "-i", "in", "-o", "out")
    mask = read_mask(Path("out/a.tif"))
    assert mask.classes == [1]
    assert mask.image.spacing == pytest.approx([0.005, 0.005])


def test_segment_does_not_guess_among_channels(curvi):
    tifffile.imwrite("in/a.tif", LABELS[:2], imagej=True, metadata={"axes": "CYX"})
    assert "a.tif has 2 channels" in curvi("segment", "-i", "in", "-o", "out", status=1)


def test_custom_header_keys_survive_but_for_dicom_attributes():
    volume = sitk.GetImageFromArray(LABELS)
    volume.SetMetaData("Site", "B")
    volume.SetMetaData("0010|0010", "Doe")
    for name in ("a.nrrd", "a.mha"):
        sitk.WriteImage(volume, f"in/{name}")
        assert sitk.ReadImage(rewritten(name)).GetMetaData("Site") == "B"
        assert b"Doe" not in Path("out", name).read_bytes()
    nifti = nibabel.Nifti1Image(LABELS, np.eye(4))
    nifti.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"B"))
    nifti.to_filename("in/a.nii")
    assert nibabel.load(rewritten("a.nii")).header.extensions[0].content == b"B"
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Site", "B")
    Image.fromarray(LABELS[0]).save("in/a.png", pnginfo=texts)
    assert Image.open(rewritten("a.png")).text == {"Site": "B"}
    tifffile.imwrite("in/a.tif", LABELS, extratags=[(65001, "s", 0, "B", True)], **imagej(site="B"))
    with tifffile.TiffFile(rewritten("a.tif")) as file:
        assert file.imagej_metadata["site"] == file.pages[0].tags[65001].value == "B"


@pytest.mark.parametrize("colour", [255, (255, 0, 0)])
def test_a_jpeg_mask_is_refused_as_such_even_at_the_best_quality(colour):
    mask = np.multiply.outer(broken_tree(2).whole, colour).astype(np.uint8)
    Image.fromarray(mask).save("a.jpg", quality=100)
    with pytest.raises(InputError, match="is a JPEG"):
        read_mask(Path("a.jpg"))


def test_formats_of_two_files_are_read_and_other_files_are_counted(curvi):
    volume = sitk.GetImageFromArray(cut_tube(3, gap=0) * np.uint8(1))
    volume.SetSpacing((0.5, 0.75, 2))
    for name in ("a.mhd", "b.hdr"):
        sitk.WriteImage(volume, f"in/{name}")
    nibabel.AnalyzeImage(LABELS.T, np.diag([0.5, 0.75, 2, 1])).to_filename("c.hdr")
    np.testing.assert_array_equal(read_mask(Path("c.hdr")).labels, LABELS)
    for name in ("d.mgz", "e.vtk", "dataset.npz"):
        Path("in", name).touch()
    assert "2 of the files in in are not read" in curvi("refine", "-i", "in", "-o", "out")
    for name in ("a.mha", "b.nii.gz"):
        written = sitk.ReadImage(f"out/{name}")
        assert written.GetSpacing() == volume.GetSpacing()
        np.testing.assert_array_equal(sitk.GetArrayFromImage(written), cut_tube(3, gap=0))


def test_an_edit_to_a_file_beside_the_image_is_noticed_by_a_second_run(curvi):
    whole = cut_tube(3, gap=0) * np.uint8(1)
    tifffile.imwrite("in/a.tif", whole)
    Path("in/a.json").write_text(json.dumps({"spacing": [1, 1, 1]}))
    sitk.WriteImage(sitk.GetImageFromArray(whole), "in/b.mhd")
    curvi("refine", "-i", "in", "-o", "out")
    assert curvi("refine", "-i", "in", "-o", "out").count("already done") == 2
    Path("in/a.json").write_text(json.dumps({"spacing": [2.5, 1, 1]}))
    Path("in/b.raw").write_bytes((2 * whole).tobytes())
    curvi("refine", "-i", "in", "-o", "out")
    assert read_image(Path("out/a.tif")).spacing[0] == 2.5
    assert read_mask(Path("out/b.mha")).classes == [2]


@pytest.mark.parametrize("suffix", [".gipl", ".mha", ".nrrd", ".nii", ".nii.gz", ".tif"])
@pytest.mark.parametrize("lacking_bytes", [1, 300])
def test_a_full_disk_gives_an_error_and_no_file(suffix, lacking_bytes):
    resource = pytest.importorskip("resource")
    sitk.WriteImage(sitk.GetImageFromArray(LABELS), f"in/a{suffix}")
    size = rewritten(f"a{suffix}").stat().st_size
    Path(f"out/a{suffix}").unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - lacking_bytes, limits[1]))
    try:
        with pytest.raises(InputError, match="Cannot write"):
            rewritten(f"a{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path("out").iterdir()) == []


def test_drafts_are_made_in_a_folder_with_the_usual_permissions():
    """On Windows a file keeps those of the folder in which it was made."""
    with replacing(Path("a.txt")) as draft:
        draft.touch()
        assert draft.parent.stat().st_mode == Path("in").stat().st_mode


def test_a_cases_pkl_is_not_taken_for_postprocessing(curvi):
    write_nifti(LABELS, Path("in/a.nii.gz"))
    Path("in/a.pkl").write_bytes(pickle.dumps({"sitk_stuff": {}, "spacing": [1, 1, 1]}))
    printed = curvi("refine", "-i", "in", "-o", "out", "-pp_pkl_file", "in/a.pkl", status=1)
    assert "properties of one case" in printed
    assert "curvi determine" in printed
