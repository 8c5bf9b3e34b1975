"""The one form into which every file format is read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.safely import replacing
from pnp_postprocess.core.errors import InputError

MAX_VOXELS = 2**32


@dataclass(frozen=True)
class Image:
    """A 2D image `(y, x)` or a volume `(z, y, x)`, with a last axis of channels if `coloured`."""

    path: Path
    pixels: np.ndarray
    encode: Callable[[np.ndarray, Path], object]  # saves other pixels with this file's header
    coloured: bool = False
    palette: np.ndarray | None = None  # (entries, 3), if the pixels are indices into it
    affine: np.ndarray | None = None  # as in `Geometry`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[: self.pixels.ndim - self.coloured]

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.shape, self.affine)

    @property
    def spacing(self) -> np.ndarray:
        return self.geometry.spacing

    def intensities(self) -> np.ndarray:
        """Grey values, or a last axis of red, green and blue where those differ."""
        if self.palette is None and not self.coloured:
            return self.pixels
        colours = self.pixels if self.palette is None else self.palette[self.pixels]
        colours = colours[..., : 3 if colours.shape[-1] > 2 else 1]
        return colours[..., 0] if (colours == colours[..., :1]).all() else colours

    def write(self, pixels: np.ndarray, path: Path) -> None:
        """Write other pixels in this file's format, with its geometry."""
        with replacing(path, "draft" + suffix_of(self.path)) as draft:
            self.encode(pixels, draft)


def require_size_within_limit(path: Path, shape: Sequence[int]) -> None:
    """For a reader to call with the header's shape, before it allocates the array."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape))}, over the limit of {MAX_VOXELS:,} voxels. "
            "Crop or split it."
        )


def require_same_grid(one: Image, other: Image) -> None:
    """Refuse two files whose voxels do not lie at the same places."""
    mend = "Resample one onto the grid of the other."
    if [n for n in one.shape if n > 1] != [n for n in other.shape if n > 1]:
        raise InputError(
            f"{one.path} has the shape {one.shape[::-1]}, but {other.path} has "
            f"{other.shape[::-1]}. {mend}"
        )
    # A TIFF has at most a spacing: no origin or direction to compare.
    has_tiff = any(suffix_of(image.path) in TIFF_SUFFIXES for image in (one, other))
    if not has_tiff and one.geometry.lies_apart_from(other.geometry):
        raise InputError(
            f"{one.path} and {other.path} differ in origin, spacing or direction. {mend}"
        )
