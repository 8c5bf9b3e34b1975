"""The data terms that the solver can minimize."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DataTerm:
    """h(u) = ⟨u, cost⟩ + curvature/2 · ‖u‖²."""

    cost: np.ndarray
    curvature: float = 0.0

    @staticmethod
    def two_phase(image: np.ndarray, *, foreground: float, background: float) -> "DataTerm":
        """Chan, Esedoglu and Nikolova's term: each voxel prefers the nearer constant."""
        return DataTerm((foreground - image) ** 2 - (background - image) ** 2)

    @staticmethod
    def least_squares(target: np.ndarray) -> "DataTerm":
        """½‖u - target‖². It keeps low probabilities, which a linear term would drive to zero."""
        return DataTerm(-target, 1.0)
