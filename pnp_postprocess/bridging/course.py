"""The curve that a bridge or an extension follows, and its radius along it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.distance import cdist

from pnp_postprocess.bridging.ends import THINNEST, VesselEnd, bridge_radii

SAMPLES_PER_VOXEL = 3
# A searched path takes the shortest way, which in a thick vessel runs along the wall. It may lie
# this many radii outside the smooth tube, and at least this many voxels.
PATH_TOLERANCE_RADII = 0.7
PATH_TOLERANCE = 0.5
SMOOTHED_POINTS = 3  # a searched path is averaged over so many, against its staircase


class Course(NamedTuple):
    """Closely spaced points `(n, ndim)` and the radius at each, in finest voxel edges."""

    points: np.ndarray
    radii: np.ndarray


def smooth_course(first: VesselEnd, second: VesselEnd) -> Course:
    """The cubic curve that leaves each tip along its tangent."""
    chord = second.point - first.point
    length = np.linalg.norm(chord)
    leaving = chord if first.tangent is None else first.tangent * length
    arriving = chord if second.tangent is None else -second.tangent * length
    curve = CubicHermiteSpline([0, 1], [first.point, second.point], [leaving, arriving])
    along = np.linspace(0, 1, 2 * _sample_count(length))  # a curve is longer than its chord
    return Course(curve(along), np.interp(along, [0, 1], bridge_radii(first, second)))


def bridge_course(first: VesselEnd, second: VesselEnd, path: np.ndarray) -> Course:
    """The smooth course, unless the searched `path`, as points with both ends, runs elsewhere."""
    radii = bridge_radii(first, second)
    first = near_the_wall(first, path[0], radii[0])
    second = near_the_wall(second, path[-1], radii[1])
    smooth = smooth_course(first, second)
    tolerance = max(PATH_TOLERANCE_RADII * min(radii), PATH_TOLERANCE)
    if (cdist(path, smooth.points) - smooth.radii).min(axis=1).max() <= tolerance:
        return smooth
    return _follow(np.vstack([first.point, path[1:-1], second.point]), radii)


def extension_course(start: VesselEnd, path: np.ndarray) -> Course:
    """Along the points of `path`, from the vessel to the new tip, where it has become a line."""
    radius = THINNEST if start.tangent is None else start.radius
    return _follow(path, (radius, THINNEST))


def near_the_wall(end: VesselEnd, wall: np.ndarray, radius: float) -> VesselEnd:
    """A branch meets a trunk just under its wall. Aiming at the trunk's axis would bend it."""
    if end.tangent is not None:
        return end
    inward = end.point - wall
    return end._replace(point=wall + inward * radius / max(np.linalg.norm(inward), radius))


def _follow(points: np.ndarray, radii: tuple[float, float]) -> Course:
    smoothed = ndimage.uniform_filter1d(points.astype(float), SMOOTHED_POINTS, axis=0)
    smoothed[[0, -1]] = points[[0, -1]]
    walked = np.append(0, np.linalg.norm(np.diff(smoothed, axis=0), axis=1).cumsum())
    along = np.linspace(0, walked[-1], _sample_count(walked[-1]))
    resampled = np.stack([np.interp(along, walked, axis) for axis in smoothed.T], axis=1)
    return Course(resampled, np.linspace(*radii, len(along)))


def _sample_count(length: float | np.floating) -> int:
    return int(SAMPLES_PER_VOXEL * length) + 2
