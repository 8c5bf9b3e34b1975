"""Tubes as chains of balls, and how they are drawn on a grid."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import as_triple, as_volume

SHARP = 0.01  # the blur, in voxels, of a tube with a hard edge
DRAWN_BLURS = 5  # a ball is drawn this many blurs beyond its radius
CORE_BLURS = 3  # the voxel nearest to its centre counts as at least this many blurs inside it


@dataclass(frozen=True)
class Tubes:
    """Centerline points `(n, ndim)` and their radii `(n,)`, in units of the finest voxel edge."""

    points: np.ndarray
    radii: np.ndarray

    @staticmethod
    def join(parts: Iterable["Tubes"], ndim: int) -> "Tubes":
        every = [Tubes(np.empty((0, ndim)), np.empty(0)), *parts]
        return Tubes(
            np.concatenate([part.points for part in every]),
            np.concatenate([part.radii for part in every]),
        )

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, which: slice | np.ndarray) -> "Tubes":
        return Tubes(self.points[which], self.radii[which])

    def inside(self, extent: np.ndarray, margin: float = 0.0) -> np.ndarray:
        return ((self.points >= -margin) & (self.points < extent + margin)).all(axis=1)

    def sample(self, image: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        """The image's value at the voxel nearest to each point."""
        voxels = np.rint(self.points / spacing).astype(int).clip(0, np.array(image.shape) - 1)
        return image[tuple(voxels.T)]

    def draw(
        self,
        image: np.ndarray,
        spacing: np.ndarray,
        *,
        peaks: np.ndarray | None = None,
        blur: float = SHARP,
    ) -> np.ndarray:
        """Raise `image` to `peak * sigmoid((radius - distance) / blur)` around each point."""
        _draw(
            as_volume(image),
            as_triple(self.points, 0.0),
            np.ascontiguousarray(self.radii, dtype=float),
            np.ones(len(self)) if peaks is None else peaks.astype(float),
            as_triple(spacing, 1.0),
            blur,
        )
        return image


@kernel(fastmath=True)
def _draw(
    image: np.ndarray,
    points: np.ndarray,
    radii: np.ndarray,
    peaks: np.ndarray,
    spacing: np.ndarray,
    blur: float,
) -> None:
    low = np.empty(3, np.int64)
    high = np.empty(3, np.int64)
    nearest = np.empty(3, np.int64)
    for point, radius, peak in zip(points, radii, peaks):  # noqa: B905
        extent = radius + DRAWN_BLURS * blur
        for axis in range(3):
            nearest[axis] = round(point[axis] / spacing[axis])
            first = min(int(np.ceil((point[axis] - extent) / spacing[axis])), nearest[axis])
            last = max(int(np.floor((point[axis] + extent) / spacing[axis])), nearest[axis])
            low[axis] = max(first, 0)
            high[axis] = min(last + 1, image.shape[axis])
        for z in range(low[0], high[0]):
            for y in range(low[1], high[1]):
                across = (z * spacing[0] - point[0]) ** 2 + (y * spacing[1] - point[1]) ** 2
                for x in range(low[2], high[2]):
                    if image[z, y, x] >= peak:
                        continue
                    distance = np.sqrt(across + (x * spacing[2] - point[2]) ** 2)
                    if z == nearest[0] and y == nearest[1] and x == nearest[2]:
                        # This keeps tubes that are thinner than a voxel connected.
                        distance = min(distance, radius - CORE_BLURS * blur)
                    if distance <= extent:
                        value = peak / (1 + np.exp((distance - radius) / blur))
                        image[z, y, x] = max(image[z, y, x], value)
