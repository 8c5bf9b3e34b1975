"""The parts of an array that the page shows, in bricks that it can unpack one by one.

Changes that lie close together share their bricks, so a page never holds a voxel twice.
"""

import base64
from typing import Any

import imagecodecs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FLOAT_LEVELS = 2**12 - 1
INTEGER_LEVELS = 2**16 - 1


def packed(array: np.ndarray) -> str:
    """Its bytes as text. libdeflate writes zlib's format, at several times zlib's speed."""
    return base64.b64encode(imagecodecs.deflate_encode(array.tobytes(), level=1)).decode()


class Bricks:
    """A grid of equal bricks. The last along each axis is moved back to end with the array."""

    def __init__(self, shape: np.ndarray, wanted_size: np.ndarray) -> None:
        self.counts = -(-shape // wanted_size)
        self.size = -(-shape // self.counts)
        self._last_start = shape - self.size

    def covering(self, boxes: np.ndarray) -> np.ndarray:
        """The flat numbers of the bricks that touch any of the boxes `(n, start and stop, 3)`."""
        wanted = np.zeros(self.counts, bool)
        for first, last in ((boxes - [[0], [1]]) // self.size).tolist():
            wanted[tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))] = True
        return np.flatnonzero(wanted)

    def cut(self, array: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """`(len(numbers), *size)`."""
        places = np.column_stack(np.unravel_index(numbers, self.counts))
        starts = np.minimum(places * self.size, self._last_start)
        return sliding_window_view(array, self.size)[tuple(starts.T)]


def encoded(bricks: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
    """A value is `offset + scale * code`. Whole numbers stay exact if they span at most 16 bits.

    Bricks that hold only the code 0 are left out.
    """
    codes, offset, scale = _quantized(bricks)
    codes = codes.reshape(len(codes), -1)
    # Differences of neighbours, with low and high bytes apart, compress far better than values.
    steps = codes.copy()
    steps[:, 1:] -= codes[:, :-1]
    as_bytes = steps.view(np.uint8).reshape(len(steps), -1, steps.itemsize).swapaxes(1, 2)
    return {
        "offset": offset,
        "scale": scale,
        "bricks": {int(numbers[i]): packed(as_bytes[i]) for i in np.flatnonzero(codes.any(axis=1))},
    }


def _quantized(values: np.ndarray) -> tuple[np.ndarray, float, float]:
    if values.dtype in (bool, np.uint8):
        return values.view(np.uint8), 0, 1
    is_float = values.dtype.kind == "f"
    if is_float and not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, values[finite].min() if finite.any() else 0)
    low = float(values.min())
    span = float(values.max()) - low
    if span <= INTEGER_LEVELS and (not is_float or (values == np.rint(values)).all()):
        codes, scale = values - values.min(), 1.0  # a signed overflow wraps back in the cast
    else:
        scale = span / FLOAT_LEVELS or 1.0
        codes = np.rint((values.astype(np.float32) - low) / scale)
    return codes.astype(np.uint8 if span / scale < 256 else "<u2"), low, scale
