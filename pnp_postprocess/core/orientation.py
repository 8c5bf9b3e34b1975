"""One way to crop and turn a mask, whichever way its file stored it."""

import numpy as np

from pnp_postprocess.core.grid import bounding_box

SPACING_DECIMALS = 4  # voxel edges that agree to this many decimals count as equal


class CanonicalOrientation:
    """Crops to the mask, and orders and mirrors the axes by the mask's own moments.

    Neither the network nor a search's ties are symmetric. In this orientation, a flipped or
    transposed input gives the flipped or transposed result.
    """

    def __init__(self, mask: np.ndarray, spacing: np.ndarray, margin: int) -> None:
        self.box = bounding_box(mask, margin)
        cropped = mask[self.box]
        self.shape = np.array(cropped.shape)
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

    def view(self, array: np.ndarray) -> np.ndarray:
        """An array of the mask's shape, cropped and turned."""
        return np.flip(array[self.box], tuple(np.flatnonzero(self.mirrored))).transpose(self.order)

    def original(self, voxels: np.ndarray) -> np.ndarray:
        """The indices `(..., ndim)` in the whole array of voxels of the view."""
        voxels = voxels[..., np.argsort(self.order)]
        corner = [side.start for side in self.box]
        return np.where(self.mirrored, self.shape - 1 - voxels, voxels) + corner
