"""Tell whether an image changed, where more files than one make it up."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from nnunet_curvi.io.dicom_files import files_within
from nnunet_curvi.io.discovery import TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.tiff import spacing_file

PIXEL_SUFFIXES = {".mhd": (".raw", ".zraw"), ".hdr": (".img",)}


def stamp_of(images: Iterable[Path | None]) -> str:
    """Changes with any file behind the images. A hash, as DICOM files may be named by patient."""
    files = [file for image in images if image for file in _files_behind(image) if file.exists()]
    states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(ascii(states).encode()).hexdigest()


def _files_behind(image: Path) -> list[Path]:
    suffix = suffix_of(image)
    if suffix in TIFF_SUFFIXES:
        return [image, spacing_file(image)]
    return [*files_within(image), *map(image.with_suffix, PIXEL_SUFFIXES.get(suffix, ()))]
