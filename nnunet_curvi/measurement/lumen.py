"""A mask as a smooth solid, which is probed with rays."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import as_triple, as_volume

RAYS = 16  # across a 3D vessel
STEP = 0.5  # along a ray, in the finest voxel edge
OUTSIDE_IMAGE = -1.0
OUTER_WALL = 0.2  # a line of voxels that touch at their corners falls to 0.25 between them
WIDEST_BOX = 64  # voxels; a wider one is sampled
LONGEST_RAY = 1.7  # times the largest radius that is expected
LONGEST_OVER_MEDIAN = 2.5  # a longer ray has strayed into a vessel that touches this one


class Sections(NamedTuple):
    """Cross-sections, with an entry per array."""

    centres: np.ndarray
    radii: np.ndarray  # of the circle with the same area; in 2D, half the width
    cut: np.ndarray  # whether the image's edge runs through it


class Lumen:
    """Points are `(z, y, x)` in units of the finest voxel edge, with z = 0 in 2D.

    Attributes:
        edges: of a voxel, in the same units.
        coarsest: the longest of them.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray) -> None:
        self.ndim = mask.ndim
        self.volume = np.ascontiguousarray(as_volume(mask)).view(np.uint8)
        self.edges = as_triple(spacing / spacing.min(), 1.0)
        self.coarsest = float(self.edges.max())

    def contains(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Whether the straight line between two points stays in the mask."""
        return _lowest(self.volume, self.edges, start, end) > OUTER_WALL

    def sections(self, points: np.ndarray, tangents: np.ndarray, widest: float) -> Sections:
        """Across each unit tangent, through a vessel whose radius is at most `widest`."""
        reach = float(LONGEST_RAY * widest + self.coarsest)
        rays = RAYS if self.ndim == 3 else 2
        return Sections(*_sections(self.volume, self.edges, points, tangents, reach, rays))

    def voxels_around(self, point: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """For each voxel of a box: its offset from the point, and whether it is in the mask."""
        first = np.maximum(np.ceil((point - reach) / self.edges), 0).astype(int)
        last = np.maximum((point + reach) // self.edges + 1, 0).astype(int)
        strides = np.ceil((last - first) / WIDEST_BOX).astype(int).clip(1)
        box = self.volume[tuple(map(slice, first, last, strides))]
        voxels = np.indices(box.shape).reshape(3, -1).T * strides + first
        return voxels * self.edges - point, box.ravel() != 0

    def depth(self, point: np.ndarray, direction: np.ndarray, reach: float) -> tuple[float, bool]:
        """How far the mask goes on in this direction, and whether the image ends there."""
        depth, _, cut = _cast(self.volume, *point / self.edges, *direction / self.edges, reach)
        return depth, cut


@kernel()
def _interpolate(volume: np.ndarray, z: float, y: float, x: float) -> float:
    depth, height, width = volume.shape
    if min(z, y, x) < -0.5 or z > depth - 0.5 or y > height - 0.5 or x > width - 0.5:
        return OUTSIDE_IMAGE
    z, y, x = max(z, 0.0), max(y, 0.0), max(x, 0.0)
    z0, y0, x0 = int(z), int(y), int(x)
    z1, y1, x1 = min(z0 + 1, depth - 1), min(y0 + 1, height - 1), min(x0 + 1, width - 1)
    z, y, x = z - z0, y - y0, x - x0
    value = 0.0
    for plane, weight in ((z0, 1 - z), (z1, z)):
        upper = (1 - x) * volume[plane, y0, x0] + x * volume[plane, y0, x1]
        lower = (1 - x) * volume[plane, y1, x0] + x * volume[plane, y1, x1]
        value += weight * ((1 - y) * upper + y * lower)
    return value


@kernel()
def _lowest(volume: np.ndarray, edges: np.ndarray, start: np.ndarray, end: np.ndarray) -> float:
    dz, dy, dx = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    steps = int(np.sqrt(dz * dz + dy * dy + dx * dx) / STEP) + 1
    lowest = 1.0
    for step in range(steps + 1):
        share = step / steps
        z, y, x = start[0] + share * dz, start[1] + share * dy, start[2] + share * dx
        lowest = min(lowest, _interpolate(volume, z / edges[0], y / edges[1], x / edges[2]))
    return lowest


@kernel()
def _cast(
    volume: np.ndarray, z: float, y: float, x: float, dz: float, dy: float, dx: float, reach: float
) -> tuple[float, float, bool]:
    """The integrals along a ray of the mask, and of the mask times twice the distance.

    They are the distance to the wall, and its square. Interpolation keeps a vessel's mass, so
    they do not shrink a thin vessel as a threshold would. The third value says whether the image
    ended within the vessel.
    """
    length = square = highest = 0.0
    previous = 1.0
    distance = STEP / 2
    while distance < reach:
        value = _interpolate(volume, z + distance * dz, y + distance * dy, x + distance * dx)
        if value == OUTSIDE_IMAGE:
            return length, square, previous >= 0.5
        if value == 0 or previous < min(value, highest / 2):  # or rising into the next vessel
            break
        length += value * STEP
        square += value * STEP * 2 * distance
        highest = max(highest, value)
        previous = value
        distance += STEP
    return length, square, False


@kernel()
def _sections(
    volume: np.ndarray,
    edges: np.ndarray,
    points: np.ndarray,
    tangents: np.ndarray,
    reach: float,
    rays: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    centres = points.copy()
    radii = np.zeros(len(points))
    cut = np.zeros(len(points), np.bool_)
    across = np.zeros((2, 3))
    directions = np.zeros((rays, 3))
    walls = np.zeros(rays)
    ez, ey, ex = edges[0], edges[1], edges[2]
    for row in range(len(points)):
        _set_perpendiculars(tangents[row], across, rays == 2)
        z, y, x = points[row, 0] / ez, points[row, 1] / ey, points[row, 2] / ex
        for ray in range(rays):
            angle = 2 * np.pi * ray / rays
            cos, sin = np.cos(angle), np.sin(angle)
            for axis in range(3):
                directions[ray, axis] = cos * across[0, axis] + sin * across[1, axis]
            dz, dy, dx = directions[ray, 0] / ez, directions[ray, 1] / ey, directions[ray, 2] / ex
            length, square, at_edge = _cast(volume, z, y, x, dz, dy, dx, reach)
            walls[ray] = length if rays == 2 else np.sqrt(square)
            cut[row] |= at_edge
        # Each ray stands for a sector of the section, or in 2D for one side of it.
        power = 1 if rays == 2 else 2
        longest = LONGEST_OVER_MEDIAN * _upper_median(walls)
        size = 1e-9
        for ray in range(rays):
            walls[ray] = min(walls[ray], longest)
            size += walls[ray] ** power
        radii[row] = (size / rays) ** (1 / power)
        for ray in range(rays):
            pull = power / (power + 1) * walls[ray] ** (power + 1) / size
            for axis in range(3):
                centres[row, axis] += pull * directions[ray, axis]
    return centres, radii, cut


@kernel()
def _set_perpendiculars(tangent: np.ndarray, across: np.ndarray, is_2d: bool) -> None:
    """Two unit vectors. In 2D, the first lies in the image."""
    least = 0
    for axis in (1, 2):
        if not is_2d and abs(tangent[axis]) < abs(tangent[least]):
            least = axis
    a, b = (least + 1) % 3, (least + 2) % 3
    norm = max(np.hypot(tangent[a], tangent[b]), 1e-9)
    across[0, least], across[0, a], across[0, b] = 0.0, tangent[b] / norm, -tangent[a] / norm
    for axis in range(3):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        across[1, axis] = tangent[a] * across[0, b] - tangent[b] * across[0, a]


@kernel()
def _upper_median(values: np.ndarray) -> float:
    """For a few values, this is faster to run and to compile than `np.median`."""
    median = np.inf
    for value in values:
        smaller = 0
        for other in values:
            smaller += other <= value
        if 2 * smaller > len(values):
            median = min(median, value)
    return median
