"""Turn a case as a radiologist expects it, so that the page need not know about affines."""

from typing import Any

import numpy as np
from nibabel.orientations import io_orientation

from nnunet_curvi.io.geometry import Geometry
from pnp_postprocess.core.grid import as_triple, as_volume

# Down the page's three axes: superior to inferior, anterior to posterior, right to left.
DIRECTIONS = ("SI", "AP", "RL")
OBLIQUE_COSINE = 0.98  # about 11 degrees


class Orientation:
    """From a file's array to the page's, which always has three axes.

    Args:
        in_patient: whether the affine tells directions, and not only a spacing.
    """

    def __init__(self, geometry: Geometry, *, in_patient: bool) -> None:
        self._axes = np.arange(3)  # the file's axis for each of the page's
        self._flipped = np.zeros(3, bool)
        self._in_patient = self._oblique = False
        if in_patient and geometry.affine is not None and len(geometry.shape) == 3:
            ras_axes, signs = io_orientation(geometry.affine)[::-1].T
            self._axes = np.argsort(-ras_axes)
            self._flipped = signs[self._axes] > 0
            cosines = np.abs(geometry.affine[:3, :3]).max(axis=0) / geometry.spacing[::-1]
            self._in_patient, self._oblique = True, bool(cosines.min() < OBLIQUE_COSINE)
        self.shape = as_triple(geometry.shape, 1)[self._axes]
        self.spacing = as_triple(geometry.spacing, geometry.spacing.min())[self._axes]

    def array(self, array: np.ndarray) -> np.ndarray:
        """A view, not a copy."""
        turned = as_volume(array).transpose(self._axes)
        return np.flip(turned, tuple(np.flatnonzero(self._flipped)))

    def indices(self, indices: np.ndarray) -> np.ndarray:
        turned = as_triple(indices, 0)[..., self._axes]
        return np.where(self._flipped, self.shape - 1 - turned, turned)

    def described(self) -> dict[str, Any]:
        return {
            "shape": self.shape.tolist(),
            "spacing": self.spacing.tolist(),
            "fileAxes": ["zyx"[axis] for axis in self._axes],
            "flipped": self._flipped.tolist(),
            "directions": DIRECTIONS if self._in_patient else None,
            "oblique": self._oblique,
        }
