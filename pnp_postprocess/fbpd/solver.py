"""The forward-backward primal-dual (FBPD) solver, with a prior that plugs in."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import prange

from pnp_postprocess.core.compiled import kernel, match_torch_threads
from pnp_postprocess.core.grid import as_triple, as_volume
from pnp_postprocess.fbpd.data_terms import DataTerm

Prior = Callable[[np.ndarray], np.ndarray]
# As float32, so that the kernels do not compute in double precision.
ZERO = np.float32(0)
ONE = np.float32(1)
TWO = np.float32(2)
TINY = np.float32(1e-30)  # against division by zero


class Solver:
    """Minimizes h(u) + λ·TV(u) over u in [0, 1], by the steps

        p  = clip(u - τ(∇h(u) + ∇ᵀv), 0, 1)
        u' = prior(p), or p itself without a prior
        v' = v + σ∇(2u' - u), projected per voxel onto the ball of radius λ

    ∇ takes forward differences over the spacing, in units of the finest voxel edge. Without a
    prior the steps converge if 1/τ - σ‖∇‖² ≥ curvature/2, and σ is chosen to keep that true.

    >>> data = DataTerm.least_squares(np.full((4, 4), 0.25))
    >>> solver = Solver(data, start=np.zeros((4, 4)), smoothing=1)
    >>> round(float(solver.run(100)[0, 0]), 3)
    0.25

    Args:
        data: h.
        start: the first u.
        smoothing: λ.
        step: the step size τ.
        spacing: a voxel's edges.
    """

    def __init__(
        self,
        data: DataTerm,
        *,
        start: np.ndarray,
        smoothing: float,
        step: float = 0.5,
        spacing: Sequence[float] | np.ndarray | None = None,
    ) -> None:
        if step <= 0 or step * data.curvature >= 2:
            raise ValueError(f"the step must lie between 0 and 2 / curvature, not {step}")
        edges = np.ones(start.ndim) if spacing is None else np.asarray(spacing, float)
        self.inverse_spacing = as_triple(edges.min() / edges, 0.0).astype(np.float32)
        self.cost = as_volume(np.ascontiguousarray(data.cost, np.float32))
        self.curvature = np.float32(data.curvature)
        self.smoothing = np.float32(smoothing)
        self.tau = np.float32(step)
        squared_gradient_norm = 4 * (self.inverse_spacing**2).sum()  # a bound on ‖∇‖²
        self.sigma = np.float32((1 / step - data.curvature / 2) / squared_gradient_norm)
        self.u = np.array(start, np.float32, order="C")
        self.v = np.zeros((3, *self.cost.shape), np.float32)

    def run(self, iterations: int, prior: Prior | None = None) -> np.ndarray:
        """Iterate further, and return a copy of u."""
        for _ in range(iterations):
            p = self.descend()
            self.accept(p if prior is None else prior(p))
        return self.u.copy()

    def descend(self) -> np.ndarray:
        """The first half of an iteration: p."""
        match_torch_threads()
        p = np.empty_like(self.u)
        _primal_step(
            as_volume(p),
            as_volume(self.u),
            self.v,
            self.cost,
            self.curvature,
            self.tau,
            self.inverse_spacing,
        )
        return p

    def accept(self, u: np.ndarray) -> None:
        """The second half: take the prior's answer to p as the new u, and update v."""
        old, self.u = self.u, np.ascontiguousarray(u, np.float32)
        new = as_volume(self.u)
        _dual_step(self.v, new, as_volume(old), self.sigma, self.smoothing, self.inverse_spacing)


@kernel(parallel=True, fastmath=True)
def _primal_step(
    p: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    cost: np.ndarray,
    curvature: float,
    tau: float,
    scale: np.ndarray,
) -> None:
    """p = clip(u - τ(∇h(u) + ∇ᵀv), 0, 1), a row at a time in loops that vectorize."""
    depth, height, width = u.shape
    for line in prange(depth * height):
        z, y = np.int64(line) // height, np.int64(line) % height
        sz, sy, sx = scale[0], scale[1], scale[2]
        sz_behind = sz if z else ZERO  # nothing lies before the first slice or row
        sy_above = sy if y else ZERO
        vz, vy, vx = v[0, z, y], v[1, z, y], v[2, z, y]
        vz_behind = v[0, max(z - 1, 0), y]
        vy_above = v[1, z, max(y - 1, 0)]
        out = p[z, y]
        now = u[z, y]
        c = cost[z, y]
        for x in range(width):
            out[x] = c[x] + curvature * now[x] + sy_above * vy_above[x] - sy * vy[x] - sx * vx[x]
        if depth > 1:
            for x in range(width):
                out[x] += sz_behind * vz_behind[x] - sz * vz[x]
        for x in range(width - 1):
            out[x + 1] += sx * vx[x]
        for x in range(width):
            out[x] = min(max(now[x] - tau * out[x], ZERO), ONE)


@kernel(parallel=True, fastmath=True)
def _dual_step(
    v: np.ndarray, new: np.ndarray, old: np.ndarray, sigma: float, radius: float, scale: np.ndarray
) -> None:
    """v += σ∇(2·new - old), then projected per voxel onto the ball of the radius."""
    depth, height, width = new.shape
    for line in prange(depth * height):
        z, y = np.int64(line) // height, np.int64(line) % height
        ahead = min(z + 1, depth - 1)
        below = min(y + 1, height - 1)
        sz, sy, sx = sigma * scale[0], sigma * scale[1], sigma * scale[2]
        vz, vy, vx = v[0, z, y], v[1, z, y], v[2, z, y]
        a, b = new[z, y], old[z, y]
        for x in range(width - 1):
            vx[x] += sx * (TWO * (a[x + 1] - a[x]) - (b[x + 1] - b[x]))
        a_next, b_next = new[z, below], old[z, below]
        for x in range(width):
            vy[x] += sy * (TWO * (a_next[x] - a[x]) - (b_next[x] - b[x]))
        if depth > 1:
            a_next, b_next = new[ahead, y], old[ahead, y]
            for x in range(width):
                vz[x] += sz * (TWO * (a_next[x] - a[x]) - (b_next[x] - b[x]))
        for x in range(width):
            projection = min(
                radius / np.sqrt(vz[x] * vz[x] + vy[x] * vy[x] + vx[x] * vx[x] + TINY), ONE
            )
            vz[x] *= projection
            vy[x] *= projection
            vx[x] *= projection
