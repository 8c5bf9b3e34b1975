"""Bring the confidence, which was fitted on synthetic vessels, in line with a team's own labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pnp_postprocess import Change
from pnp_postprocess.core.grid import dilate

RIGHT_SHARE = 0.9  # an addition is right if so much of its path lies within 2 voxels of the truth
PRIOR_WEIGHT = 2.0  # pulls toward no correction, as strongly as about eight examples would
LEAST_SLOPE = 0.1  # so that the order of the additions stays
CERTAIN = 1e-6


class Outcome(NamedTuple):
    confidence: float
    is_right: bool


def outcomes_of(
    additions: Sequence[Change], truth: np.ndarray, valid: np.ndarray | None = None
) -> list[Outcome]:
    """Additions that reach outside `valid` cannot be judged, and are left out."""
    near = dilate(dilate(truth))
    return [
        Outcome(change.confidence, bool(near[tuple(change.path.T)].mean() >= RIGHT_SHARE))
        for change in additions
        if change.confidence is not None and (valid is None or valid[tuple(change.path.T)].all())
    ]


def fit_calibration(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    """Platt's scaling: the slope and offset for the logit that best explain the outcomes."""
    confidences, right = np.array(outcomes, float).reshape(-1, 2).T
    logits = special.logit(confidences.clip(CERTAIN, 1 - CERTAIN))

    def loss(line: np.ndarray) -> float:
        margins = (line[0] * logits + line[1]) * (2 * right - 1)
        prior = PRIOR_WEIGHT / 2 * ((line[0] - 1) ** 2 + line[1] ** 2)
        return float(prior - special.log_expit(margins).sum())

    slope, offset = optimize.minimize(loss, [1, 0], bounds=[(LEAST_SLOPE, None), (None, None)]).x
    return round(float(slope), 3), round(float(offset), 3)


def calibrated(confidence: float, calibration: tuple[float, float]) -> float:
    return float(special.expit(calibration[0] * special.logit(confidence) + calibration[1]))
