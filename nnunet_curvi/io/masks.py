"""Label maps, from masks as people save them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import BITMAP_SUFFIXES, find_masks_within, is_dicom_case, suffix_of
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.slicer import segmentation_image
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.placement import on_grid
from nnunet_curvi.io.segments import Drawing, flattened, layered
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values

MEND = (
    "Save it without smoothing or lossy compression, "
    "as 0 for background and one whole number per class."
)
WHITE = (254, 255, 65535)
LABEL_LIMIT = 2**16
SCALING_ERROR = 1e-4
NEARLY_BLACK = 16  # a palette's colour below this in every channel is background
# A file is tested for smoothing if it has more values than this, and one at least this bright.
FEW_SHADES = 3
BRIGHT_SHADE = 200


@dataclass(frozen=True)
class Mask:
    """A label map, and the file that it came from."""

    image: Image
    labels: np.ndarray  # unsigned; a mask of black and white has 0 and 1
    classes: list[int]  # the non-zero labels present
    white: int | None = None  # the value that was read as 1, in a mask of black and white
    meanings: Mapping[int, frozenset[str]] = field(default_factory=dict)  # segments, by label
    writer: Callable[[np.ndarray, Path], None] | None = None  # for another format than its own

    def write(self, labels: np.ndarray, path: Path) -> None:
        """Write changed labels in the file's own format, each with the value or colour it had."""
        if self.writer:
            return self.writer(labels, path)
        pixels = self.image.pixels.copy()
        changed = np.nonzero(labels != self.labels)
        for label in np.unique(labels[changed]):
            example = np.unravel_index((self.labels == label).argmax(), labels.shape)
            voxels = tuple(at[labels[changed] == label] for at in changed)
            pixels[voxels] = self.image.pixels[example]
        self.image.write(pixels, path)

    @property
    def looks_inverted(self) -> bool:
        """Whether one class fills most of a bitmap and of its border, but not all of it."""
        if suffix_of(self.image.path) not in BITMAP_SUFFIXES or len(self.classes) != 1:
            return False
        border = np.concatenate([self.labels[..., [0, -1], :], self.labels[..., [0, -1]]], None)
        shares = [np.count_nonzero(part) / part.size for part in (self.labels, border)]
        return bool(min(shares) > 0.5 and shares[0] < 1)


def read_mask(path: Path, grid: Image | None = None) -> Mask:
    """Read a label map, on the grid of another image if one is given."""
    image = _read_labelled(path)
    if image.segments:
        return _from_segments(image, grid)
    if grid is not None:
        image = on_grid(image, grid)
    if image.palette is not None:
        values = _from_palette(image)
    elif image.coloured:
        values = _from_colours(image)
    else:
        values = image.pixels
    if values.dtype.kind == "f":  # a header's slope and intercept give 1.00000006 for 1
        whole = np.rint(values)
        values = whole if np.abs(values - whole).max() <= SCALING_ERROR else values
    present = _checked_values(values, path)
    if image.lossy and len(present) > 1:
        raise _jpeg_error(path)
    if len(present) == 1 and present[0] in WHITE:
        return Mask(image, np.ascontiguousarray(values != 0).view(np.uint8), [1], int(present[0]))
    if len(present) > FEW_SHADES and present.max() >= BRIGHT_SHADE and _is_smoothed(values):
        raise InputError(
            f"{path} has {len(present)} shades that blend into each other, as an anti-aliased mask "
            f"or a photograph has. {MEND}"
        )
    return _mask_of(image, values, present)


def labels_on_grid(path: Path, image: Image) -> np.ndarray:
    """The labels of a file whose voxels must coincide with those of `image`."""
    return read_mask(path, image).labels


def field_of_view(path: Path | None, image: Image) -> np.ndarray | None:
    """True inside the field of view that a file gives for `image`. None without a file."""
    return None if path is None else labels_on_grid(path, image) != 0


def _read_labelled(path: Path) -> Image:
    """A case's folder may hold a DICOM SEG beside its series, or a mask for each class."""
    if not path.is_dir():
        return read_image(path)
    parts = find_masks_within(path)
    first_file = next(iter(parts.values()), path)
    if len(parts) < 2 and is_dicom_case(first_file):
        return read_image(first_file)
    first = read_image(first_file)

    def drawings() -> Iterator[Drawing]:
        for value, (name, file) in enumerate(parts.items(), 1):
            part = read_mask(file, first)
            if len(part.classes) > 1 or part.image.segments:
                raise InputError(
                    f"{file} is not the plain mask of one class, as each file in a case's folder "
                    "must be. Keep only those there, or name the labels with a pattern."
                )
            yield Drawing(name, value, part.labels != 0)

    layers, segments = layered(drawings())
    return segmentation_image(path, layers, first.affine, segments)


def _from_segments(image: Image, grid: Image | None) -> Mask:
    if grid is not None:
        placed = on_grid(image, grid)
        header = dict(image.header)
        if placed.shape != image.shape:
            header.pop("Segmentation_ReferenceImageExtentOffset", None)
        image = segmentation_image(
            image.path, placed.pixels, placed.affine, image.segments, image.dicom, header
        )
    _checked_values(image.pixels, image.path)
    labels, meanings = flattened(image.pixels, image.segments)
    return replace(_mask_of(image, labels, distinct_values(labels)), meanings=meanings)


def _checked_values(values: np.ndarray, path: Path) -> np.ndarray:
    present = distinct_values(values)
    if not ((present == np.rint(present)) & (present > 0) & (present < LABEL_LIMIT)).all():
        raise InputError(
            f"{path} is not a label map: it holds values from {present.min():g} to "
            f"{present.max():g}. {MEND}"
        )
    return present


def _mask_of(image: Image, values: np.ndarray, present: np.ndarray) -> Mask:
    labels = np.ascontiguousarray(values, np.uint8 if present.max(initial=0) < 256 else np.uint16)
    return Mask(image, labels, [int(value) for value in present])


def _jpeg_error(path: Path) -> InputError:
    return InputError(
        f"{path} is a JPEG, whose lossy compression adds false shades around every edge. Save the "
        "original mask as PNG."
    )


def _is_smoothed(values: np.ndarray) -> bool:
    """Whether most intermediate values differ from their neighbour, as on a blurred edge."""
    here = values[..., :-1]
    beside = values[..., 1:]
    shaded = (here > 0) & (here < values.max()) & (beside > 0)
    return bool(2 * np.count_nonzero(shaded & (here != beside)) > np.count_nonzero(shaded))


def _from_palette(image: Image) -> np.ndarray:
    assert image.palette is not None
    used = np.unique(image.pixels).astype(int)
    colours = image.palette[used].astype(int)
    black = colours.max(axis=1) < NEARLY_BLACK
    lookup = np.zeros(len(image.palette), np.uint16)
    if np.ptp(colours, axis=1).max() == 0:
        lookup[used] = colours[:, 0]
    else:  # the indices are the classes, and black is background wherever it stands
        lookup[used] = used
        if black.sum() == 1:
            lookup[0] = used[black][0]
            lookup[used[black]] = 0
    return lookup[image.pixels.astype(np.intp)]


def _from_colours(image: Image) -> np.ndarray:
    colours = image.intensities()
    if image.multichannel and (colours == colours[..., :1]).all():
        return colours[..., 0]
    if (
        not image.multichannel
        and image.pixels.shape[-1] in (2, 4)
        and (opacity := image.pixels[..., -1]).min() < opacity.max()
    ):
        if np.ptp(image.pixels[opacity > 0][:, :-1], axis=0).max() == 0:
            return np.where(opacity == opacity.max(), 255, opacity)  # one colour on transparency
        colours = (colours.T * (opacity > 0).T).T
    if colours.shape == image.shape:
        return colours
    foreground = colours.max(axis=-1) > 0
    if np.ptp(colours[foreground], axis=0).max() > 0:
        if image.lossy:
            raise _jpeg_error(image.path)
        raise InputError(
            f"{image.path} has several colours, and nothing says which class each is. {MEND}"
        )
    return foreground
