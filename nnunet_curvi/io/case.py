"""All that is known of one case, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.image import Image


@dataclass(frozen=True)
class Case:
    """Every array lies on the grid of `geometry`, and none is ever edited.

    Attributes:
        labels: the label map, with 0 as background.
        image: the scan, as one entry per channel file. Empty where the scan was not read.
        probabilities: `(channels, *shape)`, as nnU-Net orders its channels.
        fov: True inside the field of view.
    """

    name: str
    geometry: Geometry
    labels: np.ndarray
    image: Sequence[Image] = ()
    probabilities: np.ndarray | None = None
    fov: np.ndarray | None = None

    def intensities(self) -> np.ndarray | None:
        """The scan with a last axis of all its files' channels, or None if it was not read."""
        parts = [image.intensities().reshape(*self.labels.shape, -1) for image in self.image]
        return np.concatenate(parts, axis=-1) if len(parts) > 1 else next(iter(parts), None)
