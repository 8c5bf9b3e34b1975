"""Write new values on an image's grid, in a format that need not be the image's own."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import NIFTI_SUFFIXES, ONE_FILE_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.itk import write_itk
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.safely import replacing
from pnp_postprocess.core.errors import InputError

WRITABLE_SUFFIXES = (".png", *NIFTI_SUFFIXES, ".nrrd", ".mha")


def lossless_suffix(image: Image) -> str:
    """The image's own suffix, if that format holds any label map in one file, or a similar one."""
    suffix = suffix_of(image.path)
    if len(image.shape) == 2 and image.affine is None:
        return ".png"
    if image.dicom or image.path.is_dir():
        return ".nii.gz"
    return ".nrrd" if image.segments else ONE_FILE_SUFFIXES.get(suffix, suffix)


def write_lossless(values: np.ndarray, grid: Image, path: Path) -> None:
    """Write one value per voxel, in the format of `lossless_suffix`."""
    if lossless_suffix(grid) == ".png":
        write_png(values, path)
    elif grid.dicom or grid.path.is_dir():
        write_nifti(values, path, grid.affine)
    elif grid.segments:  # its header describes other values
        with replacing(path, "draft.nrrd") as draft:
            write_itk(values, values.ndim, grid.affine, {}, draft)
    else:
        grid.write(values, path)


def nnunet_suffix(image: Image) -> str:
    """PNG for an ordinary 2D image; NIfTI for a volume, a spacing, or values beyond PNG."""
    is_ordinary = len(image.shape) == 2 and image.affine is None and not image.multichannel
    return ".png" if is_ordinary and _fits_png(image.intensities()) else ".nii.gz"


def _fits_png(values: np.ndarray) -> bool:
    return values.dtype in (bool, np.uint8) or (values.dtype == np.uint16 and values.ndim == 2)


def write_for_nnunet(values: np.ndarray, grid: Image, path: Path) -> None:
    """Write in the format that the path says, with the grid's geometry and none of its header."""
    values = values.astype(np.uint8) if values.dtype == bool else values
    if path.suffix == ".png":
        write_png(values, path)
    elif suffix_of(path) in NIFTI_SUFFIXES:
        write_nifti(values, path, grid.affine)
    else:
        with replacing(path) as draft:
            write_itk(values, values.ndim, grid.affine, {}, draft)


def channel_count(image: Image) -> int:
    values = image.intensities()
    return 1 if values.shape == image.shape else values.shape[-1]


def write_channels(
    image: Image, channels: int, stem: Path, suffix: str, first: int = 0
) -> list[Path]:
    """Write `stem_0000` and so on. Where three channels are wanted, grey is repeated in each."""
    values = image.intensities()
    if values.shape == image.shape and channels > 1:
        if channels != 3:
            raise InputError(
                f"{image.path} has one channel, but {channels} are expected. Name them CASE_0000, "
                "CASE_0001 and so on."
            )
        values = np.stack([values] * channels, axis=-1)
    elif values.shape != image.shape and values.shape[-1] != channels:
        wanted = "one grey channel is" if channels == 1 else f"{channels} are"
        raise InputError(
            f"{image.path} has {values.shape[-1]} colours or channels, but {wanted} expected. Save "
            "it as the training images were."
        )
    if suffix == ".png" and (len(image.shape) > 2 or not _fits_png(values)):
        raise InputError(
            f"The model was trained on 2D images in PNG, and {image.path} is a volume or has other "
            "values than PNG holds. Convert it as the training images were."
        )
    is_one_file = channels == 1 or (suffix == ".png" and channels == 3)
    planes = [values] if is_one_file else list(np.moveaxis(values, -1, 0))
    paths = [
        stem.with_name(f"{stem.name}_{first + channel:04}{suffix}")
        for channel in range(len(planes))
    ]
    for plane, path in zip(planes, paths, strict=True):
        write_for_nnunet(plane, image, path)
    return paths
