"""A module per file format. Each imports its library only when a file needs it."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import NIFTI_SUFFIXES, TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.bitmap import read_bitmap
from nnunet_curvi.io.formats.itk import ITK_READERS, read_itk
from nnunet_curvi.io.formats.nifti import read_nifti
from nnunet_curvi.io.formats.tiff import read_tiff
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.safely import reading
from pnp_postprocess.core.errors import InputError

READERS = {
    **dict.fromkeys(NIFTI_SUFFIXES, read_nifti),
    **dict.fromkeys(TIFF_SUFFIXES, read_tiff),
    **dict.fromkeys(ITK_READERS, read_itk),
}


def read_image(path: Path) -> Image:
    with reading(path, "an image"):
        image = READERS.get(suffix_of(path), read_bitmap)(path)
    if len(image.shape) not in (2, 3):
        raise InputError(
            f"{path} has the shape {image.pixels.shape}. Save one 2D or 3D image per file."
        )
    if not (np.isfinite(image.spacing) & (image.spacing > 0)).all():
        raise InputError(
            f"{path} has the spacing {image.spacing[::-1]}. Give its header the true one."
        )
    return image
