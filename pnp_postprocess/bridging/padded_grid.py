"""The read-only arrays that every step of bridging works from, addressed by flat indices."""

from functools import cached_property

import numpy as np

from pnp_postprocess.core.grid import flat_offsets, neighbour_offsets, true_indices
from pnp_postprocess.fbpd.probability import Scan
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.graph import CenterlineGraph


class PaddedGrid:
    """A mask and its probabilities, with an impassable border so that no walk checks bounds.

    Attributes:
        shape: with the border, which is one voxel wide.
        components: flat; each voxel's component, numbered from 1 to `component_count`.
        refined_probability: flat.
        passable: flat; the voxels that a path may enter, which lie within `room`.
        foreground: the flat indices of the mask's voxels.
        mask: without the border.
        scan: cuts windows of the image, without the border, if there is an image.
        forbidden: without the border; voxels that belong to something else, such as another class.
        outside: without the border; voxels that lie beyond the edge of the image.
        moves: the steps `(n, ndim)` to a neighbour. `offsets` has them as flat differences.
        faces: those of the offsets that cross a face.
        graph: the mask's centerline.
        spacing: in units of the finest voxel edge, as is the structure's typical `radius`.
    """

    def __init__(
        self,
        mask: np.ndarray,
        input_probability: np.ndarray,
        refined_probability: np.ndarray,
        forbidden: np.ndarray | None,
        *,
        scan: Scan | None,
        outside: np.ndarray,
        room: tuple[slice, ...],
        graph: CenterlineGraph,
        spacing: np.ndarray,
        radius: float,
    ) -> None:
        components, self.component_count = label_components(np.pad(mask, 1))
        self.shape = components.shape
        self.components = components.reshape(-1)
        self.refined_probability = np.pad(refined_probability, 1).reshape(-1)
        self._occupied = mask if forbidden is None else mask | forbidden
        around_room = [
            (1 + side.start, 1 + n - side.stop) for side, n in zip(room, mask.shape, strict=True)
        ]
        self.passable = np.pad(~self._occupied[room], around_room).reshape(-1)
        self.foreground = np.flatnonzero(self.components)
        for shared in (self.components, self.refined_probability, self.passable, self.foreground):
            shared.flags.writeable = False
        self.mask = mask
        self.has_probabilities = input_probability is not mask
        self.scan = scan
        self.forbidden = forbidden
        self.outside = outside
        self.moves = neighbour_offsets(mask.ndim)
        self.offsets = flat_offsets(self.shape)
        self.faces = self.offsets[np.abs(self.moves).sum(axis=1) == 1]
        self.graph = graph
        self.spacing = spacing
        self.radius = radius
        self._input_probability = input_probability  # seldom read, so not worth a padded copy

    def indices(self, flat: np.ndarray) -> np.ndarray:
        """Indices `(..., ndim)` into the arrays as they were given, without the border."""
        return np.stack(np.unravel_index(flat, self.shape), axis=-1) - 1

    def flat(self, indices: np.ndarray) -> np.ndarray:
        """The reverse of `indices`. What lies outside the grid falls on its border."""
        return np.asarray(np.ravel_multi_index(tuple(indices.T + 1), self.shape, "clip"))

    def points(self, flat: np.ndarray) -> np.ndarray:
        return self.indices(flat) * self.spacing

    def length_of(self, path: np.ndarray) -> float:
        return float(np.linalg.norm(np.diff(self.points(path), axis=0), axis=1).sum())

    def voxels_at(self, points: np.ndarray) -> np.ndarray:
        return self.flat(np.rint(points / self.spacing).astype(int))

    @cached_property
    def node_components(self) -> np.ndarray:
        """The component of each node of the graph."""
        return self.components[self.flat(self.graph.voxels)]

    @cached_property
    def largest_component(self) -> int:
        """The one with the longest centerline."""
        return int(np.bincount(self.node_components).argmax())

    def component_voxels_near(self, node: int, distance: float) -> np.ndarray:
        """The indices of a node's component, within a box around the node."""
        centre = self.graph.voxels[node] + 1
        reach = (distance / self.spacing).astype(int)
        corner = np.maximum(centre - reach, 0)
        box = self.components.reshape(self.shape)[tuple(map(slice, corner, centre + reach + 1))]
        return true_indices(box == self.node_components[node]) + corner - 1

    @cached_property
    def occupied(self) -> np.ndarray:
        """Flat; the mask together with what is forbidden."""
        return np.pad(self._occupied, 1).reshape(-1)

    def input_probability_at(self, flat: np.ndarray) -> np.ndarray:
        return self._input_probability[tuple(self.indices(flat).T)]
