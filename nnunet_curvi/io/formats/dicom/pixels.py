"""The values of DICOM frames, as ITK gives them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.dicom_files import confidential, value_of
from nnunet_curvi.io.formats.dicom.planes import Frame
from pnp_postprocess.core.errors import InputError


def read_pixels(frames: Sequence[Frame]) -> np.ndarray:
    """In the modality's unit, such as Hounsfield's, and in a type that holds them exactly."""
    stored = np.empty(0)
    for index, frame in enumerate(frames):
        plane = _shown_values(frame)
        if index == 0:
            stored = np.empty((len(frames), *plane.shape), plane.dtype)
        stored = stored.astype(np.promote_types(stored.dtype, plane.dtype), copy=False)
        stored[index] = plane
    group = "PixelValueTransformationSequence"
    slopes = np.array([frame.get(group, "RescaleSlope") or 1 for frame in frames], float)
    intercepts = np.array([frame.get(group, "RescaleIntercept") or 0 for frame in frames], float)
    if (slopes == 1).all() and (intercepts == intercepts[0].round()).all():
        return _shifted(stored, int(intercepts[0]))
    scaled = np.empty(stored.shape, np.float32)
    for index, (slope, intercept) in enumerate(zip(slopes, intercepts, strict=True)):
        scaled[index] = stored[index] * slope + intercept
    return scaled


def _shifted(stored: np.ndarray, shift: int) -> np.ndarray:
    if shift == 0:
        return stored
    limits = np.iinfo(np.int16)
    ends = (shift, int(stored.min()) + shift, int(stored.max()) + shift)
    if stored.itemsize == 2 and limits.min <= min(ends) and max(ends) <= limits.max:
        signed = stored.view(np.int16)
        signed += shift
        return signed
    return np.add(stored, shift, dtype=np.promote_types(stored.dtype, np.int32))


def _shown_values(frame: Frame) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    header = frame.header
    syntax = value_of(header.file_meta, "TransferSyntaxUID")
    with confidential(Path(header.filename), f"has pixels that cannot be read as {syntax.name}"):
        values = _stored_values(frame, syntax)
    photometric = value_of(header, "PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        return apply_color_lut(values, header)
    if photometric == "MONOCHROME1":  # the lowest value is white
        return ~values if values.dtype.kind == "i" else 2**header.BitsStored - 1 - values
    return values


def _stored_values(frame: Frame, syntax: str) -> np.ndarray:
    """pydicom decodes all but grey frames of two kinds.

    Plain ones would take it longer than the whole series may, and its decoder for lossless JPEG
    is under the GPL.
    """
    from pydicom import encaps, pixels, uid

    header = frame.header
    keywords = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation")
    rows, columns, bits, used_bits, signed = (value_of(header, keyword) for keyword in keywords)
    plain = syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    jpeg = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
    if not (plain or jpeg) or value_of(header, "SamplesPerPixel") != 1 or bits not in (8, 16):
        return pixels.pixel_array(header, index=frame.index)
    dtype = np.dtype(f"<{'i' if signed else 'u'}{bits // 8}")
    if plain:
        element: Any = header.get_item("PixelData", keep_deferred=True)
        offset = element.value_tell + frame.index * rows * columns * dtype.itemsize
        values = np.fromfile(header.filename, dtype, rows * columns, offset=offset)
        if values.size < rows * columns:
            raise InputError(f"{header.filename} is cut short. Export it again.")
    else:
        import imagecodecs

        count = int(value_of(header, "NumberOfFrames") or 1)
        encoded = encaps.get_frame(header.PixelData, frame.index, number_of_frames=count)
        values = imagecodecs.jpeg_decode(encoded).astype(dtype)
    if spare_bits := bits - used_bits:  # they may hold an overlay, and hide the sign
        values <<= spare_bits
        values >>= spare_bits
    return values.reshape(rows, columns)
