"""The refined probability: what the solver and its prior make of the input probability."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.core.scaling import enlarge, shrink
from pnp_postprocess.fbpd.data_terms import DataTerm
from pnp_postprocess.fbpd.scan import as_channel, relative_contrast
from pnp_postprocess.fbpd.solver import Prior, Solver
from pnp_postprocess.reconnector.tiles import Box, Tile, tiles_near
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.rules import Rules

SMOOTHING_ITERATIONS = 2  # with total variation alone, before the prior comes in
STEP_SIZE = 0.6  # τ. The reconnector is trained for this one.

Scan = Callable[[Box], np.ndarray]  # cuts a window `(channels, ...)` out of the image


def start_solver(
    probability: np.ndarray, *, smoothing: float, spacing: np.ndarray | None = None
) -> Solver:
    """The solver for an input probability, up to where the prior comes in."""
    data = DataTerm.least_squares(probability)
    solver = Solver(data, start=probability, smoothing=smoothing, step=STEP_SIZE, spacing=spacing)
    solver.run(SMOOTHING_ITERATIONS)
    return solver


def iterate(solver: Solver, prior: Prior) -> Iterator[float]:
    """Endless iterations with the prior, and by what share of its sum each has changed u."""
    while True:
        before = solver.u
        solver.accept(prior(solver.descend()))
        yield float(np.abs(solver.u - before).sum() / max(solver.u.sum(), 1))


class ProbabilitySolver:
    """Keeps its windows in `solved`, so that a further round solves only what changed."""

    def __init__(self, reconnector: Reconnector, rules: Rules, device: str, solved: dict) -> None:
        self._reconnector = reconnector
        self._rules = rules
        self._device = device
        self._solved = solved

    def refine(
        self,
        input_probability: np.ndarray,
        scan: Scan | None,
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
        for tile in tiles:
            window = np.ascontiguousarray(input_probability[tile.window])
            seen = scan(tile.window) if scan and self._reconnector.sees_scan else None
            digests = (hashlib.sha1(a.data).digest() for a in (window, seen) if a is not None)
            key = (*digests, window.shape, *factors, *spacing, self._rules.keeps_detail)
            if key not in self._solved:
                self._solved[key] = self._solve(window, seen, factors, spacing)
            refined[tile.core] = self._solved[key][tile.core_in_window]
        return refined

    def _solve(
        self, window: np.ndarray, scan: np.ndarray | None, factors: np.ndarray, spacing: np.ndarray
    ) -> np.ndarray:
        rules = self._rules
        coarse = shrink(window, factors)
        if scan is not None:
            scan = np.stack([shrink(channel, factors) for channel in scan])
            scan = as_channel(relative_contrast(scan, coarse > FOREGROUND_THRESHOLD))
        solver = start_solver(coarse, smoothing=rules.smoothing, spacing=spacing * factors)
        prior = partial(self._reconnector, scan=scan, device=self._device, half=True)
        passes = rules.passes if self._reconnector.is_stable else min(rules.passes, 1)
        for _, change in zip(range(passes), iterate(solver, prior), strict=False):
            if change < rules.settled_change:
                break
        if rules.keeps_detail:
            return window + enlarge(solver.u - coarse, factors, window.shape)
        refined = enlarge(solver.u, factors, window.shape)
        if rules.input_share:
            refined *= 1 - rules.input_share
            refined += np.float32(rules.input_share) * window
        return refined
