"""A module per file format. Each imports its library only when a file needs it."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.dicom_files import is_segmentation, read_header
from nnunet_curvi.io.discovery import NIFTI_SUFFIXES, TIFF_SUFFIXES, is_dicom_case, suffix_of
from nnunet_curvi.io.formats.bitmap import read_bitmap
from nnunet_curvi.io.formats.dicom.seg_reader import read_seg
from nnunet_curvi.io.formats.dicom.series import read_series
from nnunet_curvi.io.formats.itk import ITK_READERS
from nnunet_curvi.io.formats.nifti import read_nifti
from nnunet_curvi.io.formats.slicer import read_itk_or_slicer
from nnunet_curvi.io.formats.tiff import read_tiff
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.safely import reading
from pnp_postprocess.core.errors import InputError

READERS = {
    **dict.fromkeys((*NIFTI_SUFFIXES, ".hdr"), read_nifti),
    **dict.fromkeys(TIFF_SUFFIXES, read_tiff),
    **dict.fromkeys(ITK_READERS, read_itk_or_slicer),
}


def _read_dicom(path: Path) -> Image:
    is_seg = path.is_file() and is_segmentation(read_header(path))
    return read_seg(path) if is_seg else read_series(path)


def read_image(path: Path) -> Image:
    """Read a file, or a folder of DICOM files."""
    with reading(path, "an image"):
        read = _read_dicom if is_dicom_case(path) else READERS.get(suffix_of(path), read_bitmap)
        image = read(path)
    if len(image.shape) not in (2, 3):
        raise InputError(
            f"{path} has the shape {image.pixels.shape}. Save one 2D or 3D image per file."
        )
    if not (np.isfinite(image.spacing) & (image.spacing > 0)).all():
        raise InputError(
            f"{path} has the spacing {image.spacing[::-1]}. Give its header the true one."
        )
    return image
