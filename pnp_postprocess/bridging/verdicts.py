"""Whether an addition may be made, or must be left to a person."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.bridging.confidence import confidence_of, terms_of
from pnp_postprocess.bridging.ends import VesselEnd, bridge_radii
from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.lumen import shows_lumen
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.changes import POSSIBLE_FINDING
from pnp_postprocess.rules import Rules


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
    terms = terms_of(grid, gap, alignment=_alignment(*vessels), smaller_length=smaller_length)
    confidence = confidence_of(terms, grid, rules)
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
    confidence = confidence_of(terms_of(grid, gap, is_extension=True), grid, rules)
    return _by_confidence(confidence, "the probabilities show the vessel going on", rules)


def is_visible(grid: PaddedGrid, gap: np.ndarray, rules: Rules) -> bool:
    return bool(grid.input_probability_at(gap).min() >= rules.visible_input_probability)


def is_thick(grid: PaddedGrid, vessels: tuple[VesselEnd, VesselEnd], rules: Rules) -> bool:
    """One thick tip is enough, as a vessel may have collapsed beyond an occlusion."""
    tips = [end.radius for end in vessels if end.tangent is not None]
    return bool(max(*bridge_radii(*vessels), *tips) >= rules.thick_radius_for(grid.spacing))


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
