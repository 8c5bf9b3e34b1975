"""Whether an image's structures are bright or dark, and at what scale they stand out."""

import numpy as np

from pnp_postprocess.core.scaling import factors_for_edge, shrink, shrunk_spacing
from pnp_postprocess.unsupervised.ridges import (
    UNEVEN_QUANTILE,
    line_responses,
    remove_background,
    sample,
)

SIGNS = {"auto": 0, "bright": 1, "dark": -1}
SCALES = (1, 2, 3, 4, 6, 8)  # the factors by which the image is shrunk for a trial
SMALLEST_IMAGE = 96  # voxels along the longest axis, after shrinking
BORDER_DIVISOR = 12  # size // this is left out at each border, where frames and captions lie
SURVEYED_VOXELS = 400_000  # per scale
CENTRE_SAMPLES = 997  # a prime, so that the samples seldom line up with the rows
LINE_QUANTILES = (0.9, 0.95, 0.99)  # of the line responses; their mean is the lines' strength
TINY = 1e-12  # against division by zero


def polarity_and_scale(
    image: np.ndarray, fov: np.ndarray, spacing: np.ndarray, sign: int
) -> tuple[int, float]:
    """1 for bright structures or -1 for dark ones, and the scale in voxels where they are clearest.

    Lines of the true polarity give a stronger response than their flanks give to the opposite
    filter, whereas noise gives both the same. A `sign` other than 0 is kept.
    """
    interior = np.zeros_like(fov)
    borders = [size // BORDER_DIVISOR for size in fov.shape]
    interior[tuple(map(slice, borders, np.subtract(fov.shape, borders)))] = True
    if (fov & interior).any():
        fov = fov & interior
    scales = [s for s in SCALES if s == 1 or max(image.shape) / s >= SMALLEST_IMAGE]
    bright, dark = np.transpose([_line_strengths(image, fov, spacing, s) for s in scales])
    if not sign:
        votes = (bright - dark) / np.maximum(bright + dark, TINY)
        sign = 1 if np.dot(votes, 1 / np.array(scales)) >= 0 else -1  # fine scales count most
    return sign, scales[int(np.argmax(sign * (bright - dark)))]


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
