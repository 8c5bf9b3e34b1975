"""NIfTI, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.formats.units import MILLIMETRES_PER_UNIT
from nnunet_curvi.io.image import Image, require_size_within_limit
from nnunet_curvi.io.safely import replacing


def read_nifti(path: Path) -> Image:
    import nibabel

    file: Any = nibabel.load(path, mmap=False)
    require_size_within_limit(path, file.shape)
    pixels = np.asanyarray(file.dataobj)
    pixels = pixels.squeeze(
        tuple(axis for axis in range(3, pixels.ndim) if pixels.shape[axis] == 1)
    )
    scale = MILLIMETRES_PER_UNIT.get(file.header.get_xyzt_units()[0], 1)

    def encode(pixels: np.ndarray, to: Path) -> None:
        new = type(file)(pixels.T.reshape(file.shape), None, file.header, dtype=pixels.dtype)
        new.to_filename(to)

    return Image(path, pixels.T, encode, affine=np.diag([scale, scale, scale, 1]) @ file.affine)


def write_nifti(values: np.ndarray, path: Path, affine: np.ndarray | None = None) -> None:
    import nibabel

    values = values.astype(np.uint8) if values.dtype == bool else values
    affine = np.eye(4) if affine is None else affine
    file = nibabel.Nifti1Image(values.T, affine, dtype=values.dtype)
    file.set_qform(affine)
    file.header.set_xyzt_units("mm")
    with replacing(path) as draft:
        file.to_filename(draft)
