"""What each colour of the scores report means. In an array of codes, 0 is nothing."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache

import numpy as np
from PIL import ImageColor
from skimage.color import rgb2lab

CLASS_COLOURS = 255  # higher labels use them again
DARKEST_CLASS = 60  # CIELAB lightness, so that every class shows on black
CLASS_CHROMA = (30, 70)  # none is taken for the grey image, or glares


class Code(IntEnum):
    RIGHT = 1
    MISSED = 2
    EXTRA = 3
    WRONG_CLASS = 4
    CONNECTED = 5
    CUT_OFF = 6
    UNCHANGED = 7
    REMOVED = 8
    ADDED = 9


# Those that share a picture differ in lightness or along blue-yellow, for colour-blind readers.
MEANINGS = {
    Code.RIGHT: ("right", "#ffffff"),
    Code.MISSED: ("missed", "#3d8bff"),
    Code.EXTRA: ("not in the reference", "#ff8a00"),
    Code.WRONG_CLASS: ("wrong class", "#fff35c"),
    Code.CONNECTED: ("connected", "#a5f0c0"),
    Code.CUT_OFF: ("cut off", "#e628d2"),
    Code.UNCHANGED: ("unchanged", "#8580a8"),
    Code.REMOVED: ("removed", "#ff2d2d"),
    Code.ADDED: ("added", "#00f5ff"),
}
CODE_COLOURS = np.array([(0, 0, 0), *(ImageColor.getrgb(rgb) for _, rgb in MEANINGS.values())])


def legend(codes: Iterable[Code]) -> list[tuple[str, str]]:
    return [MEANINGS[code] for code in codes]


def class_colours(highest_label: int) -> np.ndarray:
    """RGB by label, the same in every case."""
    return _distinct_colours()[(np.arange(highest_label + 1) - 1) % CLASS_COLOURS]


def class_legend(names: dict[int, str]) -> list[tuple[str, str]]:
    colours = class_colours(max(names, default=0))
    return [(name, "#" + bytes(colours[label].tolist()).hex()) for label, name in names.items()]


@cache
def _distinct_colours() -> np.ndarray:
    """Each is as far as can be from the colours with a meaning, and from those before it."""
    candidates = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lab = rgb2lab(candidates / 255)
    chroma = np.hypot(lab[:, 1], lab[:, 2])
    usable = (lab[:, 0] >= DARKEST_CLASS) & (chroma == chroma.clip(*CLASS_CHROMA))
    candidates, lab = candidates[usable], lab[usable]
    nearest = np.linalg.norm(lab[:, None] - rgb2lab(CODE_COLOURS / 255), axis=2).min(axis=1)
    chosen = []
    for _ in range(CLASS_COLOURS):
        chosen.append(nearest.argmax())
        nearest = np.minimum(nearest, np.linalg.norm(lab - lab[chosen[-1]], axis=1))
    return candidates[chosen]
