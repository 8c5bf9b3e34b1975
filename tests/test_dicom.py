import gzip
import json
import logging
import re
import shutil
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import (
    IDENTITY,
    ORIGIN,
    SPACING,
    assert_same_points,
    image_file,
    multi_frame_file,
    new_uid,
    numbers,
    points_in_seg,
    points_of,
    save,
    save_series,
    slice_files,
)
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation
from shapes import cut_tube

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from pnp_postprocess import InputError, segment

VOLUME = np.random.default_rng(0).integers(4000, size=(6, 9, 13)).astype(np.uint16)
OBLIQUE = Rotation.from_euler("xyz", [0.3, -0.5, 1]).as_matrix()
AXES = {
    "axial": np.eye(3),
    "reversed": np.diag([1.0, 1, -1]),
    "flipped": np.diag([-1.0, 1, 1]),
    "sagittal": np.array([[0, 0, 1.0], [1, 0, 0], [0, -1, 0]]),
    "oblique": OBLIQUE,
    "oblique and reversed": OBLIQUE * [1, 1, -1],
}
# No mirror image of these equals them, and two slices between them are empty.
LABELS = np.zeros(VOLUME.shape, np.uint8)
LABELS[1, 1:3, 2:6] = LABELS[1, 3, 2] = 1
LABELS[4, 5:8, 9:11] = 3
REFINE = ("refine", "-i", "in", "-o", "out", "--max-length", 0)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def save_labels(path, axes, labels=LABELS):
    volume = sitk.GetImageFromArray(labels)
    volume.SetOrigin(ORIGIN)
    volume.SetSpacing(SPACING)
    volume.SetDirection(axes.ravel())
    sitk.WriteImage(volume, path)


def read_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@given(
    angles=st.tuples(*[st.floats(-3, 3)] * 3),
    backwards=st.booleans(),
    rescale=st.sampled_from([(1, 0), (1, -1024), (1, 31000), (0.5, 0.25)]),
    photometric=st.sampled_from(["MONOCHROME2", "MONOCHROME1"]),
)
def test_a_series_has_the_values_and_coordinates_that_itk_gives(
    tmp_path_factory, angles, backwards, rescale, photometric
):
    folder = tmp_path_factory.mktemp("series")
    axes = Rotation.from_euler("xyz", angles).as_matrix() * [1, 1, -1 if backwards else 1]
    header = dict(zip(("RescaleSlope", "RescaleIntercept"), rescale, strict=True))
    save_series(slice_files(VOLUME, axes, PhotometricInterpretation=photometric, **header), folder)
    ours, theirs = read_image(folder), read_with_itk(folder)
    np.testing.assert_array_equal(ours.pixels, sitk.GetArrayFromImage(theirs))
    for index in ((0, 0, 0), (12, 0, 0), (0, 8, 0), (12, 8, 5)):
        place = np.multiply(theirs.TransformIndexToPhysicalPoint(index), [-1, -1, 1])
        np.testing.assert_allclose(ours.geometry.to_ras(index), place, atol=1e-3)


def as_lossless_jpeg(file):
    """Through ITK, since pydicom has no encoder for the commonest compression."""
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.SetCompressor("JPEG")
    writer.Execute(sitk.GetImageFromArray(file.pixel_array), "packed.dcm", True, -1)
    packed = pydicom.dcmread("packed.dcm")
    assert packed.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    file.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    file["PixelData"] = packed["PixelData"]


def as_jpeg_2000(file):
    encoded = imagecodecs.jpeg2k_encode(file.pixel_array, codecformat="j2k", reversible=True)
    file.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    file.PixelData = pydicom.encaps.encapsulate([encoded])


ENCODINGS = {
    "implicit": lambda file: file.file_meta.update({"TransferSyntaxUID": "1.2.840.10008.1.2"}),
    "deflated": lambda file: file.file_meta.update({"TransferSyntaxUID": "1.2.840.10008.1.2.1.99"}),
    "RLE": lambda file: file.compress(uid.RLELossless),
    "JPEG-LS": lambda file: file.compress(uid.JPEGLSLossless),
    "lossless JPEG": as_lossless_jpeg,
    "JPEG 2000": as_jpeg_2000,
}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_of_the_pixels(encoding, signed):
    volume = VOLUME.repeat(5, 1).repeat(5, 2)
    volume = volume.astype(np.int16) - 2000 if signed else volume
    files = slice_files(volume)
    for file in files:
        ENCODINGS[encoding](file)
    save_series(files, "in")
    np.testing.assert_array_equal(read_image(Path("in")).pixels, volume)


def test_bits_beyond_the_stored_ones_are_no_part_of_a_value():
    values = VOLUME.astype(np.int16) - 2000
    save_series(slice_files(values & 0xFFF | 0x2000, BitsStored=12, HighBit=11), "in")
    np.testing.assert_array_equal(read_image(Path("in")).pixels, values)


def test_a_multi_frame_file_is_sorted_and_rescaled_frame_by_frame():
    slopes = [1, 2, 1, 0.5, 1, 3]
    save(multi_frame_file(VOLUME, [3, 0, 5, 1, 4, 2], OBLIQUE, slopes), "in/enhanced")
    save_series(slice_files(VOLUME, OBLIQUE), "classic")
    image = read_image(find_cases(Path("in"))["enhanced"])
    np.testing.assert_array_equal(image.pixels, VOLUME * np.reshape(slopes, (-1, 1, 1)))
    np.testing.assert_allclose(image.affine, read_image(Path("classic")).affine, atol=1e-5)


def test_what_a_pacs_exports_beside_a_series_is_left_out():
    files = slice_files(VOLUME)
    save_series(files, "in/a/STUDY/SERIES")
    save(files[2], "in/a/copy.dcm")
    (scout,) = slice_files(
        VOLUME[:1], AXES["sagittal"], series=2, ImageType=["A", "B", "LOCALIZER"]
    )
    save(scout, "in/a/scout")
    save(
        image_file(VOLUME[0], "dose", series=3, kind=uid.SecondaryCaptureImageStorage), "in/a/dose"
    )
    Path("in/a/readme.txt").write_text("viewer")
    assert find_cases(Path("in")) == {"a": Path("in/a")}
    np.testing.assert_array_equal(read_image(Path("in/a")).pixels, VOLUME)


def tilted():
    axes = np.eye(3)
    axes[1, 2] = np.tan(np.radians(15))
    return slice_files(VOLUME, axes)


def second_phase():
    later = slice_files(VOLUME)
    for file in later:
        file.SOPInstanceUID = new_uid(file.SOPInstanceUID)
    return slice_files(VOLUME) + later


def one_slice_turned():
    files = slice_files(VOLUME)
    files[0].ImageOrientationPatient = numbers(OBLIQUE.T[:2].ravel())
    return files


IRREGULAR = {
    "2 series": lambda: slice_files(VOLUME) + slice_files(VOLUME, series=2),
    "lacks 2 of its slices": lambda: slice_files(VOLUME, heights=[0, 1, 2, 5, 6, 7]),
    "uneven steps": lambda: slice_files(VOLUME, heights=[0, 1, 2, 3.4, 4.8, 6.2]),
    "gantry tilt of 15.0 degrees": tilted,
    "several images at one position": second_phase,
    "differ in orientation": one_slice_turned,
    "cine run": lambda: [image_file(VOLUME, "run", kind=uid.XRayAngiographicImageStorage)],
    "besides localizers": lambda: slice_files(VOLUME, ImageType=["A", "B", "LOCALIZER"]),
}


@pytest.mark.parametrize("cause", IRREGULAR)
def test_nothing_irregular_is_stacked(cause):
    save_series(IRREGULAR[cause](), "in")
    with pytest.raises(InputError, match=cause) as refusal:
        read_image(Path("in"))
    assert not any(value in str(refusal.value) for value in IDENTITY.values())


@pytest.mark.parametrize("kept_bytes", [140, 500, -20])
def test_a_last_slice_that_is_cut_short_is_not_passed_over(kept_bytes):
    files = slice_files(VOLUME)
    save_series(files[:-1], "in")
    save(files[-1], "in/last")
    Path("in/last").write_bytes(Path("in/last").read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match="last.*Export it again"):
        read_image(Path("in"))


@pytest.mark.parametrize("multi_frame", [False, True])
@pytest.mark.parametrize("orientation", AXES)
def test_a_seg_lies_where_the_labels_do(curvi, orientation, multi_frame):
    axes = AXES[orientation]
    order = [3, 0, 5, 1, 4, 2]
    files = [multi_frame_file(VOLUME, order, axes)] if multi_frame else slice_files(VOLUME, axes)
    save_series(files, "scans/a")
    save_labels("in/a.nii.gz", axes)
    curvi(*REFINE, "--images", "scans", "--output-format", "dicom-seg")
    points = points_in_seg("out/a.dcm")
    for label in (1, 3):
        assert_same_points(points[str(label)], points_of(label == LABELS, axes))
    # Read back, its omitted frames are padded to the image.
    padded = read_mask(Path("out/a.dcm"), read_image(Path("in/a.nii.gz")))
    np.testing.assert_array_equal(padded.labels, LABELS)


def test_a_seg_names_its_patient_source_maker_and_classes(curvi):
    files = slice_files(VOLUME)
    save_series(files, "scans/a")
    save_labels("in/a.nii.gz", np.eye(3))
    labels = {"background": 0, "Tětva": 1, "absent": 2, "vein": 3}
    Path("in/dataset.json").write_text(json.dumps({"labels": labels}))
    curvi(*REFINE, "--images", "scans", "--output-format", "dicom-seg")
    seg = pydicom.dcmread("out/a.dcm")
    assert (seg.PatientName, seg.PatientID) == (IDENTITY["PatientName"], IDENTITY["PatientID"])
    assert seg.StudyInstanceUID == files[0].StudyInstanceUID
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == files[0].SeriesInstanceUID
    assert [s.SegmentLabel for s in seg.SegmentSequence] == ["Tětva", "absent", "vein"]
    assert {s.SegmentAlgorithmType for s in seg.SegmentSequence} == {"AUTOMATIC"}
    sources = [
        frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        for frame in seg.PerFrameFunctionalGroupsSequence
    ]
    assert sources == [files[1].SOPInstanceUID, files[4].SOPInstanceUID]


def test_an_anonymized_series_without_a_frame_of_reference_and_an_empty_result(curvi):
    files = slice_files(VOLUME)
    for file in files:
        del file.FrameOfReferenceUID, file.PatientID, file.PatientName, file.SliceThickness
    save_series(files, "scans")
    save_labels("in/a.nii.gz", np.eye(3), 0 * LABELS)
    curvi(*REFINE, "--images", "scans", "--output-format", "dicom-seg")
    assert not read_mask(Path("out/a.dcm"), read_image(Path("scans"))).labels.any()


@pytest.mark.parametrize("spacing", [{}, {"PixelSpacing": [0.2, 0.3]}])
def test_angiograms_are_a_case_each_and_get_a_seg(curvi, spacing):
    for name in "ab":
        kind = uid.XRayAngiographicImageStorage
        save(image_file(VOLUME[0], name, kind=kind, **spacing), f"scans/{name}.dcm")
        sitk.WriteImage(sitk.GetImageFromArray(LABELS[1]), f"in/{name}.png")
    image = read_image(Path("scans/a.dcm"))
    np.testing.assert_array_equal(image.pixels, VOLUME[0])
    np.testing.assert_allclose(image.spacing, spacing.get("PixelSpacing", 1))
    curvi(*REFINE, "--images", "scans", "--output-format", "dicom-seg")
    np.testing.assert_array_equal(pydicom.dcmread("out/b.dcm").pixel_array, LABELS[1])
    np.testing.assert_array_equal(read_mask(Path("out/a.dcm"), image).labels, LABELS[1])


def test_a_seg_needs_its_own_series(curvi):
    save_series(slice_files(VOLUME), "scans/a")
    save_series(slice_files(VOLUME, FrameOfReferenceUID=new_uid("another")), "others/a")
    save_labels("in/a.nii.gz", np.eye(3))
    as_seg = (*REFINE, "--output-format", "dicom-seg")
    assert "--images names none" in curvi(*as_seg, status=1)
    assert "is not DICOM" in curvi(*as_seg, "--images", "in", status=1)
    curvi(*as_seg, "--images", "scans")
    again = ("refine", "-i", "out", "-o", "again", "--max-length", 0, "--images")
    assert "different scans" in curvi(*again, "others", status=1)
    curvi(*again, "scans")
    assert_same_points(points_in_seg("again/a.dcm")["3"], points_of(LABELS == 3, np.eye(3)))


def test_a_changed_slice_is_noticed_by_a_second_run(curvi):
    save_series(slice_files(VOLUME), "scans/a")
    save_labels("in/a.nii.gz", np.eye(3))
    run = (*REFINE, "--images", "scans", "--output-format", "dicom-seg")
    curvi(*run)
    assert "already done" in curvi(*run)
    save_series(slice_files(VOLUME, PatientID="corrected"), "scans/a")
    curvi(*run)
    assert pydicom.dcmread("out/a.dcm").PatientID == "corrected"


def test_identity_enters_the_seg_alone(curvi, monkeypatch, caplog):
    for variable in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{variable}", f"out/{variable}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Libraries quote a malformed value, and a name without a caret, in their warnings.
        for file in slice_files(VOLUME, StudyInstanceUID=IDENTITY["PatientID"]):
            save(file, f"scans/a/{IDENTITY['PatientID']}.{file.InstanceNumber}.IMA")
    save_labels("in/a.nii.gz", np.eye(3))
    caplog.clear()
    with warnings.catch_warnings(record=True) as warned, caplog.at_level(logging.DEBUG):
        warnings.simplefilter("always")
        printed = curvi(
            *REFINE,
            "--images",
            "scans",
            "--output-format",
            "dicom-seg",
            "--report",
            "--change-maps",
        )
        printed += curvi("import", "-i", "scans", "-ref", "out", "-d", 1)
    contents = {
        file.name: gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        for file in Path("out").rglob("*")
        if file.is_file()
    }
    contents["messages"] = (printed + caplog.text + str([w.message for w in warned])).encode()
    secrets = [value.encode()[-5:] for value in IDENTITY.values()] + [b"llerov"]
    assert [name for name, text in contents.items() if any(s in text for s in secrets)] == ["a.dcm"]


def test_predict_gives_a_series_what_it_gives_its_nifti_file(curvi):
    model = ("-m", Path(__file__).parent / "stored/model", "--disable_tta", "-device", "cpu")
    axes = AXES["oblique and reversed"]
    volume = np.random.default_rng(0).integers(3, size=(10, 18, 22)).astype(np.uint16)
    save_series(slice_files(volume, axes), "scans/a")
    sitk.WriteImage(read_with_itk("scans/a"), "in/a.nii.gz")
    curvi("predict", "-i", "in", "-o", "plain", *model)
    expected = sitk.ReadImage("plain/a.nii.gz")
    indices = np.argwhere(sitk.GetArrayFromImage(expected))[:, ::-1].tolist()
    assert 0 < len(indices) < volume.size
    curvi("predict", "-i", "scans/a", "-o", "out/b.dcm", "--output-format", "dicom-seg", *model)
    assert_same_points(
        points_in_seg("out/b.dcm")["vessel"],
        np.array([expected.TransformIndexToPhysicalPoint(index) for index in indices]),
    )
    assert Path("out/unrefined/b.nii.gz").exists()
    curvi("predict", "-i", "scans", "-o", "out", "--save_probabilities", *model)
    assert b"llerov" not in Path("out/unrefined/a.pkl").read_bytes()
    assert "is not DICOM" in curvi(
        "predict", "-i", "in", "-o", "out", "--output-format", "dicom-seg", *model, status=1
    )


def test_segment_takes_a_series_and_an_angiogram(curvi):
    save_series(slice_files(cut_tube(3, gap=0) * np.uint16(900), OBLIQUE), "in/ct")
    dark = np.uint16(1000 - 600 * cut_tube(2, gap=0))
    save(image_file(dark, "xa", kind=uid.XRayAngiographicImageStorage), "in/xa")
    curvi("segment", "-i", "in", "-o", "out", "--tv-only")
    volume = read_mask(Path("out/ct.nii.gz"), read_image(Path("in/ct"))).labels > 0
    assert (volume & cut_tube(3, gap=0)).sum() > 0.8 * max(volume.sum(), cut_tube(3, gap=0).sum())
    np.testing.assert_array_equal(read_mask(Path("out/xa.png")).labels, segment(dark, tv_only=True))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_import_takes_a_seg_that_lies_beside_its_series(curvi, monkeypatch, kind):
    import highdicom

    monkeypatch.setenv("nnUNet_raw", "raw")
    files = slice_files(
        VOLUME, AXES["oblique and reversed"], PatientSex="", StudyID="", StudyTime=""
    )
    for file in files:
        file.PatientName = "A^B"
    save_series(files, "in/a")
    code = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [
        highdicom.seg.SegmentDescription(number, name, code, code, "MANUAL")
        for number, name in enumerate(["portal vein", "never drawn", "artery"], 1)
    ]
    uids = (new_uid(1, 1), 2, new_uid(2, 2), 1)
    highdicom.seg.Segmentation(files, LABELS, kind, segments, *uids, *"abcd").save_as("in/a/seg")
    curvi("import", "-i", "in", "-ref", "in", "-d", 1)
    description = json.loads(Path("raw/Dataset001_Vessels/dataset.json").read_text())
    assert description["labels"] == {"background": 0, "portal vein": 1, "artery": 2}
    assert description["channel_names"] == {"0": "CT"}
    labels = sitk.ReadImage("raw/Dataset001_Vessels/labelsTr/a.nii.gz")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels), np.minimum(LABELS, 2)[::-1])


def test_the_manuals_commands(curvi, monkeypatch):
    monkeypatch.setenv("nnUNet_raw", "raw")
    tests = Path(__file__).parent
    shutil.copytree(tests / "stored/model", "model")
    save_series(slice_files(VOLUME), "scans/a")
    for folder in ("segmentations", "predictions"):
        Path(folder).mkdir()
        save_labels(f"{folder}/a.nrrd", np.eye(3))
    for line in re.findall(r"^curvi (.*)", (tests.parent / "docs/dicom.md").read_text(), re.M):
        curvi(*line.split())
    for file in ("for_pacs/a.dcm", "for_slicer/a.seg.nrrd", "mended/a.dcm"):
        assert read_mask(Path(file), read_image(Path("scans/a"))).meanings


def test_overlapping_regions_are_whole_segments_and_results_are_no_scans(curvi):
    save_series(slice_files(VOLUME), "scans/a")
    save_labels("in/a.nii.gz", np.eye(3))
    regions = {"background": 0, "vessel": [1, 3], "stent": [3]}
    Path("in/dataset.json").write_text(json.dumps({"labels": regions}))
    curvi(*REFINE, "-o", "scans/out", "--images", "scans", "--output-format", "dicom-seg")
    points = points_in_seg("scans/out/a.dcm")
    assert_same_points(points["vessel"], points_of(LABELS > 0, np.eye(3)))
    assert_same_points(points["stent"], points_of(LABELS == 3, np.eye(3)))
    shutil.copy("scans/out/a.dcm", "scans")
    assert find_cases(Path("scans"), scans=True) == {"a": Path("scans/a")}
