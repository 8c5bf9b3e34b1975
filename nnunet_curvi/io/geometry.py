"""Where the voxels of an array lie in space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # and back
SAME_PLACE_VOXELS = 0.25  # two grids are the same if their corners are at most this far apart


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]  # (y, x) or (z, y, x)
    affine: np.ndarray | None = None  # from an index (x, y, z, 1) to RAS millimetres, if known

    @property
    def spacing(self) -> np.ndarray:
        """In the order of the array's axes: millimetres, or 1 where the file has none."""
        if self.affine is None:
            return np.ones(len(self.shape))
        return np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0)[::-1]

    @property
    def unit(self) -> str:
        return "px" if self.affine is None else "mm"

    def to_ras(self, index: Sequence[int]) -> list[float] | None:
        """The RAS millimetres of an index (x, y) or (x, y, z), if the affine is known."""
        if self.affine is None:
            return None
        x, y, z = [*index, 0][:3]
        return (self.affine @ [x, y, z, 1])[:3].tolist()

    def lies_apart_from(self, other: "Geometry") -> bool:
        """Whether both affines are known, and put this grid's corners at different places."""
        if self.affine is None or other.affine is None:
            return False
        corners = np.vstack([np.diag([*self.shape[::-1], 0][:3]), np.zeros(3)])
        offsets = np.c_[corners, np.ones(4)] @ (self.affine - other.affine).T
        return bool(np.abs(offsets).max() > SAME_PLACE_VOXELS * self.spacing.min())
