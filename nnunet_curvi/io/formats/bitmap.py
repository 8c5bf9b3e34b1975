"""PNG, GIF, BMP, PPM, PGM and JPEG, through Pillow."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.image import Image, require_size_within_limit
from nnunet_curvi.io.safely import replacing
from pnp_postprocess.core.errors import InputError

# PNG texts that can tell a viewer to turn the image, which is written already turned.
ORIENTATION_KEYS = ("XML:com.adobe.xmp", "Raw profile type exif")


def read_bitmap(path: Path) -> Image:
    import PIL.Image
    import PIL.ImageOps
    import PIL.PngImagePlugin

    PIL.Image.MAX_IMAGE_PIXELS = None  # our own limit applies
    with PIL.Image.open(path) as opened:
        require_size_within_limit(path, opened.size)
        if opened.format != "MPO" and getattr(opened, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animation. Save a stack as TIFF or NIfTI.")
        texts = getattr(opened, "text", None)
        lossy = opened.format in ("JPEG", "MPO")
        bitmap = PIL.ImageOps.exif_transpose(
            opened.convert("RGB") if opened.mode == "CMYK" else opened
        )
    palette = bitmap.getpalette() if bitmap.mode == "P" else None
    header: dict[str, Any] = {
        key: bitmap.info[key] for key in ("dpi", "transparency") if key in bitmap.info
    }
    if texts:
        header["pnginfo"] = PIL.PngImagePlugin.PngInfo()
        for key, text in texts.items():
            if key not in ORIENTATION_KEYS:
                header["pnginfo"].add_text(key, text)

    def encode(pixels: np.ndarray, to: Path) -> None:
        new = PIL.Image.fromarray(pixels)
        if palette:
            new.putpalette(palette)
        new.save(to, optimize=False, **header)

    pixels = np.array(bitmap)
    if bitmap.mode == "1":
        pixels = pixels.view(np.uint8) != 0  # Pillow's booleans are bytes of 255
    colours = np.array(palette, np.uint8).reshape(-1, 3) if palette else None
    return Image(path, pixels, encode, coloured=pixels.ndim == 3, palette=colours, lossy=lossy)


def write_png(pixels: np.ndarray, path: Path) -> None:
    import PIL.Image

    with replacing(path, "draft.png") as draft:
        PIL.Image.fromarray(pixels).save(draft)
