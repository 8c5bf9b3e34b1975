"""Write a DICOM SEG through highdicom.

Each frame of the source gets the mask that lies on its own pixels, and lends it its position. No
coordinate is computed here, so none can be mirrored.
"""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.dicom_files import confidential
from nnunet_curvi.io.formats.dicom.planes import Frame, frames_of
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.placement import moved
from nnunet_curvi.io.safely import replacing
from nnunet_curvi.io.segments import Segment
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from highdicom.seg import SegmentDescription
    from pydicom import Dataset

PRODUCT = "nnunet-curvi"
SERIES_NUMBER = 900  # viewers list it after the scanner's series
LONGEST_LABEL_BYTES = 64
# These must be present but may be empty. Anonymizers often remove them.
MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def write_seg(layers: np.ndarray, segments: Sequence[Segment], scan: Image, path: Path) -> None:
    """Write binary segments, whose layers lie on the grid of `scan`."""
    import highdicom

    assert scan.dicom is not None
    with confidential(scan.path, "has a header on which no DICOM SEG can be based"):
        sources, order = _sources(scan)
        shape = (len(order), sources[0].Rows, sources[0].Columns, layers.shape[-1])
        frames = np.zeros(shape, layers.dtype)
        frames[order] = moved(layers, scan.geometry, scan.dicom.geometry)
        seg = highdicom.seg.Segmentation(
            sources,
            _segment_array(frames, segments),
            "BINARY",
            [_description(number, segment) for number, segment in enumerate(segments, 1)],
            series_instance_uid=highdicom.UID(),
            series_number=SERIES_NUMBER,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=PRODUCT,
            manufacturer_model_name=PRODUCT,
            software_versions=version(PRODUCT),
            device_serial_number="0",
            content_label="CURVI",
            series_description=f"Automatic segmentation by {PRODUCT}",
            specific_character_set="ISO_IR 192",  # UTF-8, for any class name
        )
        with replacing(path) as draft:
            seg.save_as(draft, enforce_file_format=True)


def _segment_array(layers: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    """A map of segment numbers or, only where some overlap, a far larger mask for each."""
    if layers.shape[-1] > 1:
        return np.stack([layers[..., s.layer] == s.value for s in segments], -1).view(np.uint8)
    values = [segment.value for segment in segments]
    numbers = np.zeros(max(values) + 1, np.min_scalar_type(len(values)))
    numbers[values] = range(1, len(values) + 1)
    return numbers[layers[..., 0]]


def _sources(scan: Image) -> tuple[list["Dataset"], list[int]]:
    """The headers as highdicom needs them, and where each slice stands among their frames."""
    from pydicom.uid import generate_uid

    assert scan.dicom is not None
    frames = scan.dicom.frames
    headers = list({id(frame.header): frame.header for frame in frames}.values())
    if len(headers) > 1 and any(len(frames_of(header)) > 1 for header in headers):
        raise InputError(
            f"{scan.path} is split over several multi-frame files, to which no SEG can refer "
            "here. Export it as single slices, or pass --output-format seg.nrrd."
        )
    for header in headers:
        for keyword in MAY_BE_EMPTY:
            header.setdefault(keyword, None)
        if not frames[0].is_placed:
            header.pop("FrameOfReferenceUID", None)
        elif not header.get("FrameOfReferenceUID"):  # the same one for every SEG of this series
            header.FrameOfReferenceUID = generate_uid(entropy_srcs=[header.SeriesInstanceUID])
    _state_measures(frames[0], scan.dicom.geometry.spacing[0])
    headers[0].decode()  # the patient's name is copied from here, into another character set
    is_one_file = len(headers) == 1
    return headers, [frame.index if is_one_file else z for z, frame in enumerate(frames)]


def _state_measures(first: Frame, step: float) -> None:
    """Put the grid's measures where highdicom looks for them, with the step that was measured.

    The header's own step may be missing, negative or wrong, and viewers size a SEG's grid by it.
    """
    from pydicom import Dataset
    from pydicom.valuerep import format_number_as_ds

    header = first.header
    measures = Dataset()
    shared = Dataset()
    if first.pixel_spacing:
        measures.PixelSpacing = first.get("PixelMeasuresSequence", "PixelSpacing")
    if first.is_placed:
        measures.SpacingBetweenSlices = format_number_as_ds(float(step))
        thickness = first.get("PixelMeasuresSequence", "SliceThickness")
        measures.SliceThickness = thickness or measures.SpacingBetweenSlices
        shared.PlaneOrientationSequence = [Dataset()]
        shared.PlaneOrientationSequence[0].ImageOrientationPatient = first.get(
            "PlaneOrientationSequence", "ImageOrientationPatient"
        )
    shared.PixelMeasuresSequence = [measures]
    header.update(measures)
    # An angiogram counts as a multi-frame image, even if it has one frame.
    header.setdefault("NumberOfFrames", 1)
    header.setdefault("SharedFunctionalGroupsSequence", [Dataset()])
    header.SharedFunctionalGroupsSequence[0].update(shared)


def _description(number: int, segment: Segment) -> "SegmentDescription":
    import highdicom
    from highdicom.sr import CodedConcept

    # A class's name does not tell its anatomical code, so this is 3D Slicer's general one.
    tissue = CodedConcept("85756007", "SCT", "Tissue")
    label = segment.name.replace("\\", "/").encode()[:LONGEST_LABEL_BYTES].decode(errors="ignore")
    return highdicom.seg.SegmentDescription(
        number,
        label,
        tissue,
        tissue,
        "AUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(
            PRODUCT, CodedConcept("123110", "DCM", "Artificial Intelligence"), version(PRODUCT)
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(
            *(round(255 * share) for share in segment.colour)
        ),
    )
