"""The mask under edit, with the evidence and belief beside it, addressed by flat indices."""

import numpy as np

from pnp_postprocess.bridging import brush
from pnp_postprocess.core.grid import as_triple, as_volume, flat_offsets, neighbour_offsets
from pnp_postprocess.morphology.components import label_components

HAZE_BELIEF = 0.3


class Canvas:
    """Radius and spacing are in units of the finest voxel edge.

    The arrays get a closed border of one voxel, so that no walk needs a bounds check. `closed`
    marks voxels that belong to something else, which nothing added may enter.
    """

    def __init__(
        self,
        mask: np.ndarray,
        evidence: np.ndarray,
        belief: np.ndarray,
        closed: np.ndarray | None,
        *,
        spacing: np.ndarray,
        radius: float,
    ) -> None:
        self.evidence, self.closed, self.spacing, self.radius = evidence, closed, spacing, radius
        pieces, self.count = label_components(np.pad(mask, 1))
        self.shape, self.pieces = pieces.shape, pieces.reshape(-1)
        self.belief = np.pad(belief, 1).reshape(-1)
        self.passable = np.pad(~mask if closed is None else ~(mask | closed), 1).reshape(-1)
        self.inside = np.flatnonzero(self.pieces)
        self.moves, self.offsets = neighbour_offsets(mask.ndim), flat_offsets(self.shape)

    def indices(self, flat: np.ndarray) -> np.ndarray:
        """Indices `(..., ndim)` into the arrays as they were given."""
        return np.stack(np.unravel_index(flat, self.shape), axis=-1) - 1

    def evidence_at(self, flat: np.ndarray) -> np.ndarray:
        return self.evidence[tuple(self.indices(flat).T)]

    def haze(self, flat: np.ndarray) -> np.ndarray:
        """In how many directions the belief goes on outside the mask: at most two along a line."""
        voxels, haze = self.indices(flat) + 1, np.zeros(len(flat), int)
        for move in self.moves * np.ceil((self.radius + 1) / self.spacing).astype(int):
            at = np.ravel_multi_index(tuple((voxels + move).T), self.shape, "clip")
            haze += (self.belief[at] >= HAZE_BELIEF) & self.passable[at]
        return haze

    def is_within(self, start: int, goal: int, moves: int) -> bool:
        return brush.is_within(self.pieces, start, goal, self.offsets, moves, *self.shape[-2:])

    def behind(self, tip: int) -> np.ndarray:
        """The indices of the vessel a few widths back from one of its voxels."""
        return self.indices(
            brush.walk_inward(self.pieces, tip, self.offsets, int(4 * self.radius + 4))
        )

    def distances(
        self, voxels: np.ndarray, group: np.ndarray, wanted: int, limit: int
    ) -> np.ndarray:
        """From each of the indices to a group of pieces, in voxels, up to `limit`."""
        volume = as_volume(self.pieces.reshape(self.shape))
        return np.array(
            [brush.distance_to(volume, at, group, wanted, limit) for at in as_triple(voxels + 1, 0)]
        )

    def paint(
        self, path: np.ndarray, ends: np.ndarray, piece: int, group: np.ndarray, level: float
    ) -> np.ndarray:
        """Add a path with the width that the belief gives it, and return the voxels added."""
        faces = self.offsets[np.abs(self.moves).sum(axis=1) == 1]
        layers, steps = (
            (self.pieces, self.passable, self.belief),
            (self.offsets, faces, *self.shape[-2:]),
        )
        return brush.paint(
            layers, steps, path, ends, int(piece), group, int(np.ceil(1.5 * self.radius)), level
        )
