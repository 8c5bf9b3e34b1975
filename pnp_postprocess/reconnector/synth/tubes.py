"""Tubes as chains of balls, and how they are drawn on a grid."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import as_triple, as_volume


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
        canvas: np.ndarray,
        spacing: np.ndarray,
        *,
        peaks: np.ndarray | None = None,
        blur: float = 0.01,
    ) -> np.ndarray:
        """Raise `canvas` to `peak * sigmoid((radius - distance) / blur)` around each point."""
        _draw(
            as_volume(canvas),
            as_triple(self.points, 0.0),
            np.ascontiguousarray(self.radii, dtype=float),
            np.ones(len(self)) if peaks is None else peaks.astype(float),
            as_triple(spacing, 1.0),
            blur,
        )
        return canvas


@kernel(fastmath=True)
def _draw(
    canvas: np.ndarray,
    points: np.ndarray,
    radii: np.ndarray,
    peaks: np.ndarray,
    spacing: np.ndarray,
    blur: float,
) -> None:
    low, high, nearest = np.empty(3, np.int64), np.empty(3, np.int64), np.empty(3, np.int64)
    for point, radius, peak in zip(points, radii, peaks):  # noqa: B905
        reach = radius + 5 * blur
        for axis in range(3):
            nearest[axis] = round(point[axis] / spacing[axis])
            first = min(int(np.ceil((point[axis] - reach) / spacing[axis])), nearest[axis])
            last = max(int(np.floor((point[axis] + reach) / spacing[axis])), nearest[axis])
            low[axis], high[axis] = max(first, 0), min(last + 1, canvas.shape[axis])
        for z in range(low[0], high[0]):
            for y in range(low[1], high[1]):
                across = (z * spacing[0] - point[0]) ** 2 + (y * spacing[1] - point[1]) ** 2
                for x in range(low[2], high[2]):
                    if canvas[z, y, x] >= peak:
                        continue
                    distance = np.sqrt(across + (x * spacing[2] - point[2]) ** 2)
                    if z == nearest[0] and y == nearest[1] and x == nearest[2]:
                        distance = min(distance, radius - 3 * blur)  # hair-thin tubes stay whole
                    if distance <= reach:
                        value = peak / (1 + np.exp((distance - radius) / blur))
                        canvas[z, y, x] = max(canvas[z, y, x], value)
