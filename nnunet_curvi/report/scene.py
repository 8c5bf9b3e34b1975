"""One case as the scores report draws it: its label maps as volumes, and its image."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnunet_curvi.evaluation.classes import union_of
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.evaluation.topology import centerline
from nnunet_curvi.io.discovery import BITMAP_SUFFIXES, suffix_of
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.report.colours import Code
from nnunet_curvi.report.views import View
from pnp_postprocess.core.grid import as_volume, bounding_box, distinct_values
from pnp_postprocess.core.inputs import spatial
from pnp_postprocess.morphology.components import label_components

MARGIN = 8  # voxels around the labels of a volume
WINDOW_QUANTILES = (0.01, 0.995)


class Layer(NamedTuple):
    title: str
    labels: np.ndarray
    components: np.ndarray  # of all classes together


class Scene:
    """Attributes:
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

        def layer(title: str, labels: np.ndarray) -> Layer:
            labels = as_volume(labels * union.mask(labels))
            return Layer(title, labels, label_components(labels != 0)[0])

        self.reference = layer("Reference", reference.labels)
        self.before = None if before is None else layer("Before", before)
        self.predictions = [layer(title, labels) for title, labels in predictions.items()]
        self.layers = [self.before, *self.predictions] if self.before else self.predictions
        self.scan = None if scan is None else as_volume(scan)
        everything = (self.reference, *self.layers)
        present = {int(label) for each in everything for label in distinct_values(each.labels)}
        meanings = LabelSchema(list(structures)).meanings
        self.names = {label: ", ".join(sorted(meanings[label])) for label in sorted(present)}

        image = reference.mask.image
        self.ndim = len(image.shape)
        self.views = View.all_of(image.geometry, suffix_of(image.path) not in BITMAP_SUFFIXES)
        self.is_volume = len(self.views) > 1
        if self.is_volume and present:
            box = bounding_box(np.logical_or.reduce([each.labels for each in everything]), MARGIN)
            cropped = (view.within(box) for view in self.views)
            self.views = sorted(cropped, key=lambda view: -view.size[1:].prod())

    @cached_property
    def line(self) -> tuple[np.ndarray, ...]:
        """The reference's centerline."""
        mask = self.reference.labels != 0
        if self.is_volume:
            return centerline(mask)
        flat = spatial(mask)
        return np.unravel_index(np.ravel_multi_index(centerline(flat), flat.shape), mask.shape)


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
