"""Anatomy that invites a false bridge: vessels side by side, occlusions and true ends.

The numbers in a random draw are the range or the shape of that draw's distribution.
"""

import numpy as np
from scipy import ndimage, spatial

from pnp_postprocess.reconnector.synth.anatomy import STEP, log_uniform, turned, unit
from pnp_postprocess.reconnector.synth.tubes import Tubes

SHORTEST_ESCORTED = 30  # points
PARTING = 10  # points over which an escort leaves its branch
TOUCHING = 1.5  # voxels between two points that follow each other, or at which branches meet
NEARBY_POINTS = 12
LOOP_CHANCE = 0.7  # that a branch which ends on another one is borne out by it
SURE_LOGIT = 1.5  # a stretch that the network is this sure of is always true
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


def borne_out(rng: np.random.Generator, tubes: Tubes, logits: np.ndarray) -> np.ndarray:
    """Which points are truly vessel: those that lead to a stretch where the network is right.

    A trained network's probabilities are roughly calibrated, so a faint ridge that leaves a tip is
    mostly false, and a faint stretch before a sure one is true. If every branch were true, the
    reconnector would learn to follow any ridge.
    """
    points = tubes.points
    if not len(points):
        return np.zeros(0, bool)
    starts = np.linalg.norm(np.diff(points, axis=0, prepend=np.inf), axis=1) > TOUCHING
    branch = starts.cumsum() - 1
    support = logits + rng.uniform(-0.5, 1) + rng.logistic(0, 1.1, branch[-1] + 1)[branch]
    support[logits > SURE_LOGIT] = np.inf
    tree = spatial.cKDTree(points)

    def met_by(point: int) -> list[int]:
        near = tree.query(points[point], NEARBY_POINTS, distance_upper_bound=TOUCHING)[1]
        return [other for other in near[near < len(points)] if branch[other] != branch[point]]

    parents = np.arange(len(points)) - 1
    for start in np.flatnonzero(starts).tolist():
        parents[start] = min([start, *met_by(start)])
    for end in np.flatnonzero(np.roll(starts, -1)).tolist():
        if (others := met_by(end)) and rng.random() < LOOP_CHANCE:
            support[end] = max(support[end], support[min(others)])
    for point in range(len(points) - 1, 0, -1):
        support[parents[point]] = max(support[parents[point]], support[point])
    return support > 0
