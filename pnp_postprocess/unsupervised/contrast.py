"""Flatten an image so that its background is 0 and its thin structures are about 1."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pnp_postprocess.core.scaling import factors_for_edge, shrink
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.unsupervised.ridges import (
    line_responses,
    polarity_and_scale,
    remove_background,
    sample,
)

SIGNS = {"auto": 0, "bright": 1, "dark": -1}
RIM = 3  # voxels at the edge of a field of view, which are often already dark
# By dimension: a volume has more voxels across a vessel to average, and needs less help.
LINE_WEIGHT, BLUR = {2: 7.0, 3: 2.5}, {2: 0.9, 3: 0.6}
THRESHOLD = 1.8  # in deviations of the noise
STRONG = 2.2  # thresholds
PEAK_SHARE = 0.15  # of the nearby peak, which bounds the width of strong structures
FEW = 6  # strong voxels, which noise alone can give a piece
FAINTEST = 0.03  # of the strongest structures, for images with next to no noise


class Contrast(NamedTuple):
    values: np.ndarray  # on a grid that is coarser than the image's by `factors`
    factors: np.ndarray
    spacing: np.ndarray


def measure_contrast(
    grey: np.ndarray, fov: np.ndarray, spacing: np.ndarray, sign: int, device: str
) -> Contrast | None:
    """None if there is nothing to see. A `sign` of 0 is found from the image."""
    if not fov.any() or np.ptp(grey[fov]) == 0:
        return None
    if not fov.all():
        inner = ndimage.minimum_filter(fov, 2 * np.rint(RIM / spacing).astype(int) + 1)
        nearest = ndimage.distance_transform_edt(
            ~(inner if inner.any() else fov), spacing, False, True
        )
        grey = grey[tuple(nearest)]
    sign, scale = polarity_and_scale(grey, fov, spacing, sign)
    factors = factors_for_edge(scale / 3, spacing)
    inside, spacing = shrink(fov, factors) > 0, spacing * factors / (spacing * factors).min()

    residual, unevenness = remove_background(sign * shrink(grey, factors), spacing)
    lines = line_responses(residual, spacing, device)[0]
    # Noise answers the line filter too, and more where the image is rough.
    usual = ndimage.uniform_filter(
        np.minimum(lines, np.quantile(sample(lines, inside), 0.7)), np.ceil(35 / spacing)
    )
    smooth = ndimage.gaussian_filter(residual, BLUR[grey.ndim] / spacing)
    f = smooth + LINE_WEIGHT[grey.ndim] * (lines - 1.5 * usual)
    f -= 0.5 * np.maximum(unevenness - np.quantile(sample(unevenness, inside), 0.8), 0)

    # Structures lie on the high side, so the low side shows the noise alone.
    low, background, strongest = np.quantile(sample(f, inside), [0.16, 0.5, 0.999])
    f -= background
    threshold = max(
        THRESHOLD * (background - low), FAINTEST * (strongest - background), 1e-6 * np.ptp(grey)
    )
    peaks = ndimage.maximum_filter(f, 5)
    # Where the background's grain is coarser than usual, so is the noise.
    calm = peaks < STRONG * threshold
    grain, share = (
        ndimage.uniform_filter(values, np.ceil(35 / spacing), np.float32)
        for values in (np.abs(residual - smooth) * calm, calm.astype(np.float32))
    )
    grain /= share + 0.05
    thresholds = threshold * np.clip(grain / max(np.median(sample(grain, inside)), 1e-30), 1, 2)
    edges = np.maximum(PEAK_SHARE * peaks, peaks / 2 - 5 * threshold)  # half-way, far above noise
    f /= 2 * np.maximum(edges, thresholds)
    # A piece that is hardly anywhere strong is only faint evidence.
    pieces, count = label_components(f > 0.5)
    weak = np.bincount(pieces[f > STRONG / 2], minlength=count + 1) <= FEW
    f[weak[pieces] & (pieces > 0)] *= 0.6
    return Contrast(f.clip(0, 1.5) * inside, factors, spacing)
