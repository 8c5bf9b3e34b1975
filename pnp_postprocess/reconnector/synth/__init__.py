"""Training pairs for the reconnector: a broken prediction, and the whole vessels behind it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.morphology.shape import centerline_radii, typical_radius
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


def random_vessels(
    rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray
) -> tuple[Tubes, np.ndarray]:
    """Random vessels, as tubes and as a mask."""
    tubes = Tubes.join(random_branches(rng, shape, spacing), len(shape))
    tubes = tubes[tubes.inside(np.array(shape) * spacing, margin=OUTSIDE_MARGIN)]
    return tubes, tubes.draw(np.zeros(shape, np.float32), spacing) > FOREGROUND_THRESHOLD


def random_pair(
    rng: np.random.Generator, shape: tuple[int, ...], *, gaps: bool = True, clutter: bool = True
) -> Pair:
    """A synthetic pair of the given 2D or 3D shape.

    >>> pair = random_pair(np.random.default_rng(0), (128, 128))
    >>> pair.broken.shape, pair.whole.dtype
    ((128, 128), dtype('bool'))
    """
    spacing = np.ones(len(shape))
    if len(shape) == 3 and rng.random() < ANISOTROPIC_SHARE:
        spacing[0] = rng.uniform(*SLICE_THICKNESS)
    tubes, whole = random_vessels(rng, shape, spacing)
    return _pair(rng, damage(rng, tubes, shape, spacing, gaps=gaps, clutter=clutter), whole)


def pairs_from_mask(
    rng: np.random.Generator,
    mask: np.ndarray,
    spacing: np.ndarray,
    shape: tuple[int, ...],
    **kinds: bool,
) -> Iterator[Pair]:
    """Endless pairs, cut from a true mask at the scale at which `refine` works."""
    # Imported here because it brings in torch, which random pairs do not need.
    from pnp_postprocess.core.scaling import factors_for_radius, shrink, shrunk_spacing

    mask = mask[bounding_box(mask, max(shape) // 2)]
    spacing = spacing / spacing.min()
    factors = factors_for_radius(typical_radius(mask, spacing), spacing)
    if factors.max() > 1:
        share = shrink(mask, factors)
        mask = share >= min(share.max(), FOREGROUND_THRESHOLD)  # never leaves it empty
        spacing = shrunk_spacing(spacing, factors)
    mask = np.pad(
        mask, [(0, max(edge - size, 0)) for edge, size in zip(shape, mask.shape, strict=True)]
    )
    return _cut_pairs(rng, mask, spacing, shape, kinds)


def _cut_pairs(
    rng: np.random.Generator,
    mask: np.ndarray,
    spacing: np.ndarray,
    shape: tuple[int, ...],
    kinds: dict[str, bool],
) -> Iterator[Pair]:
    tubes = Tubes(*centerline_radii(mask, spacing))
    while True:
        centre = np.rint(tubes.points[rng.integers(len(tubes))] / spacing).astype(int)
        corner = (centre - rng.integers(shape)).clip(0, np.subtract(mask.shape, shape))
        moved = Tubes(tubes.points - corner * spacing, tubes.radii)
        probability = damage(
            rng,
            moved[moved.inside(spacing * shape, margin=OUTSIDE_MARGIN)],
            shape,
            spacing,
            **kinds,
        )
        yield _pair(rng, probability, mask[tuple(map(slice, corner, corner + shape))])


def random_image(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A noisy image of bright vessels that fade in places, and their mask."""
    spacing = np.ones(len(shape))
    tubes, whole = random_vessels(rng, shape, spacing)
    vessels = ndimage.gaussian_filter(damage(rng, tubes, shape, spacing, clutter=False), IMAGE_BLUR)
    shading = SHADING * smooth_noise(rng, shape, SHADING_SCALE)
    image = vessels + shading + rng.normal(0, IMAGE_NOISE, shape)
    return image.astype(np.float32), whole


def _pair(rng: np.random.Generator, probability: np.ndarray, whole: np.ndarray) -> Pair:
    levels = 1 if rng.random() < HARD_SHARE else rng.choice(PROBABILITY_LEVELS)
    broken = np.rint(probability * levels) / levels
    return Pair(broken.astype(np.float32), whole)
