"""One case as the scores report draws it: its label maps as volumes, and its image."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnunet_curvi.evaluation.classes import union_of
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.evaluation.topology import centerline
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.report.colours import Code
from nnunet_curvi.report.views import View
from pnp_postprocess.core.grid import as_volume, bounding_box, distinct_values
from pnp_postprocess.core.inputs import spatial
from pnp_postprocess.morphology.components import label_components

MARGIN = 14  # voxels around the labels of a volume, and around the site of a close-up
WINDOW_QUANTILES = (0.01, 0.995)


class Layer(NamedTuple):
    title: str
    labels: np.ndarray
    components: np.ndarray  # of all classes together


class Scene:
    """A volume is cropped to its labels.

    Attributes:
        corner: the index in the whole volume of the first voxel.
        predictions: a layer per folder.
        layers: the same, after that of the prediction before refinement if there is one.
        names: of the labels that occur.
    """

    def __init__(
        self,
        structures: Sequence[Structure],
        reference: Reference,
        predictions: Mapping[str, np.ndarray],
        before: np.ndarray | None,
        scan: np.ndarray | None,
    ) -> None:
        union = union_of(structures)
        image = reference.mask.image
        self.ndim = len(image.shape)
        self.is_volume = spatial(reference.labels).ndim == 3
        box: tuple[slice, ...] = (slice(0, None),) * 3
        if self.is_volume:
            anything = np.zeros(image.shape, bool)
            for labels in (reference.labels, before, *predictions.values()):
                anything |= labels is not None and union.mask(labels)
            box = bounding_box(anything, MARGIN) if anything.any() else box
        self.corner = np.array([side.start for side in box])

        def layer(title: str, labels: np.ndarray) -> Layer:
            labels = as_volume(labels)[box]
            mask = union.mask(labels)
            return Layer(title, labels * mask, label_components(mask)[0])

        self.reference = layer("Reference", reference.labels)
        self.before = None if before is None else layer("Before", before)
        self.predictions = [layer(title, labels) for title, labels in predictions.items()]
        self.layers = [self.before, *self.predictions] if self.before else self.predictions
        self.scan = None if scan is None else as_volume(scan)[box]
        everything = (self.reference, *self.layers)
        present = {int(label) for each in everything for label in distinct_values(each.labels)}
        meanings = LabelSchema(list(structures)).meanings
        self.names = {label: ", ".join(sorted(meanings[label])) for label in sorted(present)}
        geometry = Geometry(self.reference.labels.shape[-self.ndim :], image.affine)
        views = View.all_of(geometry, in_patient=not image.has_only_spacing)
        self.views = sorted(views, key=lambda view: -view.size[1:].prod())

    @cached_property
    def line(self) -> tuple[np.ndarray, ...]:
        """The reference's centerline. That of a single slice is found in 2D, as for the scores."""
        _, labels, components = self.reference
        mask = spatial(labels != 0)
        line = centerline(mask, spatial(components))
        return np.unravel_index(np.ravel_multi_index(line, mask.shape), labels.shape)


def grey_window(pixels: np.ndarray) -> np.ndarray:
    finite = pixels[np.isfinite(pixels)].astype(np.float32)
    return np.quantile(finite, WINDOW_QUANTILES) if finite.size else np.zeros(2)


def error_codes(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    present = labels != 0
    codes = (reference != 0) * np.uint8(Code.MISSED)
    predicted, true = labels[present], reference[present]
    codes[present] = np.select(
        [true == 0, true == predicted], [Code.EXTRA, Code.RIGHT], Code.WRONG_CLASS
    )
    return codes
