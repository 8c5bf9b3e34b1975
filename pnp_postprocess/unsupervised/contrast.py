"""Flatten an image so that its background is 0 and its thin structures are about 1."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from pnp_postprocess.core.scaling import factors_for_edge, shrink, shrunk_spacing
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.unsupervised.polarity import Polarity, Structures, polarity_and_scale
from pnp_postprocess.unsupervised.ridges import (
    UNEVEN_QUANTILE,
    line_responses,
    remove_background,
    sample,
)

# Lengths are in voxels.
RIM = 3  # the edge of a field of view, which is often already dark
WORKING_SCALE = 3  # the image is shrunk until its structures are clearest at about this scale
NEIGHBOURHOOD = 35  # the window over which the local noise is estimated
TINY = 1e-30  # against division by zero

# Enhancement. A volume has more voxels across a vessel to average, and needs less of it.
LINE_WEIGHT = {2: 7.0, 3: 2.5}
BLUR = {2: 0.9, 3: 0.6}
LINE_NOISE_QUANTILE = 0.7  # higher line responses are clipped in estimating those of the noise
LINE_NOISE_MARGIN = 1.5  # this multiple of the noise's line response is subtracted
UNEVENNESS_PENALTY = 0.5  # and this multiple of a step in the background

# The threshold between background and structure.
ONE_DEVIATION_BELOW = 0.16  # as a quantile of normal noise
STRONGEST_QUANTILE = 0.999
# The bounds of its height above the background. In 2D, a higher one breaks up faint, sparse lines.
NOISE_DEVIATIONS = {2: (1.8, 1.8), 3: (1.8, 4.5)}
FALSE_DISCOVERY_RATE = 0.3  # the share of noise above it, most of which total variation removes
LEAST_SHARE_OF_STRONGEST = 0.03  # a floor for images with next to no noise
LEAST_SHARE_OF_RANGE = 1e-6  # a floor above the rounding errors
STRONG = 2.2  # a voxel is strong from this multiple of the threshold

# Its local rise, in coarse grain and beside a peak.
GRAIN_DAMPING = 0.05  # added to the share of background in a window, which may be 0
LARGEST_GRAIN_FACTOR = 2
PEAK_WINDOW = 5
PEAK_SHARE = 0.15  # the threshold is at least this share of the nearby peak,
HALF_PEAK_SLACK = 8  # and at least half of that peak, less this many thresholds

# The result.
THRESHOLD_CONTRAST = 0.5  # the value of a voxel that is just at its threshold
HIGHEST_CONTRAST = 1.5
CHANCE_STRONG_VOXELS = 6  # noise alone can give a component this many strong voxels
WEAK_FADING = 0.6  # the factor on a component that has no more than that


class Contrast(NamedTuple):
    values: np.ndarray  # on a grid that is coarser than the image's by `factors`
    image: np.ndarray  # on that grid: less its background, and NaN outside the field of view
    factors: np.ndarray
    spacing: np.ndarray
    polarity: Polarity


def measure_contrast(
    grey: np.ndarray, fov: np.ndarray, spacing: np.ndarray, structures: Structures, device: str
) -> Contrast | None:
    """None if there is nothing to see."""
    if not fov.any() or np.ptp(grey[fov]) == 0:
        return None
    grey = _fill_outside(grey, fov, spacing)
    polarity, scale = polarity_and_scale(grey, fov, spacing, structures)
    factors = factors_for_edge(scale / WORKING_SCALE, spacing)
    inside = shrink(fov, factors) > 0
    spacing = shrunk_spacing(spacing, factors)

    residual, unevenness = remove_background(polarity.sign * shrink(grey, factors), spacing)
    smooth = ndimage.gaussian_filter(residual, BLUR[grey.ndim] / spacing)
    contrast = smooth + LINE_WEIGHT[grey.ndim] * _lines_over_noise(
        residual, inside, spacing, device
    )
    usual_unevenness = np.quantile(sample(unevenness, inside), UNEVEN_QUANTILE)
    contrast -= UNEVENNESS_PENALTY * np.maximum(unevenness - usual_unevenness, 0)

    # Structures lie on the high side, so the low side shows the noise alone.
    low, background, strongest = np.quantile(
        sample(contrast, inside), [ONE_DEVIATION_BELOW, 0.5, STRONGEST_QUANTILE]
    )
    contrast -= background
    threshold = max(
        _threshold_over_noise(sample(contrast, inside), background - low, grey.ndim),
        LEAST_SHARE_OF_STRONGEST * (strongest - background),
        LEAST_SHARE_OF_RANGE * np.ptp(grey),
    )
    peaks = ndimage.maximum_filter(contrast, PEAK_WINDOW)
    grain = _relative_grain(np.abs(residual - smooth), peaks < STRONG * threshold, inside, spacing)
    # Far above the noise, a structure's edge lies half-way up its peak.
    edge_levels = np.maximum(PEAK_SHARE * peaks, peaks / 2 - HALF_PEAK_SLACK * threshold)
    contrast /= np.maximum(edge_levels, threshold * grain) / THRESHOLD_CONTRAST
    contrast[_weak_components(contrast)] *= WEAK_FADING
    values = contrast.clip(0, HIGHEST_CONTRAST) * inside
    return Contrast(values, np.where(inside, residual, np.nan), factors, spacing, polarity)


def _threshold_over_noise(values: np.ndarray, deviation: float, ndim: int) -> float:
    """By Benjamini and Hochberg's rule: the sparser the structures, the higher the threshold.

    At a fixed height, noise would outnumber the few vessels of a liver.
    """
    descending = np.sort(values)[::-1]
    expected_of_noise = len(values) * special.ndtr(-descending / (np.float64(deviation) + TINY))
    passing = descending[expected_of_noise <= FALSE_DISCOVERY_RATE * np.arange(1, len(values) + 1)]
    lowest, highest = np.multiply(NOISE_DEVIATIONS[ndim], deviation)
    return float(max(passing.min(initial=highest), lowest))


def _fill_outside(grey: np.ndarray, fov: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Continue the image beyond its field of view, so that the filters see no edge there."""
    if fov.all():
        return grey
    inner = ndimage.minimum_filter(fov, 2 * np.rint(RIM / spacing).astype(int) + 1)
    nearest = ndimage.distance_transform_edt(
        ~(inner if inner.any() else fov), spacing, return_distances=False, return_indices=True
    )
    return grey[tuple(nearest)]


def _lines_over_noise(
    residual: np.ndarray, inside: np.ndarray, spacing: np.ndarray, device: str
) -> np.ndarray:
    """The line filter's response, less that of the noise, which is higher in rough places."""
    lines = line_responses(residual, spacing, device)[0]
    clipped = np.minimum(lines, np.quantile(sample(lines, inside), LINE_NOISE_QUANTILE))
    noise = ndimage.uniform_filter(clipped, np.ceil(NEIGHBOURHOOD / spacing))
    return lines - LINE_NOISE_MARGIN * noise


def _relative_grain(
    roughness: np.ndarray, is_background: np.ndarray, inside: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """By what factor the background near each voxel is rougher than usual, from 1 up."""
    grain, background_share = (
        ndimage.uniform_filter(values, np.ceil(NEIGHBOURHOOD / spacing), np.float32)
        for values in (roughness * is_background, is_background.astype(np.float32))
    )
    grain /= background_share + GRAIN_DAMPING
    return np.clip(grain / max(np.median(sample(grain, inside)), TINY), 1, LARGEST_GRAIN_FACTOR)


def _weak_components(contrast: np.ndarray) -> np.ndarray:
    """The mask of the components that have too few strong voxels to stand out from noise."""
    components, count = label_components(contrast > THRESHOLD_CONTRAST)
    strong = contrast > STRONG * THRESHOLD_CONTRAST
    weak = np.bincount(components[strong], minlength=count + 1) <= CHANCE_STRONG_VOXELS
    return weak[components] & (components > 0)
