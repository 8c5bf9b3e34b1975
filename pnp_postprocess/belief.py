"""What the solver and the reconnector make of the evidence, at the scale that suits them."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from pnp_postprocess.reconnector import Reconnector
from pnp_postprocess.rules import Rules
from pnp_postprocess.solver import DataTerm, Solver

FAMILIAR_RADIUS = 3.2  # voxels; thicker structures are shrunk to what the reconnector has seen
SMOOTHING_STEPS = 5


def coarseness(radius: float, spacing: np.ndarray) -> np.ndarray:
    """By how much to shrink each axis. Radius and spacing are in units of the finest edge."""
    return np.maximum(np.rint(np.ceil(radius / FAMILIAR_RADIUS) / spacing), 1).astype(int)


def shrink(array: np.ndarray, factors: np.ndarray) -> np.ndarray:
    array = np.ascontiguousarray(array, np.float32)
    if factors.max() == 1:
        return array
    pool = functional.avg_pool2d if array.ndim == 2 else functional.avg_pool3d
    padding = [
        p
        for size, f in zip(array.shape[::-1], factors[::-1], strict=True)
        for p in (0, int(-size % f))
    ]
    return pool(
        functional.pad(torch.from_numpy(array)[None], padding, "replicate"), factors.tolist()
    )[0].numpy()


def enlarge(array: np.ndarray, factors: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if factors.max() == 1:
        return array
    mode = "bilinear" if array.ndim == 2 else "trilinear"
    large = functional.interpolate(
        torch.from_numpy(array)[None, None], (factors * array.shape).tolist(), mode=mode
    )
    return large[0, 0].numpy()[tuple(map(slice, shape))]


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
    solver.run(SMOOTHING_STEPS)
    belief = enlarge(
        solver.run(rules.passes, partial(reconnector, device=device)), factors, evidence.shape
    )
    belief *= 1 - rules.evidence_share
    belief += np.float32(rules.evidence_share) * evidence
    return belief
