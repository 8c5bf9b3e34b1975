"""A scan in the terms of its own segmentation, whatever its modality, polarity and channels."""

import numpy as np
from scipy import ndimage

from pnp_postprocess.core.grid import dilate

BACKGROUND_WINDOW = 15  # voxels over which the background is averaged
FEWEST_VOXELS = 20  # of the mask, from which its contrast is told
MOST_SAMPLES = 20_000
LEAST_CONTRAST = 0.25  # over the background's spread. With less, the scan does not show the mask.
USUAL_QUANTILES = (0.05, 0.95)  # the spread leaves out bone and air beside a vessel
RIDGE = 1e-3  # of the channels' mean variance, added to each so that equal channels do no harm
GAIN = 4.0  # the reconnector's channel is linear up to about 1 / this, and logarithmic beyond
CHANNEL_OFFSET = 2.0  # keeps that channel away from 0, which stands for no scan


def relative_contrast(scan: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """0 where a voxel looks like its surroundings, and 1 where it stands out as the mask does.

    It is NaN where the scan is, and everywhere if the mask does not stand out.

    Args:
        scan: `(channels, *mask.shape)`.
    """
    known = np.isfinite(scan).all(axis=0)
    near = dilate(mask)
    is_background = known & ~near
    inside, around = _sample(mask & known), _sample(dilate(dilate(near)) & is_background)
    if min(len(inside), len(around)) < FEWEST_VOXELS:
        return np.full(mask.shape, np.nan, np.float32)
    residuals = _less_background(scan, is_background).reshape(len(scan), -1)
    # Fisher's discriminant: the mix of channels that best tells the mask from what lies around it.
    nearby = residuals[:, around]
    usual = np.quantile(nearby, USUAL_QUANTILES, axis=1, keepdims=True)
    covariance = np.atleast_2d(np.cov(nearby.clip(*usual)))
    difference = np.median(residuals[:, inside], axis=1)
    floor = RIDGE * (np.trace(covariance) / len(scan) + RIDGE * difference @ difference)
    weights = np.linalg.pinv(covariance + floor * np.eye(len(scan))) @ difference
    separation = difference @ weights
    if not separation > LEAST_CONTRAST**2:
        return np.full(mask.shape, np.nan, np.float32)
    return ((weights / separation).astype(np.float32) @ residuals).reshape(mask.shape)


def as_channel(contrast: np.ndarray) -> np.ndarray:
    """A relative contrast as the reconnector's second input."""
    compressed = np.arcsinh(GAIN * contrast) / float(np.arcsinh(GAIN))
    return np.nan_to_num(CHANNEL_OFFSET + compressed.clip(-1.5, 2), nan=0)


def _less_background(scan: np.ndarray, is_background: np.ndarray) -> np.ndarray:
    """Deep within a thick vessel, where no background is near, that of the whole scan stands in."""
    share = ndimage.uniform_filter(is_background.astype(np.float32), BACKGROUND_WINDOW) + 1e-3
    residuals = np.empty(scan.shape, np.float32)
    for channel, residual in zip(scan, residuals, strict=True):
        residual[...] = channel - np.median(channel.flat[_sample(is_background)])
        background = np.where(is_background, residual, np.float32(0))
        residual -= ndimage.uniform_filter(background, BACKGROUND_WINDOW) / share
    return residuals


def _sample(where: np.ndarray) -> np.ndarray:
    flat = np.flatnonzero(where)
    return flat[:: len(flat) // MOST_SAMPLES + 1]
