"""One branch's centerline, as it moves from the skeleton's voxels to the middle of the vessel."""

from collections.abc import Sequence

import numpy as np

from nnunet_curvi.measurement.curves import arc_lengths, points_at, smoothed, unit
from nnunet_curvi.measurement.ends import Axis
from nnunet_curvi.measurement.lumen import Lumen, Sections
from pnp_postprocess.core.grid import as_triple
from pnp_postprocess.morphology.branches import Branch

# A course is smoothed over this many radii, or voxel edges along each axis if that is more.
SMOOTHING_RADII = 0.8
SMOOTHING_VOXELS = 1.5
# A direction is taken over this many times the radius plus a coarsest voxel edge.
END_AXIS = 2.0
JUNCTION_AXIS = 3.0
BEND = 0.6  # 0.5 would be exact for a parabola, but smoothing has straightened the end
LONGEST_CUT = 6  # radii. A vessel that touches the image's edge for longer runs along it
# Near a junction, a section is shared if it is this much wider than most within so many radii.
FLARE = 1.1
FLARE_RADII = 6
LEAST_RADIUS = 0.25
WIDEST = 1.8  # times the largest ball in the branch; a wider section has run along another vessel


class Trace:
    """Side 0 is the start, and side 1 the end. Lengths are in units of the finest voxel edge.

    Attributes:
        vertices: the numbers of the junctions or free ends on both sides.
        free: whether each is a free end.
        ends: their points.
        margins: the lengths on both sides in which a cross-section is not the branch's alone.
        core: the evenly spaced points between the margins, or one point for a stub.
        radii: at each of those.
        radius: their mean.
        axes: the course on both sides of the core.
    """

    def __init__(self, branch: Branch, degrees: Sequence[int], lumen: Lumen, finest: float) -> None:
        self.lumen = lumen
        self.vertices = [branch.start, branch.end]
        self.free = [degree == 1 for degree in degrees]
        self._forks = [degree > 2 for degree in degrees]
        skeleton = as_triple(branch.voxels, 0) * lumen.edges
        balls = branch.radii / finest
        own = _own_balls(balls, arc_lengths(skeleton), self.free)
        self._ball = float(own.mean())
        self._thinnest = max(float(own.min()) - 0.5, LEAST_RADIUS)  # a thinner section grazes
        self._widest = WIDEST * (float(own.max()) + lumen.coarsest / 2)
        self.radius = self._ball
        self.core = self._skeleton = self._smoothed(skeleton)
        self.radii = balls
        self.ends = [self.core[0], self.core[-1]]
        self.margins = [float(balls[side]) + lumen.coarsest for side in (0, -1)]
        self.axes: list[Axis] = []

    @property
    def is_stub(self) -> bool:
        """Whether it is too short to have cross-sections of its own."""
        return len(self.core) == 1

    @property
    def is_closed(self) -> bool:
        return self.vertices[0] == self.vertices[1]

    def points(self) -> np.ndarray:
        """From end to end, without the part of the core that an end has moved close to, or past."""
        counts = [0, 0]
        for side, axis in enumerate([] if self.is_stub and self.is_closed else self.axes):
            room = 0 if self.is_stub else self.margins[side] / 2
            for point in self.core[:: -1 if side else 1]:
                if (self.ends[side] - point) @ axis.direction >= room:
                    break
                counts[side] += 1
        core = self.core[counts[0] : len(self.core) - counts[1]]
        if not len(core):
            return np.vstack([self._way(0, self.ends[1]), self.ends[1]])
        return np.concatenate([self._way(0, core[0]), core, self._way(1, core[-1])[::-1]])

    def centre(self) -> None:
        """Move the core to the centres of the cross-sections between the margins."""
        points = self.points()
        lengths = arc_lengths(points)
        room = lengths[-1] - sum(self.margins)
        if room >= 1:
            wanted = self.margins[0] + np.arange(int(room) + 1) * (room / int(room))
        else:
            wanted = np.array([lengths[-1] * self.margins[0] / sum(self.margins)])
        span = max(self.radius, 1.5 * self.lumen.coarsest)
        around = points_at(points, lengths, np.concatenate([wanted - span, wanted, wanted + span]))
        behind, here, ahead = around.reshape(3, -1, 3)
        tangents = unit(ahead - behind)
        centres, radii, cut = self._sections(here, tangents)
        clear = self._clear_stretch(radii, cut)
        self.radii = radii[clear].clip(LEAST_RADIUS, self._widest)
        self.radius = float(self.radii.mean())
        self.core = self._smoothed(centres[clear])
        tangents = tangents[clear]
        self.axes = [
            self._axis(self.core, self.radii, -tangents[0], self._forks[0]),
            self._axis(self.core[::-1], self.radii[::-1], tangents[-1], self._forks[1]),
        ]

    def _sections(self, points: np.ndarray, tangents: np.ndarray) -> Sections:
        """The lumen's sections, but for what the skeleton shows to be wrong."""
        centres, radii, cut = self.lumen.sections(points, tangents, self._widest)
        if len(points) == 1:  # a stub, whose one section takes in the vessels that it joins
            return Sections(points, np.minimum(radii, self._ball + self.lumen.coarsest / 2), cut)
        sound = np.flatnonzero(radii >= self._thinnest)
        if 0 < len(sound) < len(radii):
            radii = np.interp(np.arange(len(radii)), sound, radii[sound])
        return Sections(np.where((radii > self._widest)[:, None], points, centres), radii, cut)

    def _way(self, side: int, inner: np.ndarray) -> np.ndarray:
        """From an end toward a point: straight or, if that leaves the mask, along the skeleton."""
        end = self.ends[side]
        if self.free[side] or self.lumen.contains(end, inner):
            return end[None]
        skeleton = self._skeleton[:: -1 if side else 1]
        last = np.linalg.norm(skeleton - inner, axis=1).argmin()
        first = np.linalg.norm(skeleton[: last + 1] - end, axis=1).argmin()
        return np.vstack([end, skeleton[first + 1 : last]])

    def _smoothed(self, points: np.ndarray) -> np.ndarray:
        sigmas = np.maximum(SMOOTHING_RADII * self.radius, SMOOTHING_VOXELS * self.lumen.edges)
        return smoothed(points, sigmas)

    def _clear_stretch(self, radii: np.ndarray, cut: np.ndarray) -> slice:
        """Without the sections that the image's edge cuts short, or that a junction widens."""
        counts = []
        for order, is_free in zip((1, -1), self.free, strict=True):
            if is_free:
                count = int(cut[::order].argmin())
                counts.append(count if count <= LONGEST_CUT * self.radius else 0)
            else:
                nearest = radii[::order][: int(FLARE_RADII * self.radius) + 3]
                usual = np.sort(nearest)[(len(nearest) - 1) // 2]
                counts.append(int((nearest > FLARE * usual + LEAST_RADIUS).argmin()))
        return slice(counts[0], max(len(radii) - counts[1], counts[0] + 1))

    def _axis(self, core: np.ndarray, radii: np.ndarray, tangent: np.ndarray, forks: bool) -> Axis:
        """At the first point. Where the core is short, the earlier `tangent` makes up for it."""
        reach = JUNCTION_AXIS if forks else END_AXIS
        wanted = int(reach * (radii[0] + self.lumen.coarsest)) + 1
        steps = min(wanted, len(core) - 1)
        chord = core[0] - core[steps] + (wanted - steps) / 2 * tangent
        # A chord has the direction of its middle, and a bend goes on. Not so near a junction,
        # where the other branches bend it.
        if not forks and len(core) > 2 * steps:
            chord += BEND * (core[0] - 2 * core[steps] + core[2 * steps])
        radius = float(radii[: steps // 2 + 1].mean())
        return Axis(core[0], unit(chord), radius, radius * ((steps + 1) / (wanted + 1)) ** 2)


def _own_balls(balls: np.ndarray, along: np.ndarray, free: Sequence[bool]) -> np.ndarray:
    """The radii along a skeleton, without those in a junction or on the way to a free end's rim."""
    usual = np.sort(balls)[len(balls) // 2]
    start, end = (
        usual if is_free else balls[side] for side, is_free in zip((0, -1), free, strict=True)
    )
    own = (along >= start) & (along <= along[-1] - end)
    if own.any():
        return balls[own]
    return np.array([usual if all(free) else balls.min()])
