"""What the solver and the reconnector make of the evidence, at the scale that suits them."""

from functools import partial

import numpy as np

from pnp_postprocess.reconnector import Reconnector
from pnp_postprocess.rules import Rules
from pnp_postprocess.scaling import enlarge, shrink
from pnp_postprocess.solver import DataTerm, Solver

SMOOTHING_STEPS = 5


def solve_belief(
    evidence: np.ndarray,
    *,
    factors: np.ndarray,
    spacing: np.ndarray,
    reconnector: Reconnector,
    rules: Rules,
    device: str,
) -> np.ndarray:
    small = shrink(evidence, factors)
    solver = Solver(
        DataTerm.near(small),
        start=small,
        smoothing=rules.smoothing,
        step=rules.data_weight,
        spacing=spacing * factors,
    )
    del small  # the solver has its own, and a volume's is large
    solver.run(SMOOTHING_STEPS)
    belief = enlarge(
        solver.run(rules.passes, partial(reconnector, device=device)), factors, evidence.shape
    )
    if rules.evidence_share:
        belief *= 1 - rules.evidence_share
        belief += np.float32(rules.evidence_share) * evidence
    return belief
