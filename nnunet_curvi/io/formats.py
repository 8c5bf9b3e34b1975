"""Image files of each format, read into one form and written back as they came."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.cases import PICTURES, ending_of
from nnunet_curvi.io.safely import read_json, reading, replacing
from pnp_postprocess.core.errors import InputError

MAX_VOXELS = 2**32
MILLIMETRES = {
    "meter": 1e3,
    "cm": 10.0,
    "micron": 1e-3,
    "um": 1e-3,
    "µm": 1e-3,
    "\\u00B5m": 1e-3,
    "nm": 1e-6,
}
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class Image:
    """A picture `(y, x)` or a volume `(z, y, x)`, with a last axis of channels if `coloured`."""

    path: Path
    pixels: np.ndarray
    encode: Callable[[np.ndarray, Path], object]
    coloured: bool = False
    palette: np.ndarray | None = None  # (entries, 3), if the pixels are indices into it
    affine: np.ndarray | None = None  # from an index (x, y, z, 1) to RAS millimetres, if known

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[: self.pixels.ndim - self.coloured]

    @property
    def spacing(self) -> np.ndarray:
        """In the order of the array's axes: millimetres, or 1 where the file has none."""
        if self.affine is None:
            return np.ones(len(self.shape))
        return np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0)[::-1]

    @property
    def unit(self) -> str:
        return "px" if self.affine is None else "mm"

    def intensities(self) -> np.ndarray:
        """Grey values, or a last axis of red, green and blue where those differ."""
        if self.palette is None and not self.coloured:
            return self.pixels
        colours = self.pixels if self.palette is None else self.palette[self.pixels]
        colours = colours[..., : 3 if colours.shape[-1] > 2 else 1]
        return colours[..., 0] if (colours == colours[..., :1]).all() else colours

    def write(self, pixels: np.ndarray, path: Path) -> None:
        """Write other pixels in this file's format, with its geometry."""
        with replacing(path, "draft" + ending_of(self.path)) as draft:
            self.encode(pixels, draft)

    @property
    def plain_ending(self) -> str:
        """A lossless format that holds this image's grid."""
        ending = ending_of(self.path)
        return ".png" if len(self.shape) == 2 and ending in PICTURES else ending

    def write_plain(self, values: np.ndarray, path: Path) -> None:
        """Write one value per voxel on this image's grid, in the format of `plain_ending`."""
        if self.plain_ending == ".png":
            write_picture(values, path)
        else:
            self.write(values, path)


def write_picture(pixels: np.ndarray, path: Path) -> None:
    import PIL.Image

    with replacing(path, "draft.png") as draft:
        PIL.Image.fromarray(pixels).save(draft)


def read_image(path: Path) -> Image:
    reader = {".nii": _nifti, ".nii.gz": _nifti, ".tif": _tiff, ".tiff": _tiff}.get(ending_of(path))
    with reading(path, "an image"):
        image = (reader or (_itk if ending_of(path) in ITK_READERS else _picture))(path)
    if len(image.shape) not in (2, 3):
        raise InputError(
            f"{path} has the shape {image.pixels.shape}. Save one 2D or 3D image per file."
        )
    if not (np.isfinite(image.spacing) & (image.spacing > 0)).all():
        raise InputError(
            f"{path} has the spacing {image.spacing[::-1]}. Give its header the true one."
        )
    return image


def _refuse_giant(path: Path, shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape))}, over the limit of {MAX_VOXELS:,} voxels. "
            "Crop or split it."
        )


def _picture(path: Path) -> Image:
    import PIL.Image
    import PIL.ImageOps

    PIL.Image.MAX_IMAGE_PIXELS = None  # our own limit applies
    with PIL.Image.open(path) as opened:
        _refuse_giant(path, opened.size)
        if opened.format != "MPO" and getattr(opened, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animation. Save a stack as TIFF or NIfTI.")
        picture = PIL.ImageOps.exif_transpose(
            opened.convert("RGB") if opened.mode == "CMYK" else opened
        )
    palette = picture.getpalette() if picture.mode == "P" else None
    kept: dict[str, Any] = {
        key: picture.info[key] for key in ("dpi", "transparency") if key in picture.info
    }

    def encode(pixels: np.ndarray, to: Path) -> None:
        new = PIL.Image.fromarray(pixels)
        if palette:
            new.putpalette(palette)
        new.save(to, optimize=False, **kept)

    pixels = np.array(picture)
    if picture.mode == "1":
        pixels = pixels.view(np.uint8) != 0  # Pillow's booleans are bytes of 255
    return Image(
        path,
        pixels,
        encode,
        pixels.ndim == 3,
        np.array(palette, np.uint8).reshape(-1, 3) if palette else None,
    )


def spacing_file(path: Path) -> Path:
    """Where nnU-Net keeps the spacing of a TIFF stack."""
    return path.with_name(path.stem.removesuffix("_0000") + ".json")


def _tiff(path: Path) -> Image:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page, imagej = file.series[0], file.pages.first, file.imagej_metadata or {}
        _refuse_giant(path, series.shape)
        # A stack that was saved page by page is one series per slice.
        pixels = series.asarray() if len(file.series) == 1 else file.asarray(key=slice(None))
        colormap, resolution = page.colormap, page.resolution
    coloured, spacing = series.axes.endswith("S"), None
    if pixels.ndim - coloured == 3 and spacing_file(path).exists():
        spacing = read_json(spacing_file(path))["spacing"][::-1]
    elif imagej.get("unit") in (*MILLIMETRES, "mm"):
        edges = np.array([1 / resolution[0], 1 / resolution[1], imagej.get("spacing", 1)])
        spacing = edges * MILLIMETRES.get(imagej["unit"], 1)

    ndim = pixels.ndim - coloured

    def encode(pixels: np.ndarray, to: Path) -> None:
        rgb = pixels.ndim > ndim
        calibration: dict[str, Any] = {
            key: imagej[key] for key in ("unit", "spacing") if key in imagej
        }
        tifffile.imwrite(
            to,
            pixels,
            imagej=bool(imagej),
            photometric="rgb" if rgb else "minisblack" if colormap is None else "palette",
            colormap=colormap,
            resolution=resolution,
            compression="zlib",
            metadata={"axes": "ZYX"[-ndim:] + "S" * rgb, **calibration},
        )

    palette = None if colormap is None else (colormap.T >> 8).astype(np.uint8)
    return Image(
        path,
        pixels,
        encode,
        coloured,
        palette,
        None if spacing is None else np.diag([*spacing, 1.0]),
    )


def _nifti(path: Path) -> Image:
    import nibabel

    file: Any = nibabel.load(path, mmap=False)
    _refuse_giant(path, file.shape)
    pixels = np.asanyarray(file.dataobj)
    pixels = pixels.squeeze(
        tuple(axis for axis in range(3, pixels.ndim) if pixels.shape[axis] == 1)
    )
    scale = MILLIMETRES.get(file.header.get_xyzt_units()[0], 1)

    def encode(pixels: np.ndarray, to: Path) -> None:
        type(file)(pixels.T.reshape(file.shape), None, file.header, dtype=pixels.dtype).to_filename(
            to
        )

    return Image(path, pixels.T, encode, affine=np.diag([scale, scale, scale, 1]) @ file.affine)


ITK_READERS = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO", ".gipl": "GiplImageIO"}


def _itk(path: Path) -> Image:
    import SimpleITK as sitk

    file = sitk.ImageFileReader()
    file.SetImageIO(ITK_READERS[ending_of(path)])
    file.SetFileName(str(path))
    file.ReadImageInformation()
    _refuse_giant(path, file.GetSize())
    ndim, coloured = file.GetDimension(), file.GetNumberOfComponents() > 1
    affine = np.eye(max(ndim, 3) + 1)
    affine[:ndim, :ndim] = np.reshape(file.GetDirection(), (ndim, ndim)) * file.GetSpacing()
    affine[:ndim, -1] = file.GetOrigin()

    def encode(pixels: np.ndarray, to: Path) -> None:
        new = sitk.GetImageFromArray(pixels, isVector=pixels.ndim > ndim)
        new.SetOrigin(file.GetOrigin())
        new.SetSpacing(file.GetSpacing())
        new.SetDirection(file.GetDirection())
        for key in file.GetMetaDataKeys():
            if key.startswith("Segment"):  # 3D Slicer's names and colours
                new.SetMetaData(key, file.GetMetaData(key))
        try:
            sitk.WriteImage(new, to, useCompression=True)
        except RuntimeError as error:
            raise OSError("the write failed") from error

    return Image(
        path,
        sitk.GetArrayFromImage(file.Execute()),
        encode,
        coloured,
        affine=LPS_TO_RAS @ affine[:4, :4],
    )


def require_same_grid(one: Image, other: Image) -> None:
    """Refuse two files whose voxels do not lie at the same places."""
    mend = "Resample one onto the grid of the other."
    if [n for n in one.shape if n > 1] != [n for n in other.shape if n > 1]:
        raise InputError(
            f"{one.path} has the shape {one.shape[::-1]}, but {other.path} has "
            f"{other.shape[::-1]}. {mend}"
        )
    if any(
        image.affine is None or ending_of(image.path).startswith(".tif") for image in (one, other)
    ):
        return
    corners = np.vstack([np.diag([*one.shape[::-1], 0][:3]), np.zeros(3)])
    apart = np.c_[corners, np.ones(4)] @ (one.affine - other.affine).T  # type: ignore[operator]
    if np.abs(apart).max() > 0.25 * one.spacing.min():
        raise InputError(
            f"{one.path} and {other.path} differ in origin, spacing or direction. {mend}"
        )
