"""Write new values on an image's grid, in a format that need not be the image's own."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import BITMAP_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.image import Image
from pnp_postprocess.core.errors import InputError


def lossless_suffix(image: Image) -> str:
    """PNG for a 2D bitmap, which may be a JPEG or have a palette; else the image's own suffix."""
    suffix = suffix_of(image.path)
    return ".png" if len(image.shape) == 2 and suffix in BITMAP_SUFFIXES else suffix


def write_lossless(values: np.ndarray, grid: Image, path: Path) -> None:
    """Write one value per voxel, in the format of `lossless_suffix`."""
    if lossless_suffix(grid) == ".png":
        write_png(values, path)
    else:
        grid.write(values, path)


def nnunet_suffix(image: Image) -> str:
    """PNG for an ordinary 2D image; NIfTI for a volume, a spacing, or values beyond PNG."""
    values = image.intensities()
    fits = values.dtype in (bool, np.uint8) or (values.dtype == np.uint16 and values.ndim == 2)
    return ".png" if len(image.shape) == 2 and image.affine is None and fits else ".nii.gz"


def write_for_nnunet(values: np.ndarray, grid: Image, path: Path) -> None:
    """Write a PNG or a NIfTI file, as the path says."""
    if path.suffix == ".png":
        write_png(values.astype(np.uint8) if values.dtype == bool else values, path)
    else:
        write_nifti(values, path, grid.affine)


def write_channels(
    image: Image, channels: int, stem: Path, suffix: str, first: int = 0
) -> list[Path]:
    """Write `stem_0000` and so on. Where three channels are wanted, grey is repeated in each."""
    values = image.intensities()
    if values.shape != image.shape and channels != 3:
        raise InputError(
            f"{image.path} is in colour, but one grey channel is expected. Save it as grey."
        )
    if channels == 3 and values.shape == image.shape:
        values = np.stack([values] * 3, axis=-1)
    planes = [values] if channels == 1 or suffix == ".png" else list(np.moveaxis(values, -1, 0))
    paths = [
        stem.with_name(f"{stem.name}_{first + channel:04}{suffix}")
        for channel in range(len(planes))
    ]
    for plane, path in zip(planes, paths, strict=True):
        write_for_nnunet(plane, image, path)
    return paths
