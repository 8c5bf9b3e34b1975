"""How confident an addition is, and whether it may be made or must be left to a person."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pnp_postprocess.bridging.ends import VesselEnd, bridge_radii
from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.lumen import shows_lumen
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.changes import POSSIBLE_FINDING
from pnp_postprocess.rules import Rules

# The confidence is a logistic model, fitted to the candidates of synthetic 2D and 3D pairs.
# Its logit is the sum of these weights, each times its term:
BIAS = 2.79
REFINED_WEIGHT = 0.49  # log of the lowest refined probability in the gap
INPUT_WEIGHT = 0.19  # log of the lowest input probability
LENGTH_WEIGHT = -0.51  # log of the gap's length in typical radii
ALIGNMENT_WEIGHT = 1.1  # a bridge's cosine with the worse tip; 0 at a vessel's side
SIZE_WEIGHT = 0.36  # log of 1 + the length in radii of the smaller side that a bridge joins
EXTENSION_BIAS = 0.71
# These keep the logarithms within the range of the fit.
LOWEST_REFINED = 1e-4
INPUT_OFFSET = 0.01
LARGEST_SIZE = 200.0


class Verdict(NamedTuple):
    confidence: float
    reason: str
    is_safe: bool  # to make without a review


def judge_bridge(
    grid: PaddedGrid,
    groups: Groups,
    path: np.ndarray,
    vessels: tuple[VesselEnd, VesselEnd],
    rules: Rules,
) -> Verdict:
    """`path` has a mask voxel at each end."""
    gap = path[1:-1]
    sides = groups.of[grid.components[path[[0, -1]]]]
    smaller_length = 0.0 if sides[0] == sides[1] else groups.length[sides].min()
    size = np.log1p(min(smaller_length, LARGEST_SIZE))
    confidence = _confidence(
        grid, gap, ALIGNMENT_WEIGHT * _alignment(*vessels) + SIZE_WEIGHT * size, rules
    )
    if is_visible(grid, gap, rules):
        return _by_confidence(confidence, "the probabilities show the vessel", rules)
    if shows_lumen(grid, path, max(bridge_radii(*vessels))):
        return _by_confidence(confidence, "the image shows the vessel", rules)
    if is_thick(grid, vessels, rules):
        return Verdict(confidence, f"{POSSIBLE_FINDING}: abrupt gap in a thick vessel", False)
    if smaller_length >= max(rules.large_tree_length, rules.large_tree_share * groups.length.max()):
        return Verdict(confidence, f"{POSSIBLE_FINDING}: joins two large trees", False)
    return _by_confidence(confidence, "gap in a thin vessel", rules)


def judge_extension(grid: PaddedGrid, gap: np.ndarray, rules: Rules) -> Verdict:
    confidence = _confidence(grid, gap, EXTENSION_BIAS, rules)
    return _by_confidence(confidence, "the probabilities show the vessel going on", rules)


def is_visible(grid: PaddedGrid, gap: np.ndarray, rules: Rules) -> bool:
    return bool(grid.input_probability_at(gap).min() >= rules.visible_input_probability)


def is_thick(grid: PaddedGrid, vessels: tuple[VesselEnd, VesselEnd], rules: Rules) -> bool:
    """One thick tip is enough, as a vessel may have collapsed beyond an occlusion."""
    tips = [end.radius for end in vessels if end.tangent is not None]
    return bool(max(*bridge_radii(*vessels), *tips) >= rules.thick_radius_for(grid.spacing))


def _confidence(grid: PaddedGrid, gap: np.ndarray, further_terms: float, rules: Rules) -> float:
    logit = BIAS + further_terms
    logit += REFINED_WEIGHT * np.log(max(grid.refined_probability[gap].min(), LOWEST_REFINED))
    logit += INPUT_WEIGHT * np.log(grid.input_probability_at(gap).min() + INPUT_OFFSET)
    logit += LENGTH_WEIGHT * np.log((grid.length_of(gap) + 1) / grid.radius)
    slope, offset = rules.calibration
    return float(special.expit(slope * logit + offset))


def _alignment(first: VesselEnd, second: VesselEnd) -> float:
    chord = second.point - first.point
    chord = chord / max(np.linalg.norm(chord), 1e-9)
    return min(
        0.0 if end.tangent is None else float(end.tangent @ ahead)
        for end, ahead in ((first, chord), (second, -chord))
    )


def _by_confidence(confidence: float, evidence: str, rules: Rules) -> Verdict:
    if confidence >= rules.min_confidence:
        return Verdict(confidence, evidence, True)
    return Verdict(confidence, f"low confidence: {evidence}", False)
