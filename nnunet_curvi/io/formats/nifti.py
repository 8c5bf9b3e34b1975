"""NIfTI and Analyze: values and header through nibabel, and the geometry that ITK reads."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.formats.itk import affine_of, open_with_itk
from nnunet_curvi.io.formats.units import millimetres_per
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
    is_nifti = isinstance(file, nibabel.Nifti1Pair)
    scale = (is_nifti and millimetres_per(file.header.get_xyzt_units()[0])) or 1
    try:
        affine = affine_of(open_with_itk(path, "NiftiImageIO"))
    except RuntimeError:  # ITK opens no NIfTI-2, and no sheared sform without a qform
        affine = np.diag([scale, scale, scale, 1]) @ file.affine

    def encode(pixels: np.ndarray, to: Path) -> None:
        if not is_nifti:
            return write_nifti(pixels, to, affine)
        kind = nibabel.Nifti2Image if file.header["sizeof_hdr"] > 348 else nibabel.Nifti1Image
        kind(pixels.T.reshape(file.shape), None, file.header, dtype=pixels.dtype).to_filename(to)

    return Image(path, pixels.T, encode, affine=affine, nibabel_affine=file.affine)


def write_nifti(values: np.ndarray, path: Path, affine: np.ndarray | None = None) -> None:
    import nibabel

    values = values.astype(np.uint8) if values.dtype == bool else values
    affine = np.eye(4) if affine is None else affine
    file = nibabel.Nifti1Image(values.T, affine, dtype=values.dtype)
    # With this code ITK takes the sform, which is more exact than the qform's quaternion.
    file.set_sform(affine, "scanner")
    file.set_qform(affine, "scanner")
    file.header.set_xyzt_units("mm")
    with replacing(path) as draft:
        file.to_filename(draft)
