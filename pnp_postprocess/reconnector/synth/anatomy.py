"""Random vessel trees and capillary meshes, in any number of dimensions.

The numbers in a random draw are the range or the shape of that draw's distribution.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.reconnector.synth.tubes import Tubes

STEP = 0.7  # under one voxel, so that a drawn centerline is connected
MESH_SHARE = 0.2  # of the images show a mesh, and the others trees
COMPANION_CHANCE = 0.4  # that a second trunk runs beside the first, as a vein beside an artery
COMPANION_RADIUS = 0.8  # as a share of the first trunk's
LARGE_IMAGE = 300  # voxels; a larger image starts with one more trunk
LOOK_AHEAD = (1, 1.5, 2.5)  # where a bud probes the density, in usual distances between vessels
DENSITY_OUTSIDE = 0.7  # assumed beyond the image, where 1 is usual
LEAST_CHARGE = 5  # points that each branch takes from the budget, so that growth always ends
FORK_RADIUS = 1.25  # a branch forks only if it ends this many times thicker than the thinnest
OVERSHOOT = 12  # voxels that a branch may run beyond the image
PARENT_CLEARANCE = 3  # voxels beyond its parent's radius, within which a branch meets nothing
MESH_JITTER = 0.45  # cells by which a mesh's seed points leave their lattice


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt((vectors**2).sum(axis=-1, keepdims=True)), 1e-9)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def random_curve(
    rng: np.random.Generator, start: np.ndarray, heading: np.ndarray, length: float, bend: float
) -> np.ndarray:
    """A smooth random curve: its heading drifts, and swings about the drift by about `bend`."""
    count = max(int(length / STEP), 2)
    noise = rng.standard_normal((2, count, len(start)))
    wavelength = rng.uniform(4, 14)
    swing = ndimage.gaussian_filter1d(noise[0], wavelength, axis=0) * np.sqrt(3.5 * wavelength)
    headings = unit(heading + bend * (swing - swing[0] / 2 + 0.1 * noise[1].cumsum(axis=0)))
    return start + STEP * (headings.cumsum(axis=0) - headings[0])


def turned(rng: np.random.Generator, heading: np.ndarray, degrees: float) -> np.ndarray:
    """A heading turned by an angle, toward a random side."""
    side = rng.standard_normal(len(heading))
    side = unit(side - side @ heading * heading)
    return np.cos(np.radians(degrees)) * heading + np.sin(np.radians(degrees)) * side


@dataclass(frozen=True)
class GrowthParameters:
    """What the vessels of one image have in common."""

    thinnest: float  # radius
    thickest: float
    bend: float  # about how far a heading swings, in radians
    branch_every: float  # the mean length between side branches
    crossing: float  # the chance that a vessel passes through another that it meets
    looping: float  # otherwise, the chance that it ends on the other, and not just short of it
    filling: float  # centerline length per voxel

    @staticmethod
    def random(rng: np.random.Generator, ndim: int) -> "GrowthParameters":
        thinnest = 0.5 + 1.6 * rng.random() ** 2.5
        return GrowthParameters(
            thinnest=thinnest,
            thickest=thinnest + log_uniform(rng, 1.2, 7 if ndim == 2 else 4.5),
            bend=log_uniform(rng, 0.2, 0.65),
            branch_every=log_uniform(rng, 18, 50) * (1 if ndim == 2 else 0.6),
            crossing=rng.uniform(0.1, 0.55) if ndim == 2 else 0.15,
            looping=rng.uniform(0.0, 0.4),
            filling=log_uniform(rng, 0.015, 0.055) / thinnest**0.7
            if ndim == 2
            else log_uniform(rng, 0.0012, 0.006) / thinnest,
        )


class TreeGrower:
    """Grows trees, thick branches first, until the image holds its share of centerline."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray):
        self.rng = rng
        self.spacing = spacing
        self.extent = np.array(shape) * spacing
        self.growth = GrowthParameters.random(rng, len(shape))
        self.occupied = np.zeros(shape, np.float32)
        # A cell's edge is the usual distance between vessels.
        self.cell = self.growth.filling ** (-1 / (len(shape) - 1))
        self.density = np.zeros((self.extent // self.cell + 1).astype(int))
        # Branches yet to grow, as a heap: rank, tie-break, start, heading, radius, parent's radius.
        self.buds: list[tuple[float, int, np.ndarray, np.ndarray, float, float]] = []
        self.order = itertools.count()

    def grow(self) -> list[Tubes]:
        branches: list[Tubes] = []
        budget = self.growth.filling * self.occupied.size / STEP
        for _ in range(self.rng.integers(1, 4) + int(self.extent.max() > LARGE_IMAGE)):
            self._plant()
        while budget > 0:
            if not self.buds:
                self._plant()
            start, heading, radius, parent_radius = heapq.heappop(self.buds)[2:]
            if self._crowding(start, heading) > self.rng.uniform(0.3, 1.3):
                budget -= 1
                continue
            branch = self._extend(start, heading, radius, parent_radius)
            branch.draw(self.occupied, self.spacing)
            branches.append(branch)
            inside = branch.inside(self.extent)
            np.add.at(
                self.density,
                tuple((branch.points[inside] // self.cell).astype(int).T),
                STEP / self.cell,
            )
            budget -= max(inside.sum(), LEAST_CHARGE)
        return branches

    def _bud(
        self, start: np.ndarray, heading: np.ndarray, radius: float, parent_radius: float
    ) -> None:
        radius = max(radius, self.growth.thinnest)
        rank = -radius * self.rng.uniform(0.4, 1.6)
        heapq.heappush(self.buds, (rank, next(self.order), start, heading, radius, parent_radius))

    def _crowding(self, start: np.ndarray, heading: np.ndarray) -> float:
        """How full the space ahead is, where 1 is usual. Vessels grow toward unsupplied tissue."""
        ahead = Tubes(start + np.outer(LOOK_AHEAD, heading) * self.cell, np.zeros(len(LOOK_AHEAD)))
        cells = (ahead.points // self.cell).astype(int).clip(0, np.array(self.density.shape) - 1)
        densities = self.density[tuple(cells.T)]
        return float(np.where(ahead.inside(self.extent), densities, DENSITY_OUTSIDE).mean())

    def _plant(self) -> None:
        """Start a trunk at the border of the image, heading inward."""
        start, aim = self.rng.random((2, len(self.extent))) * self.extent
        axis = self.rng.integers(len(start))
        start[axis] = self.rng.choice([0, self.extent[axis] - 1])
        radius = self.growth.thickest * self.rng.uniform(0.5, 1)
        heading = unit(0.7 * aim + 0.15 * self.extent - start)
        self._bud(start, heading, radius, np.inf)
        if self.rng.random() < COMPANION_CHANCE:
            beside = start + turned(self.rng, heading, 90) * (2 * radius + self.rng.uniform(2, 8))
            self._bud(beside, heading, radius * COMPANION_RADIUS, np.inf)

    def _extend(
        self, start: np.ndarray, heading: np.ndarray, radius: float, parent_radius: float
    ) -> Tubes:
        rng = self.rng
        growth = self.growth
        length = growth.branch_every * rng.uniform(0.6, 2.6) * (0.6 + 0.5 * radius)
        points = random_curve(rng, start, heading, length, growth.bend / max(radius, 1) ** 0.3)
        end_radius = max(radius * rng.uniform(0.5, 0.9), growth.thinnest * rng.uniform(0.9, 1.1))
        beading = 1 + 0.1 * np.sin(np.arange(len(points)) * rng.uniform(0.05, 0.3))
        branch = Tubes(points, np.linspace(radius, end_radius, len(points)) * beading)
        stop = self._where_it_stops(branch, parent_radius)
        forks = stop == len(branch) and end_radius > FORK_RADIUS * growth.thinnest
        branch = branch[:stop]
        headings = unit(np.gradient(branch.points, axis=0))
        for at in rng.integers(stop, size=rng.poisson(stop * STEP / growth.branch_every)):
            side = turned(rng, headings[at], rng.uniform(35, 95))
            thickness = branch.radii[at]
            self._bud(branch.points[at], side, thickness * log_uniform(rng, 0.12, 0.8), thickness)
        if forks:
            one = turned(rng, headings[-1], rng.uniform(20, 45))
            other = unit(2 * (one @ headings[-1]) * headings[-1] - one)
            share = rng.uniform(0.25, 0.75)
            for side, flow in ((one, share), (other, 1 - share)):  # Murray's law
                self._bud(branch.points[-1], side, end_radius * flow ** (1 / 3), end_radius)
        return branch

    def _where_it_stops(self, branch: Tubes, parent_radius: float) -> int:
        """How many points a branch keeps: it may leave the image, or end at or near a vessel."""
        outside = np.flatnonzero(~branch.inside(self.extent, margin=OVERSHOOT))
        stop = max(outside[0], 2) if len(outside) else len(branch)
        hits = branch.sample(self.occupied, self.spacing) > FOREGROUND_THRESHOLD
        hits &= branch.inside(self.extent)
        for at in np.flatnonzero(hits[1:stop] & ~hits[: stop - 1]) + 1:
            if (
                at * STEP < parent_radius + PARENT_CLEARANCE
                or self.rng.random() < self.growth.crossing
            ):
                continue
            if self.rng.random() < self.growth.looping:
                return int(at + 1)
            return int(max(at - (branch.radii[at] + self.rng.uniform(4, 25)) / STEP, 2))
        return int(stop)


def grow_mesh(rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray) -> list[Tubes]:
    """A network of loops: bent edges of a Voronoi diagram, some of them left out."""
    ndim = len(shape)
    extent = np.array(shape) * spacing
    growth = GrowthParameters.random(rng, ndim)
    cell = log_uniform(rng, 16, 55) * growth.thinnest**0.5 if ndim == 2 else rng.uniform(36, 60)
    centres = np.stack(np.meshgrid(*(np.arange(-cell, e + 2 * cell, cell) for e in extent)), -1)
    centres = centres.reshape(-1, ndim)
    cells = spatial.Delaunay(centres + rng.uniform(-MESH_JITTER, MESH_JITTER, centres.shape) * cell)
    corners = cells.points[cells.simplices].mean(axis=1)
    radii = growth.thinnest * np.exp(np.abs(rng.normal(0, rng.uniform(0.1, 0.7), len(corners))))
    kept = rng.uniform(0.8, 1.05) if ndim == 2 else rng.uniform(0.55, 0.75)
    edges = []
    for one, slot in np.argwhere(cells.neighbors > np.arange(len(corners))[:, None]):
        other = cells.neighbors[one, slot]
        span = corners[other] - corners[one]
        if rng.random() < kept:
            points = random_curve(
                rng, corners[one], unit(span), np.linalg.norm(span) + 2, growth.bend
            )
            along = np.linspace(0, 1, len(points))
            points += along[:, None] * (corners[other] - points[-1])
            # Pinning the far end stretches the curve, which must not open holes in it.
            twice = ndimage.zoom(points, (2, 1), order=1, mode="nearest")
            edges.append(Tubes(twice, np.linspace(radii[one], radii[other], len(twice))))
    return edges


def random_branches(
    rng: np.random.Generator, shape: tuple[int, ...], spacing: np.ndarray
) -> list[Tubes]:
    """The branches of one image: trees, or sometimes a mesh."""
    if rng.random() < MESH_SHARE:
        return grow_mesh(rng, shape, spacing)
    return TreeGrower(rng, shape, spacing).grow()
