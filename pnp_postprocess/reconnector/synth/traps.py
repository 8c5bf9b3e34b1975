"""Anatomy that invites a false bridge: vessels side by side, and occlusions.

The numbers in a random draw are the range or the shape of that draw's distribution.
"""

import numpy as np
from scipy import ndimage

from pnp_postprocess.reconnector.synth.anatomy import STEP, log_uniform, turned, unit
from pnp_postprocess.reconnector.synth.tubes import Tubes

SHORTEST_ESCORTED = 30  # points
PARTING = 10  # points over which an escort leaves its branch
OCCLUDED_RADIUS = 1.3  # thinner vessels are never cut


def with_escorts(rng: np.random.Generator, branches: list[Tubes]) -> list[Tubes]:
    """Give some branches a second one, which forks off and then runs a few voxels beside them."""
    chance = 0.25 * rng.random() ** 2
    escorts = []
    for branch in branches:
        if len(branch) < SHORTEST_ESCORTED or rng.random() > chance:
            continue
        part = branch[: rng.integers(SHORTEST_ESCORTED // 2, len(branch))]
        headings = unit(np.gradient(ndimage.gaussian_filter1d(part.points, 4, axis=0), axis=0))
        side = turned(rng, headings[0], 90)
        sides = unit(side - (headings @ side)[:, None] * headings)
        radii = np.maximum(part.radii * rng.uniform(0.4, 1), branch.radii.min())
        along = np.arange(len(part))
        clearance = rng.uniform(1.8, 5) + 0.6 * np.sin(along * rng.uniform(0.05, 0.2))
        distances = (part.radii + radii + clearance) * np.minimum(along / PARTING, 1)
        points = part.points + distances[:, None] * sides
        # The outer side of a bend is longer, which must not open holes in the escort.
        finer = ndimage.zoom(np.column_stack([points, radii]), (2, 1), order=1, mode="nearest")
        escorts.append(Tubes(finer[:, :-1], finer[:, -1]))
    return branches + escorts


def with_occlusions(rng: np.random.Generator, tubes: Tubes) -> Tubes:
    """Cut stretches out of the thicker vessels, so that they truly end and begin again."""
    thick = np.flatnonzero(tubes.radii >= OCCLUDED_RADIUS)
    is_open = np.ones(len(tubes), bool)
    for _ in range(rng.poisson(len(thick) * STEP * log_uniform(rng, 2e-4, 3e-3))):
        centre = rng.choice(thick)
        half = tubes.radii[centre] * rng.uniform(1, 2) + rng.uniform(1.5, 5)
        is_open &= np.linalg.norm(tubes.points - tubes.points[centre], axis=1) > half
    return tubes[is_open]
