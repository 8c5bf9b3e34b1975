"""The refined probability: what the solver and its prior make of the input probability."""

import hashlib

import numpy as np

from pnp_postprocess.core.scaling import enlarge, shrink
from pnp_postprocess.fbpd.data_terms import DataTerm
from pnp_postprocess.fbpd.solver import Prior, Solver
from pnp_postprocess.reconnector.tiles import Tile, tiles_near
from pnp_postprocess.rules import Rules

SMOOTHING_ITERATIONS = 2  # with total variation alone, before the prior comes in
STEP_SIZE = 0.6  # τ. The reconnector is trained for this one.


def start_solver(
    probability: np.ndarray, *, smoothing: float, spacing: np.ndarray | None = None
) -> Solver:
    """The solver for an input probability, up to where the prior comes in."""
    data = DataTerm.least_squares(probability)
    solver = Solver(data, start=probability, smoothing=smoothing, step=STEP_SIZE, spacing=spacing)
    solver.run(SMOOTHING_ITERATIONS)
    return solver


class ProbabilitySolver:
    """Remembers the windows of its last call, so that a further round solves only what changed."""

    def __init__(self, prior: Prior, rules: Rules) -> None:
        self._prior = prior
        self._rules = rules
        self._solved: dict[tuple[object, ...], np.ndarray] = {}

    def refine(
        self,
        input_probability: np.ndarray,
        *,
        factors: np.ndarray,
        spacing: np.ndarray,
        sites: np.ndarray | None = None,
    ) -> np.ndarray:
        """Solve on a grid that is coarser by `factors`, and return the result on the input's grid.

        Args:
            sites: the indices `(n, ndim)` near which to solve. Default: everywhere.
        """
        if sites is None:
            whole = tuple(slice(0, size) for size in input_probability.shape)
            tiles = [Tile(whole, whole)]
        else:
            tiles = list(tiles_near(sites, input_probability.shape, factors))
        refined = input_probability.astype(np.float32)
        earlier, self._solved = self._solved, {}
        for tile in tiles:
            window = np.ascontiguousarray(input_probability[tile.window])
            key = (hashlib.blake2b(window.data).digest(), window.shape, *factors, *spacing)
            solved = earlier[key] if key in earlier else self._solve(window, factors, spacing)
            self._solved[key] = solved
            refined[tile.core] = solved[tile.core_in_window]
        return refined

    def _solve(self, window: np.ndarray, factors: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        rules = self._rules
        coarse = shrink(window, factors)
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
            solver.run(rules.passes - 1, self._prior)
            refined = solver.run(1)
            del solver  # the last pass needs no dual step, and the network needs the memory
            refined = self._prior(refined)
        else:
            refined = solver.u
        refined = enlarge(refined, factors, window.shape)
        if rules.input_share:
            refined *= 1 - rules.input_share
            refined += np.float32(rules.input_share) * window
        return refined
