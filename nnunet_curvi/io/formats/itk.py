"""NRRD, MetaImage and GIPL, through SimpleITK."""

import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunet_curvi.io.discovery import suffix_of
from nnunet_curvi.io.geometry import LPS_TO_RAS
from nnunet_curvi.io.image import Image, require_size_within_limit

ITK_READERS = {
    **dict.fromkeys((".seg.nrrd", ".nrrd"), "NrrdImageIO"),
    **dict.fromkeys((".mha", ".mhd"), "MetaImageIO"),
    ".gipl": "GiplImageIO",
}
# ITK's own notes on a file, and DICOM attributes, which some converters copy into the header.
DROPPED_KEYS = re.compile(r"ITK_|NRRD_|DICOM|[0-9a-f]{4}\|[0-9a-f]{4}$", re.IGNORECASE)
GIPL_HEADER_BYTES = 256
END_OF_HEADER = {".nrrd": b"\n\n", ".mha": b"ElementDataFile = LOCAL\n"}
ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class _Place(NamedTuple):
    """An affine as ITK has it, which a round trip through a matrix would round."""

    origin: Sequence[float]
    spacing: Sequence[float]
    direction: Sequence[float]


def open_with_itk(path: Path, reader: str) -> Any:
    """A SimpleITK reader that has read the header."""
    import SimpleITK as sitk

    file = sitk.ImageFileReader()
    file.SetImageIO(reader)
    file.SetFileName(str(path))
    file.ReadImageInformation()
    return file


def affine_of(file: Any) -> np.ndarray:
    ndim = file.GetDimension()
    axes = np.reshape(file.GetDirection(), (ndim, ndim)) * file.GetSpacing()
    spatial = min(ndim, 3)
    affine = np.eye(4)
    affine[:spatial, :spatial] = axes[:spatial, :spatial]
    affine[:spatial, 3] = file.GetOrigin()[:spatial]
    return LPS_TO_RAS @ affine


def read_itk(path: Path) -> Image:
    import SimpleITK as sitk

    file = open_with_itk(path, ITK_READERS[suffix_of(path)])
    require_size_within_limit(path, file.GetSize())
    place = _Place(file.GetOrigin(), file.GetSpacing(), file.GetDirection())
    # SimpleITK cannot write back bytes that are no UTF-8.
    header = {
        key: file.GetMetaData(key).encode(errors="replace").decode()
        for key in file.GetMetaDataKeys()
        if not DROPPED_KEYS.match(key)
    }
    components = file.GetNumberOfComponents()
    return Image(
        path,
        sitk.GetArrayFromImage(file.Execute()),
        lambda pixels, to: _write(pixels, place, header, to),
        coloured=components > 1,
        # Three components are taken for RGB, and four of a 2D image for RGBA.
        multichannel=components not in (1, 3) and (file.GetDimension(), components) != (2, 4),
        affine=affine_of(file),
        header=header,
    )


def write_itk(
    pixels: np.ndarray, ndim: int, affine: np.ndarray | None, header: Mapping[str, str], to: Path
) -> None:
    lps = np.eye(4) if affine is None else LPS_TO_RAS @ affine
    spacing = np.linalg.norm(lps[:ndim, :ndim], axis=0)
    direction = (lps[:ndim, :ndim] / spacing).ravel()
    _write(pixels, _Place(lps[:ndim, 3].tolist(), spacing.tolist(), direction.tolist()), header, to)


def _write(pixels: np.ndarray, place: _Place, header: Mapping[str, str], to: Path) -> None:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(pixels, isVector=pixels.ndim > len(place.spacing))
    image.SetOrigin(place.origin)
    image.SetSpacing(place.spacing)
    image.SetDirection(place.direction)
    for key, value in header.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, to, useCompression=True)
    except RuntimeError as error:
        raise OSError("the write failed") from error
    if not _is_complete(to, pixels.nbytes):
        raise OSError("the write was cut short")


def _is_complete(file: Path, pixel_bytes: int) -> bool:
    """ITK's writers do not notice a full disk."""
    if file.suffix == ".gipl":
        return file.stat().st_size >= GIPL_HEADER_BYTES + pixel_bytes
    compressed = file.read_bytes().partition(END_OF_HEADER[file.suffix])[2]
    try:
        return len(zlib.decompress(compressed, ZLIB_OR_GZIP)) == pixel_bytes
    except zlib.error:
        return False
