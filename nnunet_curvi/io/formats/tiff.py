"""TIFF images and stacks, through tifffile."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.discovery import TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.units import MILLIMETRES_PER_UNIT
from nnunet_curvi.io.image import Image, require_size_within_limit
from nnunet_curvi.io.safely import copy_file, read_json


def spacing_file(path: Path) -> Path:
    """Where nnU-Net keeps the spacing of a TIFF stack."""
    return path.with_name(path.stem.removesuffix("_0000") + ".json")


def copy_spacing_file(source: Path, target: Path) -> None:
    """If `source` is a TIFF with a spacing file, give the TIFF `target` the same."""
    are_tiffs = all(suffix_of(file) in TIFF_SUFFIXES for file in (source, target))
    if are_tiffs and spacing_file(source).exists():
        copy_file(spacing_file(source), spacing_file(target))


def read_tiff(path: Path) -> Image:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        require_size_within_limit(path, series.shape)
        # A stack that was saved page by page is one series per slice.
        pixels = series.asarray() if len(file.series) == 1 else file.asarray(key=slice(None))
        imagej = file.imagej_metadata or {}
        colormap = file.pages.first.colormap
        resolution = file.pages.first.resolution
    coloured = series.axes.endswith("S")
    ndim = pixels.ndim - coloured

    affine = None
    if ndim == 3 and spacing_file(path).exists():
        affine = np.diag([*read_json(spacing_file(path))["spacing"][::-1], 1.0])
    elif imagej.get("unit") in MILLIMETRES_PER_UNIT:
        spacing = np.array([1 / resolution[0], 1 / resolution[1], imagej.get("spacing", 1)])
        affine = np.diag([*spacing * MILLIMETRES_PER_UNIT[imagej["unit"]], 1.0])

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

    palette = None if colormap is None else (colormap.T >> 8).astype(np.uint8)  # from 16 bits
    return Image(path, pixels, encode, coloured, palette, affine)
