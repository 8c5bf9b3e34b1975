"""Training pairs for the reconnector: broken evidence, and the whole vessels behind it."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.synth.anatomy import random_branches
from pnp_postprocess.synth.damage import damage
from pnp_postprocess.synth.tubes import Tubes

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


def _pair(rng: np.random.Generator, evidence: np.ndarray, whole: np.ndarray) -> Pair:
    levels = 1 if rng.random() < HARD_SHARE else rng.choice([255, 4095])
    broken = np.rint(evidence * levels) / levels
    return Pair(broken.astype(np.float32), whole)
