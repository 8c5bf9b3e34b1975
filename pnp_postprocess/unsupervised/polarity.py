"""Whether an image's structures are bright or dark, and at what scale they stand out."""

from typing import Literal, NamedTuple

import numpy as np

from pnp_postprocess.core.scaling import factors_for_edge, shrink, shrunk_spacing
from pnp_postprocess.unsupervised.ridges import (
    UNEVEN_QUANTILE,
    line_responses,
    remove_background,
    sample,
)

Structures = Literal["auto", "bright", "dark"]
CLEAR_LEAD = 0.04  # noise alone gives up to about 0.02, and a faint angiogram 0.05
SCALES = (1, 2, 3, 4, 6, 8)  # the factors by which the image is shrunk for a trial
SMALLEST_IMAGE = 96  # voxels along the longest axis, after shrinking
BORDER_DIVISOR = 12  # size // this is left out at each border, where frames and captions lie
SURVEYED_VOXELS = 400_000  # per scale
CENTRE_SAMPLES = 997  # a prime, so that the samples seldom line up with the rows
LINE_QUANTILES = (0.9, 0.95, 0.99)  # of the line responses; their mean is the lines' strength
TINY = 1e-12  # against division by zero


class Polarity(NamedTuple):
    """Which lines of an image are segmented, and how well the image supports that."""

    structures: str  # "bright" or "dark"
    guessed: bool
    lead: float  # of those lines over the others, as a share of both: from -1 to 1

    @property
    def sign(self) -> int:
        return 1 if self.structures == "bright" else -1

    @property
    def opposite(self) -> str:
        return "dark" if self.structures == "bright" else "bright"

    @property
    def doubt(self) -> str | None:
        """Why this may be the wrong choice, if there is a reason."""
        if self.guessed and self.lead < CLEAR_LEAD:
            return (
                f"Bright and dark lines are about as strong, so {self.structures} is a weak guess."
            )
        if self.lead <= -CLEAR_LEAD:
            return f"The {self.opposite} lines are stronger than the {self.structures} ones."
        return None


def polarity_and_scale(
    image: np.ndarray, fov: np.ndarray, spacing: np.ndarray, structures: Structures
) -> tuple[Polarity, float]:
    """The structures' polarity, and the scale in voxels at which they are clearest.

    Lines of the true polarity give a stronger response than their flanks give to the opposite
    filter, whereas noise gives both the same.
    """
    interior = np.zeros_like(fov)
    borders = [size // BORDER_DIVISOR for size in fov.shape]
    interior[tuple(map(slice, borders, np.subtract(fov.shape, borders)))] = True
    if (fov & interior).any():
        fov = fov & interior
    scales = [s for s in SCALES if s == 1 or max(image.shape) / s >= SMALLEST_IMAGE]
    bright, dark = np.transpose([_line_strengths(image, fov, spacing, s) for s in scales])
    votes = (bright - dark) / np.maximum(bright + dark, TINY)
    lead = float(np.average(votes, weights=1 / np.array(scales)))  # fine scales count most
    guessed = structures == "auto"
    if structures == "bright" or (guessed and lead >= 0):
        polarity = Polarity("bright", guessed, lead)
    else:
        polarity = Polarity("dark", guessed, -lead)
    return polarity, scales[int(np.argmax(polarity.sign * (bright - dark)))]


def _line_strengths(
    image: np.ndarray, fov: np.ndarray, spacing: np.ndarray, scale: int
) -> list[float]:
    """How strong the bright lines and the dark lines are at one scale."""
    factors = factors_for_edge(scale, spacing)
    spacing = shrunk_spacing(spacing, factors)
    inside = shrink(fov, factors) > 0
    window = _central_window(inside)
    inside = inside[window]
    residual, unevenness = remove_background(shrink(image, factors)[window], spacing)
    even = inside & (unevenness <= np.quantile(sample(unevenness, inside), UNEVEN_QUANTILE))
    return [
        np.quantile(sample(response, even), LINE_QUANTILES).mean()
        for response in line_responses(residual, spacing, "cpu")
    ]


def _central_window(fov: np.ndarray) -> tuple[slice, ...]:
    """A window of bounded size, around the voxel of the field of view nearest to its centre."""
    half = int(SURVEYED_VOXELS ** (1 / fov.ndim)) // 2
    flat = np.flatnonzero(fov)
    voxels = np.stack(np.unravel_index(flat[:: len(flat) // CENTRE_SAMPLES + 1], fov.shape), axis=1)
    centre = voxels[np.abs(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
    return tuple(
        slice(max(min(at - half, size - 2 * half), 0), max(at + half, 2 * half))
        for at, size in zip(centre, fov.shape, strict=True)
    )
