"""Where a branch ends: at a junction, at a free end, or at the image's edge.

A skeleton is least true there. It forks late, stops short, or runs on into a corner. So each end
is found anew from the axis of the vessel that leads to it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnunet_curvi.measurement.lumen import Lumen

SKELETON_WEIGHT = 0.01  # of the skeleton's junction, against the mean weight of an axis
FARTHEST_SHIFT = 1.5  # of a junction from the skeleton's, in radii
SMALLEST_SINE = 0.5  # branches that part at a smaller angle count as parting at this one
TIP_REACH = 4  # radii
RIM_REACH = 1.3  # radii; a skeleton's tip within this of an end may be on the end's own rim

# A cap is fitted to the voxels within these shares of the radius from the axis.
BACKGROUND_SHARE = 0.9
VESSEL_SHARE = 1.2
RIM_HEIGHT = 0.3  # radii by which a round cap may bulge at its rim, as the radius is not exact


class Axis(NamedTuple):
    """A vessel's course where its last clear cross-section lies."""

    point: np.ndarray
    direction: np.ndarray  # a unit vector, toward the end
    radius: float
    weight: float  # how well the direction is known


def junction_point(axes: Sequence[Axis], guess: np.ndarray, lumen: Lumen) -> np.ndarray:
    """The point nearest to all axes. It stays in sight of them, and near the skeleton's `guess`."""
    directions = np.array([axis.direction for axis in axes])
    weights = np.array([axis.weight for axis in axes])
    offsets = np.array([axis.point for axis in axes]) - guess
    weighted = directions.T * weights
    stiffness = np.eye(3) * (weights.sum() + SKELETON_WEIGHT * weights.mean())
    pull = weights @ offsets - weighted @ (directions * offsets).sum(axis=1)
    shift = np.linalg.solve(stiffness - weighted @ directions, pull)
    farthest = FARTHEST_SHIFT * max(axis.radius for axis in axes)
    shift *= farthest / max(math.hypot(*shift), farthest)
    return max(
        (guess + shift, guess + shift / 2, guess),
        key=lambda point: sum(lumen.contains(point, axis.point) for axis in axes),
    )


def shared_length(own: Axis, axes: Sequence[Axis]) -> float:
    """How far from a junction a branch still has a wall in common with another."""
    longest = 0.0
    for other in axes:
        if other is not own:
            cosine = float(own.direction @ other.direction)
            sine = max(math.sqrt(max(1 - cosine**2, 0)), SMALLEST_SINE) if cosine > 0 else 1
            longest = max(longest, (other.radius + own.radius * cosine) / sine)
    return longest


def free_end(axis: Axis, tip: np.ndarray, lumen: Lumen) -> np.ndarray:
    """The end on the axis, or the skeleton's `tip` where the vessel bends away and goes on."""
    end = _end_on_axis(axis, lumen)
    goes_on = (tip - end) @ axis.direction > axis.radius / 2
    return tip if goes_on and math.dist(tip, end) > RIM_REACH * axis.radius + 0.5 else end


def _end_on_axis(axis: Axis, lumen: Lumen) -> np.ndarray:
    """The centre of a round cap, the middle of a flat one, or where the axis leaves the image."""
    reach = TIP_REACH * axis.radius + 4 * lumen.coarsest
    depth, cut = lumen.depth(axis.point, axis.direction, reach)
    wall = axis.point + depth * axis.direction
    if cut:
        return wall
    offsets, inside = lumen.voxels_around(wall, VESSEL_SHARE * axis.radius + lumen.coarsest)
    along = offsets @ axis.direction
    across = ((offsets**2).sum(axis=1) - along**2) / axis.radius**2
    near = across < np.where(inside, VESSEL_SHARE, BACKGROUND_SHARE) ** 2
    near &= along < 1.5 * lumen.coarsest
    along, across, inside = along[near], across[near], inside[near]
    if inside.all() or not inside.any():
        return wall - min(axis.radius, depth) / 2 * axis.direction
    heights = axis.radius * np.sqrt(np.maximum(1 - across, RIM_HEIGHT**2))
    # Few voxels often fit both. The round cap comes first, as a vessel's own ends are round.
    fits = (_fit_cap(along - heights, inside), _fit_cap(along, inside))
    return wall + max(fits, key=lambda fit: fit[0])[1] * axis.direction


def _fit_cap(touching: np.ndarray, inside: np.ndarray) -> tuple[int, float]:
    """How well a cap can part the voxels inside from the others, and where the tube then ends.

    Args:
        touching: for each voxel, where the tube would end if its cap just touched the voxel.
    """
    order = touching.argsort()
    agreement = np.where(inside[order], 1, -1).cumsum()[:-1]
    best = np.flatnonzero(agreement == agreement.max())
    between = (touching[order[best]] + touching[order[best + 1]]) / 2
    return int(agreement.max()), float(between.mean())
