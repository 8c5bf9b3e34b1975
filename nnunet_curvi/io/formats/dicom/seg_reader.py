"""A DICOM SEG as layers of segments, on the smallest grid that holds its frames."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.dicom_files import confidential, read_header
from nnunet_curvi.io.formats.dicom.planes import (
    ROUNDING_VOXELS,
    SAME_POSITION_MM,
    Frame,
    Stack,
    frames_of,
    planar_affine,
)
from nnunet_curvi.io.formats.slicer import segmentation_image
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.image import DicomSource, Image, require_size_within_limit
from nnunet_curvi.io.segments import Colour, Drawing, layered
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset


def read_seg(path: Path) -> Image:
    header = read_header(path)
    with confidential(path, "cannot be read as a DICOM SEG"):
        frames = frames_of(header)
        if frames[0].is_placed:
            stack = Stack(frames, path)
            step = _step(stack, frames[0].declared_step, path)
            slices = np.rint(stack.heights / step).astype(int)
            geometry = Geometry((slices.max() + 1, header.Rows, header.Columns), stack.affine(step))
        else:
            slices = np.zeros(len(frames), int)
            geometry = Geometry((header.Rows, header.Columns), planar_affine(frames[0]))
        require_size_within_limit(path, geometry.shape)
        layers, segments = layered(_drawings(frames, slices, geometry.shape))
    return segmentation_image(
        path, layers, geometry.affine, segments, DicomSource(frames, geometry)
    )


def _step(stack: Stack, declared: float | None, path: Path) -> float:
    """Empty frames are omitted, so the gaps between the others are multiples of the step."""
    gaps = stack.gaps[stack.gaps > SAME_POSITION_MM]
    if not len(gaps):
        return declared or 1
    for guess in filter(None, (declared, gaps.min())):
        counts = np.rint(gaps / guess)
        if counts.all() and np.abs(gaps / guess - counts).max() < ROUNDING_VOXELS:
            step = gaps.sum() / counts.sum()  # more exact than the rounded guess
            if stack.fits(step):
                return step
    raise InputError(
        f"{path} has uneven steps between its frames. Segment an evenly spaced series instead."
    )


def _drawings(frames: list[Frame], slices: np.ndarray, shape: tuple[int, ...]) -> Iterator[Drawing]:
    header = frames[0].header
    planes = header.pixel_array.reshape(len(frames), header.Rows, header.Columns)
    owners = [f.get("SegmentIdentificationSequence", "ReferencedSegmentNumber") for f in frames]
    half = header.get("MaximumFractionalValue", 1) / 2
    descriptions = [d for d in header.SegmentSequence if d.SegmentNumber]  # 0 is background
    names = [str(d.get("SegmentLabel") or d.SegmentNumber) for d in descriptions]
    # Segments must count from 1, so classes without a name are written with their label as one.
    named_by_label = all(re.fullmatch(r"[1-9]\d{0,3}", name) for name in names)
    for description, name in zip(descriptions, names, strict=True):
        number = description.SegmentNumber
        mask = np.zeros((slices.max() + 1, *planes.shape[1:]), bool)
        for plane, z, owner in zip(planes, slices, owners, strict=True):
            if header.SegmentationType == "LABELMAP":
                mask[z] |= plane == number
            elif owner == number:
                mask[z] |= plane >= half
        value = int(name if named_by_label else number)
        yield Drawing(name, value, mask.reshape(shape), _colour(description))


def _colour(description: "Dataset") -> Colour | None:
    from highdicom.color import CIELabColor

    if not (lab := description.get("RecommendedDisplayCIELabValue")):
        return None
    red, green, blue = CIELabColor.from_dicom_value(lab).to_rgb(clip=True)
    return red / 255, green / 255, blue / 255
