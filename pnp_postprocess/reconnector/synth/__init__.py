"""Synthetic vessels: a broken prediction or a noisy image, and the whole vessels behind it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.reconnector.synth.anatomy import random_branches
from pnp_postprocess.reconnector.synth.damage import damage, smooth_noise
from pnp_postprocess.reconnector.synth.tubes import Tubes

HARD_SHARE = 0.45  # of the pairs have a mask in place of a probability map
PROBABILITY_LEVELS = (255, 4095)  # the others are rounded to 8 or 12 bits
ANISOTROPIC_SHARE = 0.3  # of the volumes have thick slices
SLICE_THICKNESS = (1.3, 4)  # its range, in units of the other edges
OUTSIDE_MARGIN = 4  # voxels; tubes that pass this near the image still show in it

# The look of `random_image`, whose vessels have a brightness of up to 1.
IMAGE_BLUR = 0.6  # voxels
SHADING = 0.1
SHADING_SCALE = 24  # voxels
IMAGE_NOISE = 0.15


class Pair(NamedTuple):
    broken: np.ndarray  # float32 in [0, 1]: a probability map, or a hard mask
    whole: np.ndarray  # bool


def random_spacing(rng: np.random.Generator, ndim: int) -> np.ndarray:
    spacing = np.ones(ndim)
    if ndim == 3 and rng.random() < ANISOTROPIC_SHARE:
        spacing[0] = rng.uniform(*SLICE_THICKNESS)
    return spacing


def in_sight(branches: list[Tubes], shape: tuple[int, ...], spacing: np.ndarray) -> Tubes:
    tubes = Tubes.join(branches, len(shape))
    return tubes[tubes.inside(np.array(shape) * spacing, margin=OUTSIDE_MARGIN)]


def draw_mask(tubes: Tubes, shape: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    return tubes.draw(np.zeros(shape, np.float32), spacing) > FOREGROUND_THRESHOLD


def random_vessels(
    rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray
) -> tuple[Tubes, np.ndarray]:
    """Random vessels, as tubes and as a mask."""
    tubes = in_sight(random_branches(rng, shape, spacing), shape, spacing)
    return tubes, draw_mask(tubes, shape, spacing)


def random_pair(
    rng: np.random.Generator, shape: tuple[int, ...], *, gaps: bool = True, clutter: bool = True
) -> Pair:
    """A synthetic pair of the given 2D or 3D shape.

    >>> pair = random_pair(np.random.default_rng(0), (128, 128))
    >>> pair.broken.shape, pair.whole.dtype
    ((128, 128), dtype('bool'))
    """
    spacing = random_spacing(rng, len(shape))
    tubes, whole = random_vessels(rng, shape, spacing)
    prediction = damage(rng, tubes, shape, spacing, gaps=gaps, clutter=clutter)
    return Pair(as_saved(rng, prediction.probability), whole)


def random_image(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A noisy image of bright vessels that fade in places, and their mask."""
    spacing = np.ones(len(shape))
    tubes, whole = random_vessels(rng, shape, spacing)
    faded = damage(rng, tubes, shape, spacing, clutter=False).probability
    vessels = ndimage.gaussian_filter(faded, IMAGE_BLUR)
    shading = SHADING * smooth_noise(rng, shape, SHADING_SCALE)
    image = vessels + shading + rng.normal(0, IMAGE_NOISE, shape)
    return image.astype(np.float32), whole


def as_saved(rng: np.random.Generator, probability: np.ndarray) -> np.ndarray:
    """A hard mask, or probabilities that a file format has rounded."""
    levels = 1 if rng.random() < HARD_SHARE else rng.choice(PROBABILITY_LEVELS)
    return (np.rint(probability * levels) / levels).astype(np.float32)
