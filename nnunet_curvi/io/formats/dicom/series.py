"""A DICOM series or file as one image. What is not exactly one regular volume is refused."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.dicom_files import (
    confidential,
    files_within,
    is_dicom,
    is_segmentation,
    read_header,
    value_of,
)
from nnunet_curvi.io.formats.dicom.pixels import read_pixels
from nnunet_curvi.io.formats.dicom.planes import (
    SAME_POSITION_MM,
    Frame,
    Stack,
    frames_of,
    planar_affine,
)
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.image import DicomSource, Image, require_size_within_limit
from nnunet_curvi.io.log import log
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset


def read_series(path: Path) -> Image:
    """Read a file, or all files below a folder, with the values and the geometry that ITK gives."""
    with confidential(path, "cannot be read as DICOM"):
        frames, affine = _arranged(_only_series(_image_frames(path), path), path)
        first = frames[0].header
        require_size_within_limit(path, (first.Columns, first.Rows, len(frames)))
        pixels = read_pixels(frames)
        for frame in frames:
            frame.header.pop("PixelData", None)  # the headers are kept for a SEG
        if not frames[0].is_placed:
            pixels = pixels[0]
        coloured = pixels.ndim > 2 + frames[0].is_placed
    geometry = Geometry(pixels.shape[: pixels.ndim - coloured], affine)
    return Image(
        path,
        pixels,
        lambda values, to: write_nifti(values, to, affine),
        coloured=coloured,
        affine=affine,
        dicom=DicomSource(frames, geometry),
    )


def _image_frames(path: Path) -> list[Frame]:
    """The frames that can belong to a scan: no localizer, report, screenshot or second copy."""
    from pydicom.uid import UID

    files = list(files_within(path))
    frames = {}
    for file in filter(is_dicom, files):
        header = read_header(file)
        if "PixelData" not in header:
            kind = UID(header.file_meta.get("MediaStorageSOPClassUID") or "").name
            if not kind or "Image Storage" in kind:
                raise InputError(f"{file} is cut short: it has no pixels. Export it again.")
        elif not is_segmentation(header) and (file == path or not _is_accessory(header)):
            for frame in frames_of(header):
                identity = value_of(header, "SOPInstanceUID") or file
                frames[identity, frame.index, frame.position] = frame
    kept = [frame for frame in frames.values() if frame.is_placed] or list(frames.values())
    if not kept:
        raise InputError(f"{path} holds no DICOM image besides localizers. Check the path.")
    if left_out := len(files) - len({frame.header.filename for frame in kept}):
        log.info(f"{path}: {left_out} of {len(files)} files are no part of the scan, and left out.")
    return kept


def _is_accessory(header: "Dataset") -> bool:
    return (
        "LOCALIZER" in (value_of(header, "ImageType") or ())
        or value_of(header, "Modality") == "RTDOSE"
    )


def _only_series(frames: list[Frame], path: Path) -> list[Frame]:
    series = defaultdict(list)
    for frame in frames:
        series[value_of(frame.header, "SeriesInstanceUID")].append(frame)
    if len(series) > 1:
        # A series' description is free text, which may name the patient.
        listed = "; ".join(
            f"number {own[0].header.get('SeriesNumber') or '?'} with {len(own)} images"
            for own in series.values()
        )
        raise InputError(
            f"{path} holds {len(series)} series ({listed}). Give each series a folder of its own."
        )
    return frames


def _arranged(frames: list[Frame], path: Path) -> tuple[list[Frame], np.ndarray | None]:
    """The frames from the lowest up, and their affine."""
    if not frames[0].is_placed:
        if len(frames) > 1:
            raise InputError(
                f"{path} holds {len(frames)} frames without a position in the patient, as a cine "
                "run does. Export the frame to be segmented, as a file of its own."
            )
        return frames, planar_affine(frames[0])
    stack = Stack(frames, path)
    if len(frames) == 1:
        return frames, stack.affine(frames[0].declared_step or 1)
    gaps = stack.gaps
    if gaps.min() < SAME_POSITION_MM:
        raise InputError(
            f"{path} holds several images at one position, as of phases, echoes or time points. "
            "Give each volume a folder of its own."
        )
    step = gaps.mean()
    if np.ptp(gaps) > step / 2 or not stack.fits(step):
        raise InputError(f"{path} {_irregularity(stack)}")
    return [frames[index] for index in stack.heights.argsort()], stack.affine(step)


def _irregularity(stack: Stack) -> str:
    gaps = stack.gaps
    steps = np.rint(gaps / gaps.min())
    missing = int(steps.sum()) - len(gaps)
    if 0 < missing < len(gaps) and stack.fits(gaps.sum() / steps.sum()):
        return (
            f"lacks {missing} of its slices: steps of {gaps.min():.3g} mm have a gap of "
            f"{gaps.max():.3g} mm. Export the whole series again."
        )
    return (
        f"has uneven steps between its slices, from {gaps.min():.3g} to {gaps.max():.3g} mm. "
        "Export one evenly spaced reconstruction, or resample it, as dcm2niix does."
    )
