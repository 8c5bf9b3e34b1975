"""A reference label map with all that is needed to score predictions against it."""

from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.evaluation.metrics import Metrics, evaluate
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.masks import labels_on_grid
from nnunet_curvi.io.placement import moved, on_grid
from nnunet_curvi.io.schema import Structure


class Reference:
    """Voxels with the ignore label, or outside the field of view, count in no label map."""

    def __init__(
        self,
        path: Path,
        masks: MaskSet,
        prediction: Path,
        *,
        ignore: int | None,
        fov: Path | None = None,
    ) -> None:
        self._masks = masks
        self.mask = masks.read_reference(path, prediction)
        self.valid = None if fov is None else labels_on_grid(fov, self.mask.image) != 0
        if ignore is not None:
            labelled = self.mask.labels != ignore
            self.valid = labelled if self.valid is None else labelled & self.valid
        self.labels = self._visible(self.mask.labels)

    def _visible(self, labels: np.ndarray) -> np.ndarray:
        return labels if self.valid is None else labels * self.valid

    def read(self, path: Path) -> np.ndarray:
        """Another label map of this case, cleared where voxels do not count."""
        return self._visible(self._masks.read(path, self.mask.image).labels)

    def read_scan(self, path: Path) -> np.ndarray:
        """The grey values of this case's image, on the reference's grid."""
        scan, grid = read_image(path), self.mask.image
        if grid.segments:
            on_grid(grid, scan)  # refuses a segmentation of another scan; this one may be cropped
            values = moved(scan.intensities(), scan.geometry, grid.geometry)
        else:
            values = on_grid(scan, grid).intensities()
        return values.mean(axis=-1, dtype=np.float32) if values.ndim > len(grid.shape) else values

    def score(
        self, structure: Structure, labels: np.ndarray, before: np.ndarray | None, **options: Any
    ) -> Metrics:
        return evaluate(
            structure.mask(labels),
            structure.mask(self.labels),
            before=None if before is None else structure.mask(before),
            valid=self.valid,
            spacing=self.mask.image.spacing,
            **options,
        )
