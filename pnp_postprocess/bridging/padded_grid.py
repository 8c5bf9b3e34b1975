"""The read-only arrays that every step of bridging works from, addressed by flat indices."""

import numpy as np

from pnp_postprocess.core.grid import flat_offsets, neighbour_offsets
from pnp_postprocess.morphology.components import label_components


class PaddedGrid:
    """A mask and its probabilities, with an impassable border so that no walk checks bounds.

    Attributes:
        shape: with the border, which is one voxel wide.
        components: flat; each voxel's component, numbered from 1 to `component_count`.
        refined_probability: flat.
        passable: flat; the voxels that a path may enter.
        foreground: the flat indices of the mask's voxels.
        forbidden: without the border; voxels that belong to something else, such as another class.
        moves: the steps `(n, ndim)` to a neighbour. `offsets` has them as flat differences.
        spacing: in units of the finest voxel edge, as is the structure's typical `radius`.
    """

    def __init__(
        self,
        mask: np.ndarray,
        input_probability: np.ndarray,
        refined_probability: np.ndarray,
        forbidden: np.ndarray | None,
        *,
        spacing: np.ndarray,
        radius: float,
    ) -> None:
        components, self.component_count = label_components(np.pad(mask, 1))
        self.shape = components.shape
        self.components = components.reshape(-1)
        self.refined_probability = np.pad(refined_probability, 1).reshape(-1)
        self.passable = np.pad(~mask if forbidden is None else ~(mask | forbidden), 1).reshape(-1)
        self.foreground = np.flatnonzero(self.components)
        for shared in (self.components, self.refined_probability, self.passable, self.foreground):
            shared.flags.writeable = False
        self.forbidden = forbidden
        self.moves = neighbour_offsets(mask.ndim)
        self.offsets = flat_offsets(self.shape)
        self.spacing = spacing
        self.radius = radius
        self._input_probability = input_probability  # seldom read, so not worth a padded copy

    def indices(self, flat: np.ndarray) -> np.ndarray:
        """Indices `(..., ndim)` into the arrays as they were given, without the border."""
        return np.stack(np.unravel_index(flat, self.shape), axis=-1) - 1

    def input_probability_at(self, flat: np.ndarray) -> np.ndarray:
        return self._input_probability[tuple(self.indices(flat).T)]
