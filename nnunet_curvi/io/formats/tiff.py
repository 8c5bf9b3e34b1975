"""TIFF images and stacks, through tifffile."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from nnunet_curvi.io.discovery import MOST_CHANNELS_OF_ONE_CASE, TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.formats.units import millimetres_per
from nnunet_curvi.io.image import Image, require_size_within_limit
from nnunet_curvi.io.log import log
from nnunet_curvi.io.safely import copy_file, read_json
from pnp_postprocess.core.errors import InputError

# A resolution under this many pixels per centimetre is a printer's or a screen's, and no spacing.
MICROSCOPE_RESOLUTION = 1000
# ImageJ's keys for the layout of the pixels, which tifffile writes anew, and for their display.
IMAGEJ_LAYOUT = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack", "mode", "loop")
IMAGEJ_DISPLAY = ("min", "max")
CUSTOM_TAGS = range(65000, 65536)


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
        page: Any = file.pages.first
        stored, axes = _stored_pixels(file, path)
        calibration = _ome_calibration(file) if file.is_ome else _imagej_keys(file)
        options = _kept_options(file)
        colormap = page.colormap
        # tifffile gives every array of booleans this tag, and shows True as white all the same.
        white_is_zero = page.photometric.name == "MINISWHITE" and not (
            stored.dtype == bool and page.software == "tifffile.py"
        )
        lossy = page.compression.name in ("JPEG", "OJPEG")
    channel_axis = max(axes.find("C"), axes.find("S"))
    coloured = channel_axis >= 0
    pixels = np.moveaxis(stored, channel_axis, -1) if coloured else stored
    multichannel = coloured and ("C" in axes or page.photometric.name.startswith("MINIS"))
    multichannel &= not any(page.extrasamples)  # 0 is a further channel, and the others are alpha
    ndim = pixels.ndim - coloured

    def encode(pixels: np.ndarray, to: Path) -> None:
        layout = "ZYX"[-ndim:]
        photometric = "minisblack" if colormap is None else "palette"
        extrasamples = None
        if pixels.ndim > ndim and multichannel:
            pixels = np.moveaxis(pixels, -1, -3)
            layout = layout.replace("YX", "CYX")
        elif pixels.ndim > ndim:
            layout += "S"
            photometric = "rgb" if pixels.shape[-1] > 2 else photometric
            extrasamples = page.extrasamples
        tifffile.imwrite(
            to,
            pixels,
            photometric=photometric,
            extrasamples=extrasamples,
            colormap=colormap,
            compression="zlib",
            metadata={**calibration, "axes": layout},
            **options,
        )

    spacing = _spacing(path, ndim, calibration, options)
    return Image(
        path,
        _inverted(pixels, page.bitspersample) if white_is_zero else pixels,
        encode,
        coloured,
        palette=None if colormap is None else (colormap.T >> 8).astype(np.uint8),  # from 16 bits
        affine=None if spacing is None else np.diag([*spacing, 1.0]),
        multichannel=multichannel,
        lossy=lossy,
    )


def _stored_pixels(file: Any, path: Path) -> tuple[np.ndarray, str]:
    """The array, and tifffile's letters for its axes: C and S are channels."""
    series = file.series[0]
    require_size_within_limit(path, series.shape)
    if len(file.series) > 1:
        if file.is_ome:
            raise InputError(f"{path} holds {len(file.series)} images. Save one per file.")
        # A stack that was saved page by page is one series per slice.
        return file.asarray(key=slice(None)), "Z" + series.axes
    # tifffile calls the slices channels if a stack is saved for ImageJ without naming its axes.
    if series.axes in ("CYX", "CYXS") and series.shape[0] > MOST_CHANNELS_OF_ONE_CASE:
        return series.asarray(), series.axes.replace("C", "Z")
    return series.asarray(), series.axes


def _inverted(pixels: np.ndarray, bits: int) -> np.ndarray:
    if pixels.dtype.kind == "f":
        return pixels.max() - pixels
    return 2**bits - 1 - pixels if pixels.dtype.kind == "u" else ~pixels


def _ome_calibration(file: Any) -> dict[str, Any]:
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    attributes = {} if pixels is None else pixels.attrib
    return {key: value for key, value in attributes.items() if key.startswith("PhysicalSize")}


def _imagej_keys(file: Any) -> dict[str, Any]:
    return {
        key: value
        for key, value in (file.imagej_metadata or {}).items()
        if isinstance(value, str | int | float) and key not in (*IMAGEJ_LAYOUT, *IMAGEJ_DISPLAY)
        # ImageJ keeps the whole header of a DICOM file in these.
        if key not in ("Info", "Labels")
    }


def _kept_options(file: Any) -> dict[str, Any]:
    """The arguments with which tifffile writes this file's kind, resolution and custom tags."""
    page = file.pages.first
    return {
        "ome": file.is_ome,
        "imagej": file.is_imagej and not file.is_ome,
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "extratags": [
            (tag.code, tag.dtype, tag.count, tag.value, True)
            for tag in page.tags
            if tag.code in CUSTOM_TAGS
        ],
    }


def _spacing(
    path: Path, ndim: int, calibration: dict[str, Any], options: dict[str, Any]
) -> list[float] | None:
    """Millimetres along x, y and z, if the file tells them."""
    import tifffile

    if ndim == 3 and spacing_file(path).exists():
        return read_json(spacing_file(path))["spacing"][::-1]
    if "PhysicalSizeX" in calibration:
        sizes = [calibration.get(f"PhysicalSize{axis}") for axis in "XYZ"]
        units = [calibration.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"]
    else:
        sizes = [1 / count if count else None for count in options["resolution"]]
        if calibration.get("unit", "pixel") not in ("pixel", "pixels", "inch"):
            sizes.append(calibration.get("spacing", 1))  # ImageJ leaves out a spacing of 1
            units = [calibration.get(f"{axis}unit", calibration["unit"]) for axis in "xyz"]
        elif (
            options["resolutionunit"] == tifffile.RESUNIT.CENTIMETER
            and min(options["resolution"]) >= MICROSCOPE_RESOLUTION
        ):
            sizes.append(None)
            units = ["cm"] * 3
        else:
            return None
    spacing = [
        float(size) * factor
        for size, unit in zip(sizes[:ndim], units, strict=False)
        if size and (factor := millimetres_per(str(unit)))
    ]
    if len(spacing) < ndim:
        log.warning(
            f"{path} does not give its spacing along every axis in a known unit, so lengths are in "
            "pixels. Set it in ImageJ, under Image > Properties."
        )
        return None
    return [*spacing, 1.0][:3]
