"""Small shapes whose right answers are known."""

import numpy as np
from scipy import ndimage

from pnp_postprocess.reconnector.synth import random_pair


def pieces(mask):
    return ndimage.label(mask, np.ones((3,) * mask.ndim))[1]


def tube(shape, centre, start, stop, radius=1.5):
    """A straight tube along the last axis."""
    *across, along = np.indices(shape)
    distance = np.sqrt(
        sum((a - c) ** 2 for a, c in zip(across, np.atleast_1d(centre), strict=True))
    )
    return (distance <= radius) & (along >= start) & (along < stop)


def cut_tube(ndim, gap=4, radius=1.5):
    shape = (24, 30, 80)[-ndim:]
    centre = (11, 14)[1 - ndim :]
    return tube(shape, centre, 4, 36, radius) | tube(shape, centre, 36 + gap, 75, radius)


def broken_tree(ndim, seed=2):
    return random_pair(np.random.default_rng(seed), {2: (130, 150), 3: (36, 44, 52)}[ndim])
