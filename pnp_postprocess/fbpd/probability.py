"""The refined probability: what the solver and its prior make of the input probability."""

import numpy as np

from pnp_postprocess.core.scaling import enlarge, shrink
from pnp_postprocess.fbpd.data_terms import DataTerm
from pnp_postprocess.fbpd.solver import Prior, Solver
from pnp_postprocess.rules import Rules

SMOOTHING_ITERATIONS = 5  # with total variation alone, before the prior comes in


def refine_probability(
    input_probability: np.ndarray,
    prior: Prior,
    *,
    factors: np.ndarray,
    spacing: np.ndarray,
    rules: Rules,
) -> np.ndarray:
    """Solve on a grid that is coarser by `factors`, and return the result on the input's grid."""
    coarse = shrink(input_probability, factors)
    solver = Solver(
        DataTerm.least_squares(coarse),
        start=coarse,
        smoothing=rules.smoothing,
        step=rules.step_size,
        spacing=spacing * factors,
    )
    del coarse  # the solver has its own copy, and a volume's is large
    solver.run(SMOOTHING_ITERATIONS)
    if rules.passes:
        solver.run(rules.passes - 1, prior)
        refined = solver.run(1)
        del solver  # the last pass needs no dual step, and the network needs the memory
        refined = prior(refined)
    else:
        refined = solver.u
    refined = enlarge(refined, factors, input_probability.shape)
    if rules.input_share:
        refined *= 1 - rules.input_share
        refined += np.float32(rules.input_share) * input_probability
    return refined
