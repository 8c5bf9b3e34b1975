"""Label maps, from masks as people save them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.image import Image, require_same_grid
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values

MEND = (
    "Save it without smoothing or lossy compression, "
    "as 0 for background and one whole number per class."
)
WHITE = (254, 255, 65535)
LABEL_LIMIT = 2**16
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

    def write(self, labels: np.ndarray, path: Path) -> None:
        """Write changed labels in the file's own format, each with the value or colour it had."""
        pixels = self.image.pixels.copy()
        changed = np.nonzero(labels != self.labels)
        for label in np.unique(labels[changed]):
            example = np.unravel_index((self.labels == label).argmax(), labels.shape)
            voxels = tuple(at[labels[changed] == label] for at in changed)
            pixels[voxels] = self.image.pixels[example]
        self.image.write(pixels, path)


def read_mask(path: Path) -> Mask:
    image = read_image(path)
    if image.palette is not None:
        values = _from_palette(image)
    elif image.coloured:
        values = _from_colours(image)
    else:
        values = image.pixels
    present = distinct_values(values)
    if not ((present == np.rint(present)) & (present > 0) & (present < LABEL_LIMIT)).all():
        raise InputError(
            f"{path} is not a label map: it holds values from {present.min():g} to "
            f"{present.max():g}. {MEND}"
        )
    if len(present) == 1 and present[0] in WHITE:
        return Mask(image, np.ascontiguousarray(values != 0).view(np.uint8), [1])
    if len(present) > FEW_SHADES and present.max() >= BRIGHT_SHADE and _is_smoothed(values):
        raise InputError(
            f"{path} has {len(present)} shades that blend into each other, as an anti-aliased mask "
            f"or a photograph has. {MEND}"
        )
    labels = np.ascontiguousarray(values, np.uint8 if present.max(initial=0) < 256 else np.uint16)
    return Mask(image, labels, [int(value) for value in present])


def labels_on_grid(path: Path, image: Image) -> np.ndarray:
    """The labels of a file that must lie on the same grid as `image`."""
    mask = read_mask(path)
    require_same_grid(mask.image, image)
    return mask.labels.reshape(image.shape)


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
    if (
        image.pixels.shape[-1] in (2, 4)
        and (opacity := image.pixels[..., -1]).min() < opacity.max()
    ):
        if np.ptp(image.pixels[opacity > 0][:, :-1], axis=0).max() == 0:
            return np.where(opacity == opacity.max(), 255, opacity)  # one colour on transparency
        colours = (colours.T * (opacity > 0).T).T
    if colours.shape == image.shape:
        return colours
    foreground = colours.max(axis=-1) > 0
    if np.ptp(colours[foreground], axis=0).max() > 0:
        raise InputError(
            f"{image.path} has several colours, and nothing says which class each is. {MEND}"
        )
    return foreground
