"""What the solver and the reconnector make of the evidence, at the scale that suits them."""

from functools import partial

import numpy as np

from pnp_postprocess.core.scaling import enlarge, shrink
from pnp_postprocess.fbpd.solver import DataTerm, Solver
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.rules import Rules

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
    prior = partial(reconnector, device=device)
    if rules.passes:
        solver.run(rules.passes - 1, prior)
        belief = solver.run(1)
        del solver  # the last pass needs no dual step, and the network needs the memory
        belief = prior(belief)
    else:
        belief = solver.u
    belief = enlarge(belief, factors, evidence.shape)
    if rules.evidence_share:
        belief *= 1 - rules.evidence_share
        belief += np.float32(rules.evidence_share) * evidence
    return belief
