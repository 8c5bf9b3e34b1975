"""Recognize DICOM files, whatever they are called, and open them without exposing the patient."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

PREAMBLE_BYTES = 128
DEFERRED_BYTES = 4096  # longer values, such as the pixels, stay on disk until they are used


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() == ".dcm":
        return True
    with path.open("rb") as file:
        return file.read(PREAMBLE_BYTES + 4)[PREAMBLE_BYTES:] == b"DICM"


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def files_within(path: Path) -> Iterator[Path]:
    """The file itself, or a folder's files at any depth, but for hidden ones."""
    if not path.is_dir():
        yield path
        return
    for entry in visible_entries(path):
        yield from files_within(entry)


def holds_dicom(path: Path) -> bool:
    """Whether a DICOM file is found there. What may not be opened, as `lost+found`, has none."""
    try:
        return any(map(is_dicom, files_within(path)))
    except PermissionError:
        return False


@contextmanager
def confidential(path: Path, failure: str) -> Iterator[None]:
    """Hold back the warnings, logs and errors of pydicom and highdicom, which quote headers."""
    loggers = [logging.getLogger(name) for name in ("pydicom", "highdicom")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"{path} {failure} ({cause}). Export it again.") from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def read_header(path: Path) -> "Dataset":
    import pydicom

    with confidential(path, "cannot be read as DICOM"):
        return pydicom.dcmread(path, defer_size=DEFERRED_BYTES)


def value_of(header: "Dataset", keyword: str) -> Any:
    """As `header.get`, for numbers, codes and UIDs, and several times as fast over a series."""
    element: Any = header.get_item(_tag(keyword), keep_deferred=True)
    if element is None:
        return None
    if not element.is_raw or element.value is None:
        return header[element.tag].value
    return _parsed(element._replace(value_tell=0))


@cache
def _tag(keyword: str) -> Any:
    from pydicom.tag import Tag

    return Tag(keyword)


@lru_cache(maxsize=256)
def _parsed(raw: Any) -> Any:
    """The slices of a series repeat most of their values."""
    from pydicom.dataelem import convert_raw_data_element

    return convert_raw_data_element(raw).value


def is_segmentation(header: "Dataset") -> bool:
    return "SegmentSequence" in header


def kind_of(path: Path) -> Literal["slice", "segmentation", "other"]:
    """A slice is one plane of a volume, and so no case by itself."""
    try:
        header = read_header(path)
    except InputError:
        return "other"  # it is reported when its case is read
    if is_segmentation(header):
        return "segmentation"
    is_plane = "ImagePositionPatient" in header and "PerFrameFunctionalGroupsSequence" not in header
    return "slice" if is_plane else "other"
