"""Write an image of any format as nnU-Net's readers want it."""

from pathlib import Path

import nibabel
import numpy as np

from nnunet_curvi.io.formats import Image, write_picture
from nnunet_curvi.io.safely import replacing
from pnp_postprocess.core.errors import InputError


def fitting_ending(image: Image) -> str:
    """PNG for an ordinary picture; NIfTI for a volume, a spacing, or values beyond PNG."""
    values = image.intensities()
    fits = values.dtype in (bool, np.uint8) or (values.dtype == np.uint16 and values.ndim == 2)
    return ".png" if len(image.shape) == 2 and image.affine is None and fits else ".nii.gz"


def write_on_grid(values: np.ndarray, grid: Image, path: Path) -> None:
    if path.suffix == ".png":
        write_picture(values.astype(np.uint8) if values.dtype == bool else values, path)
    else:
        write_nifti(values, path, grid.affine)


def write_nifti(values: np.ndarray, path: Path, affine: np.ndarray | None = None) -> None:
    values = values.astype(np.uint8) if values.dtype == bool else values
    affine = np.eye(4) if affine is None else affine
    file = nibabel.Nifti1Image(values.T, affine, dtype=values.dtype)
    file.set_qform(affine)
    file.header.set_xyzt_units("mm")
    with replacing(path) as draft:
        file.to_filename(draft)


def write_channels(
    image: Image, channels: int, stem: Path, ending: str, first: int = 0
) -> list[Path]:
    """Write `stem_0000` and so on. Grey goes into all of three channels."""
    values = image.intensities()
    if values.shape != image.shape and channels != 3:
        raise InputError(
            f"{image.path} is in colour, but one grey channel is expected. Save it as grey."
        )
    if channels == 3 and values.shape == image.shape:
        values = np.stack([values] * 3, axis=-1)
    planes = [values] if channels == 1 or ending == ".png" else list(np.moveaxis(values, -1, 0))
    paths = [
        stem.with_name(f"{stem.name}_{first + channel:04}{ending}")
        for channel in range(len(planes))
    ]
    for plane, path in zip(planes, paths, strict=True):
        write_on_grid(plane, image, path)
    return paths
