"""Named segments that may overlap, as 3D Slicer and DICOM SEG have them."""

import colorsys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Colour = tuple[float, float, float]  # red, green and blue, from 0 to 1
GOLDEN_TURN = 0.618034  # steps of this size around the colour wheel keep neighbours apart


class Segment(NamedTuple):
    """The voxels that hold `value` in one layer. Segments of one layer cannot overlap."""

    name: str
    value: int
    layer: int
    colour: Colour


class Drawing(NamedTuple):
    """A segment with a mask of its own."""

    name: str
    value: int
    mask: np.ndarray
    colour: Colour | None = None


def default_colour(value: int) -> Colour:
    return colorsys.hsv_to_rgb((value - 1) * GOLDEN_TURN % 1, 0.75, 0.9)


def layered(drawings: Iterable[Drawing]) -> tuple[np.ndarray, list[Segment]]:
    """`(*shape, layers)`, with each drawing in the first layer where it overlaps no other."""
    layers: list[np.ndarray] = []
    segments = []
    for drawing in drawings:
        free = (i for i, layer in enumerate(layers) if not layer[drawing.mask].any())
        index = next(free, len(layers))
        if index == len(layers):
            layers.append(np.zeros(drawing.mask.shape, np.uint8))
        if drawing.value > np.iinfo(layers[index].dtype).max:
            layers[index] = layers[index].astype(np.uint16)
        layers[index][drawing.mask] = drawing.value
        colour = drawing.colour or default_colour(drawing.value)
        segments.append(Segment(drawing.name, drawing.value, index, colour))
    return np.stack(layers, axis=-1), segments


def flattened(
    layers: np.ndarray, segments: Sequence[Segment]
) -> tuple[np.ndarray, dict[int, frozenset[str]]]:
    """One label map, and the names of the segments that each of its labels stands for.

    A segment keeps its value as its label where that is free. Each overlap gets a further label.
    """
    foreground = layers.any(axis=-1)
    values = layers[foreground].astype(np.int64)
    codes = np.zeros(len(values), np.int64)  # equal for voxels that agree in every layer
    for layer in values.T:
        _, examples, codes = np.unique(
            codes * (layer.max(initial=0) + 1) + layer, return_index=True, return_inverse=True
        )
    names = {(segment.layer, segment.value): segment.name for segment in segments}
    drawn = [
        {names.get((layer, value), str(value)): value for layer, value in enumerate(row) if value}
        for row in values[examples].tolist()
    ]
    numbering = Numbering()
    numbering.adopt([(segment.value, frozenset([segment.name])) for segment in segments])
    numbering.adopt([(max(found.values()), frozenset(found)) for found in drawn])
    lookup = np.array([numbering.labels[frozenset(found)] for found in drawn], np.uint16)
    labels = np.zeros(foreground.shape, np.uint16)
    labels[foreground] = lookup[codes]
    return labels, {label: meaning for meaning, label in numbering.labels.items()}


class Numbering:
    """One label for each segment's name, and for each set of names that overlap."""

    def __init__(self) -> None:
        self.labels: dict[frozenset[str], int] = {}

    def adopt(self, wishes: Sequence[tuple[int, frozenset[str]]]) -> None:
        """Give each new meaning the label that it wishes for, or else one above all others."""
        for label, meaning in wishes:
            if len(meaning) == 1 and label not in self.labels.values():
                self.labels.setdefault(meaning, label)
        for _, meaning in wishes:
            self.labels.setdefault(meaning, max(self.labels.values(), default=0) + 1)
