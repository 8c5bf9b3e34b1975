"""Training pairs for the reconnector: broken evidence, and the whole vessels behind it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.morphology.shape import centerline_radii, typical_radius
from pnp_postprocess.reconnector.synth.anatomy import random_branches
from pnp_postprocess.reconnector.synth.damage import damage, smooth_noise
from pnp_postprocess.reconnector.synth.tubes import Tubes

HARD_SHARE = 0.45
ANISOTROPIC_SHARE = 0.3


class Pair(NamedTuple):
    broken: np.ndarray  # float32 in [0, 1]: a probability map, or a hard mask
    whole: np.ndarray  # bool


def random_vessels(
    rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray
) -> tuple[Tubes, np.ndarray]:
    """Random vessels, as tubes and as a mask."""
    tubes = Tubes.join(random_branches(rng, shape, spacing), len(shape))
    tubes = tubes[tubes.inside(np.array(shape) * spacing, margin=4)]
    return tubes, tubes.draw(np.zeros(shape, np.float32), spacing) > 0.5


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
        spacing[0] = rng.uniform(1.3, 4)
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
    from pnp_postprocess.core.scaling import factors_for_radius, shrink  # imports torch

    mask, spacing = mask[bounding_box(mask, max(shape) // 2)], spacing / spacing.min()
    factors = factors_for_radius(typical_radius(mask, spacing), spacing)
    if factors.max() > 1:
        share = shrink(mask, factors)
        mask, spacing = (
            share >= min(share.max(), 0.5),
            spacing * factors / (spacing * factors).min(),
        )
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
        evidence = damage(
            rng, moved[moved.inside(spacing * shape, margin=4)], shape, spacing, **kinds
        )
        yield _pair(rng, evidence, mask[tuple(map(slice, corner, corner + shape))])


def random_image(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A noisy image of bright vessels that fade in places, and their mask."""
    spacing = np.ones(len(shape))
    tubes, whole = random_vessels(rng, shape, spacing)
    vessels = ndimage.gaussian_filter(damage(rng, tubes, shape, spacing, clutter=False), 0.6)
    image = vessels + 0.1 * smooth_noise(rng, shape, 24) + rng.normal(0, 0.15, shape)
    return image.astype(np.float32), whole


def _pair(rng: np.random.Generator, evidence: np.ndarray, whole: np.ndarray) -> Pair:
    levels = 1 if rng.random() < HARD_SHARE else rng.choice([255, 4095])
    broken = np.rint(evidence * levels) / levels
    return Pair(broken.astype(np.float32), whole)
