"""One way to crop and turn a mask, whichever way its file stored it."""

import copy

import numpy as np

from pnp_postprocess.core.grid import bounding_box

SPACING_DECIMALS = 4  # voxel edges that agree to this many decimals count as equal


class CanonicalOrientation:
    """Crops to the mask plus a margin, and orders and mirrors the axes by the mask's own moments.

    Neither the network nor a search's ties are symmetric. In this orientation, a flipped or
    transposed input gives the flipped or transposed result. The margin is filled in where
    the array has no room for it, so padding the input changes nothing either.

    Attributes:
        room: the part of the view in which the mask may grow. That leaves out a margin which is
            cut short, where a little padding would otherwise move the next round's crop.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray, margin: int) -> None:
        tight = bounding_box(mask)
        cropped = mask[tight]
        margins = np.ceil(margin / spacing.round(SPACING_DECIMALS)).astype(int)
        self.shape = cropped.shape + 2 * margins
        self.corner = np.array([side.start for side in tight]) - margins
        first_moments = []
        second_moments = []
        for axis, size in enumerate(cropped.shape):
            other_axes = tuple(other for other in range(mask.ndim) if other != axis)
            profile = np.count_nonzero(cropped, axis=other_axes)
            from_middle = 2 * np.arange(size) - (size - 1)
            first_moments.append(profile @ from_middle)
            second_moments.append(profile @ from_middle**2)
        self.mirrored = np.array(first_moments) < 0
        self.order = np.lexsort(
            (np.abs(first_moments), second_moments, -spacing.round(SPACING_DECIMALS))
        )
        self.spacing = spacing[self.order]
        before = np.where(self.corner < 0, margins, 0)
        after = np.where(self.corner + self.shape > mask.shape, margins, 0)
        start, end = np.where(self.mirrored, [after, before], [before, after])[:, self.order]
        self.room = tuple(map(slice, start, self.shape[self.order] - end))

    def view(self, array: np.ndarray, outside: float = 0, dtype: type | None = None) -> np.ndarray:
        """A cropped and turned copy of an array of the mask's shape."""
        start = np.maximum(self.corner, 0)
        stop = np.maximum(np.minimum(self.corner + self.shape, array.shape), start)
        turned = np.full(self.shape[self.order], outside, dtype or array.dtype)
        unturned = turned.transpose(np.argsort(self.order))
        unturned = np.flip(unturned, tuple(np.flatnonzero(self.mirrored)))
        place = tuple(map(slice, start - self.corner, stop - self.corner))
        unturned[place] = array[tuple(map(slice, start, stop))]
        return turned

    def within(self, window: tuple[slice, ...]) -> "CanonicalOrientation":
        """The orientation whose view is that window of this one's."""
        first, last = self.original(np.array([[side.start, side.stop - 1] for side in window]).T)
        part = copy.copy(self)
        part.corner, part.shape = np.minimum(first, last), np.abs(last - first) + 1
        return part

    def original(self, voxels: np.ndarray) -> np.ndarray:
        """The indices `(..., ndim)` in the whole array of voxels of the view."""
        voxels = voxels[..., np.argsort(self.order)]
        return np.where(self.mirrored, self.shape - 1 - voxels, voxels) + self.corner
