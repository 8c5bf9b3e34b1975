"""Vessels whose lengths, radii and branches are known, at random rotations and spacings."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

SAMPLES = 1200  # along each axis


@dataclass(frozen=True)
class Tube:
    points: np.ndarray
    radii: np.ndarray
    stenosis: float = 0.0
    flat: bool = False  # whether its ends are flat, and not round

    @property
    def length(self):
        return np.linalg.norm(np.diff(self.points, axis=0), axis=1).sum()


@dataclass(frozen=True)
class Phantom:
    """Lengths are in the finest voxel edge, and a tube's points are indices times the spacing."""

    mask: np.ndarray
    spacing: np.ndarray
    tubes: list[Tube]


def line(start, end, radius, last_radius=None, **more):
    radii = np.linspace(radius, last_radius or radius, SAMPLES)
    return Tube(np.linspace(start, end, SAMPLES), radii, **more)


def rasterize(tubes, spacing, margin=2):
    """A voxel is inside if its centre is within the radius at the nearest point of an axis."""
    spacing = np.asarray(spacing, float)
    lows = [tube.points.min(axis=0) - tube.radii.max() for tube in tubes]
    highs = [tube.points.max(axis=0) + tube.radii.max() for tube in tubes]
    corner = (np.floor(np.min(lows, axis=0) / spacing) - margin) * spacing
    mask = np.zeros(np.ceil((np.max(highs, axis=0) - corner) / spacing).astype(int) + margin, bool)
    tubes = [replace(tube, points=tube.points - corner) for tube in tubes]
    for tube in tubes:
        near = np.zeros_like(mask)
        reach = tube.radii.max() + tube.length / 100
        for point in tube.points[:: SAMPLES // 100]:
            low, high = np.maximum(point - reach, 0) / spacing, (point + reach) / spacing + 1
            near[tuple(map(slice, low.astype(int), high.astype(int)))] = True
        voxels = np.argwhere(near & ~mask)
        distances, nearest = KDTree(tube.points, 64).query(
            voxels * spacing, distance_upper_bound=reach
        )
        inside = distances <= tube.radii[nearest.clip(max=SAMPLES - 1)]
        if tube.flat:
            inside &= (nearest > 0) & (nearest < SAMPLES - 1)
        mask[tuple(voxels[inside].T)] = True
    return Phantom(mask, spacing, tubes)


def helix(rng, ndim, voxel):
    """In 2D, a wave."""
    radius = rng.uniform(1.5, 4) * voxel
    coil = rng.uniform(3.5, 5) * radius + 2 * voxel
    turn = np.linspace(0, 3 * np.pi, SAMPLES)
    if ndim == 2:
        points = coil * np.c_[np.sin(turn), turn]
        lengths = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
        turn = np.interp(np.linspace(0, lengths[-1], SAMPLES), lengths, turn)
    points = coil * np.c_[np.sin(turn), turn * (1 if ndim == 2 else 0.3), np.cos(turn)]
    return [Tube(points[:, :ndim], np.full(SAMPLES, radius), flat=rng.random() < 0.5)]


def ring(rng, ndim, voxel):
    radius = rng.uniform(1.5, 4) * voxel
    turn = np.linspace(0, 2 * np.pi, SAMPLES)
    points = rng.uniform(4, 7) * radius * np.c_[np.sin(turn), np.cos(turn), 0 * turn]
    return [Tube(points[:, :ndim], np.full(SAMPLES, radius))]


def tree(rng, ndim, voxel):
    """Seven tapering branches of 5 to 8 diameters. The last have a radius of 1.5 to 2 voxels."""
    thinning = 0.85

    def grow(start, frame, radius, generation):
        end = start + frame[0] * rng.uniform(10, 16) * radius
        yield line(start[:ndim], end[:ndim], radius, thinning * radius)
        for sign in (-1, 1) if generation < 2 else ():
            angle = sign * np.radians(rng.uniform(25, 45))
            turned = Rotation.from_rotvec(angle * frame[2]).apply(frame)
            twist = rng.uniform(1, 2) * (ndim == 3)
            turned = Rotation.from_rotvec(twist * turned[0]).apply(turned)
            yield from grow(end, turned, thinning**2 * radius, generation + 1)

    def touch(a, b):
        ends = [tube.points[[0, -1]] for tube in (a, b)]
        gap = cdist(a.points[::20], b.points[::20]).min() - a.radii[0] - b.radii[0]
        return cdist(*ends).min() > 1e-6 and gap < 3 * voxel

    while True:
        tubes = list(grow(np.zeros(3), np.eye(3), rng.uniform(1.5, 2) * voxel / thinning**5, 0))
        if not any(touch(*pair) for pair in combinations(tubes, 2)):
            return tubes


def narrowing(rng, ndim, voxel):
    """A tapering vessel that is 8 voxels wide where it narrows by 20 to 70%."""
    radius = 4 * voxel
    stenosis = rng.uniform(20, 70)
    along = np.linspace(-1, 1, SAMPLES) * 10 * radius
    from_lesion = (along - rng.uniform(-3, 3) * radius) / radius
    dip = np.exp(-0.5 * (from_lesion / rng.uniform(0.8, 1.6)) ** 2)
    radii = radius * (1 - rng.uniform(0, 0.02) * from_lesion) * (1 - stenosis / 100 * dip)
    return [Tube(np.outer(along, np.eye(ndim)[0]), radii, stenosis)]


def trunk(rng, ndim, voxel):
    """A thick, straight vessel with flat ends."""
    radius = rng.uniform(8, 12) * voxel
    return [line(np.zeros(ndim), 8 * radius * np.eye(ndim)[0], radius, flat=True)]


def cut(rng, ndim, voxel):
    """A straight vessel, of which `random_phantom` keeps the middle."""
    radius = rng.uniform(1.5, 6) * voxel
    return [line(np.zeros(ndim), (20 * radius + 40 * voxel) * np.eye(ndim)[0], radius)]


KINDS = {kind.__name__: kind for kind in (helix, ring, tree, narrowing, trunk, cut)}


def random_phantom(kind, ndim, seed, coarsest=3.0, thin=False):
    """One axis has voxels up to `coarsest` times as long.

    Sizes count in that long edge or, for a `thin` phantom, in the short one.
    """
    rng = np.random.default_rng([seed, ndim, list(KINDS).index(kind)])
    spacing = np.ones(ndim)
    spacing[rng.integers(ndim)] = rng.uniform(1, coarsest)
    rotation = np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]
    shift = rng.random(ndim) * spacing
    tubes = KINDS[kind](rng, ndim, 1.0 if thin else spacing.max())
    phantom = rasterize([replace(t, points=t.points @ rotation + shift) for t in tubes], spacing)
    return _middle_of(phantom) if kind == "cut" else phantom


def _middle_of(phantom):
    """Cropped along the axis that the vessel follows most."""
    (tube,) = phantom.tubes
    axis = np.ptp(tube.points, axis=0).argmax()
    edge = phantom.spacing[axis]
    first, last = (np.quantile(tube.points[:, axis], [0.2, 0.8]) / edge).astype(int)
    points = tube.points - first * edge * np.eye(len(phantom.spacing))[axis]
    step = (points[-1] - points[0]) / (points[-1, axis] - points[0, axis])
    faces = np.array([-0.5, last - first - 0.5]) * edge
    start, end = points[0] + np.outer(faces - points[0, axis], step)
    mask = phantom.mask.take(range(first, last), axis)
    return Phantom(mask, phantom.spacing, [line(start, end, tube.radii[0])])
