"""One way to crop and turn a mask, whichever way its file stored it."""

import numpy as np

from pnp_postprocess.core.grid import bounding_box


class Frame:
    """Crops to the mask and orders and mirrors the axes by the mask's own shape.

    Neither the network nor a search's ties are symmetric. Working in this frame makes the result
    of a flipped or transposed input the flipped or transposed result.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray, margin: int) -> None:
        self.box = bounding_box(mask, margin)
        cropped = mask[self.box]
        self.shape = np.array(cropped.shape)
        leans, spreads = [], []
        for axis, size in enumerate(cropped.shape):
            profile = np.count_nonzero(
                cropped, axis=tuple(a for a in range(mask.ndim) if a != axis)
            )
            from_middle = 2 * np.arange(size) - (size - 1)
            leans.append(profile @ from_middle)
            spreads.append(profile @ from_middle**2)
        self.mirrored = np.array(leans) < 0
        self.order = np.lexsort((np.abs(leans), spreads, -spacing.round(4)))
        self.spacing = spacing[self.order]

    def view(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array[self.box], tuple(np.flatnonzero(self.mirrored))).transpose(self.order)

    def original(self, voxels: np.ndarray) -> np.ndarray:
        """The indices `(..., ndim)` in the whole array of voxels of the view."""
        voxels = voxels[..., np.argsort(self.order)]
        return np.where(self.mirrored, self.shape - 1 - voxels, voxels) + [
            s.start for s in self.box
        ]
