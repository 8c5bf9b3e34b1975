"""The one form into which every file format is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.discovery import TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.safely import replacing
from nnunet_curvi.io.segments import Segment
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from nnunet_curvi.io.formats.dicom.planes import Frame

MAX_VOXELS = 2**32


@dataclass(frozen=True, repr=False)
class DicomSource:
    """The headers behind an image. They name the patient, and only a DICOM SEG may copy them."""

    frames: Sequence["Frame"]  # for a scan, one per slice of `geometry`
    geometry: Geometry

    @property
    def is_ct(self) -> bool:
        return self.identifier("Modality") == "CT"

    def identifier(self, keyword: str) -> str | None:
        """A UID or a code as it is stored: parsing a malformed one prints it in a warning."""
        element = self.frames[0].header.get_item(keyword)
        value = None if element is None else element.value
        return value.decode("latin-1").rstrip("\0 ") if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Image:
    """A 2D image `(y, x)` or a volume `(z, y, x)`, with a last axis of channels if `coloured`."""

    path: Path
    pixels: np.ndarray
    encode: Callable[[np.ndarray, Path], object]  # saves other pixels with this file's header
    coloured: bool = False
    palette: np.ndarray | None = None  # (entries, 3), if the pixels are indices into it
    affine: np.ndarray | None = None  # as in `Geometry`, and as ITK reads the header
    nibabel_affine: np.ndarray | None = None  # nibabel reads some NIfTI headers otherwise
    multichannel: bool = False  # the last axis has channels of any kind, and no transparency
    lossy: bool = False  # compressed as JPEG
    segments: Sequence[Segment] = ()  # if there are any, the last axis has their layers
    header: Mapping[str, str] = field(default_factory=dict)  # the custom keys of ITK's formats
    dicom: DicomSource | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[: self.pixels.ndim - self.coloured]

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.shape, self.affine)

    @property
    def spacing(self) -> np.ndarray:
        return self.geometry.spacing

    @property
    def has_only_spacing(self) -> bool:
        """Whether its affine tells no place in the patient, as a TIFF's or an angiogram's."""
        is_2d_dicom = self.dicom is not None and len(self.dicom.geometry.shape) == 2
        return is_2d_dicom or suffix_of(self.path) in TIFF_SUFFIXES

    def reshaped(self, shape: tuple[int, ...]) -> "Image":
        """With or without the axis of a single slice."""
        return replace(
            self, pixels=self.pixels.reshape(shape + self.pixels.shape[len(self.shape) :])
        )

    def intensities(self) -> np.ndarray:
        """Grey values, or a last axis of channels, or of red, green and blue where those differ."""
        if self.multichannel or (self.palette is None and not self.coloured):
            return self.pixels
        colours = self.pixels if self.palette is None else self.palette[self.pixels]
        colours = colours[..., : 3 if colours.shape[-1] > 2 else 1]
        return colours[..., 0] if (colours == colours[..., :1]).all() else colours

    def write(self, pixels: np.ndarray, path: Path) -> None:
        """Write other pixels in this file's format, with its geometry."""
        with replacing(path, "draft" + suffix_of(path)) as draft:
            self.encode(pixels, draft)


def require_size_within_limit(path: Path, shape: Sequence[int]) -> None:
    """For a reader to call with the header's shape, before it allocates the array."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{path} is {' x '.join(map(str, shape))}, over the limit of {MAX_VOXELS:,} voxels. "
            "Crop or split it."
        )
