"""The sizes of a mask's components, and of the groups into which bridges join them."""

import copy

import numpy as np

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.core.scaling import LARGEST_RADIUS
from pnp_postprocess.morphology.shape import cross_section, line_length, variances


class Groups:
    """Starts with each component as its own group. A group is named by one of its components.

    Each array has an entry per component, and a group's totals stand at the entry that names it.

    Attributes:
        of: the group of each component.
        length: in radii, of a typical vessel with the same volume.
        weighted_length: the length times the mean refined probability.
        longest_member: the length of the group's longest component.
    """

    def __init__(self, grid: PaddedGrid) -> None:
        ndim = len(grid.shape)
        components = grid.components[grid.foreground]
        indices = grid.indices(grid.foreground).T
        voxel_counts = np.bincount(components)
        self.of = np.arange(grid.component_count + 1)

        radius = min(grid.radius, LARGEST_RADIUS)  # or thick trunks would make capillaries small
        self.length = voxel_counts * grid.spacing.prod() / cross_section(radius, ndim) / radius
        if ndim == 3:  # a thin thread has next to no volume, so its extent counts too
            extent = line_length(variances(components, indices, grid.spacing))
            self.length = np.maximum(self.length, extent / radius)
        self.longest_member = self.length.copy()
        probability_sums = np.bincount(components, grid.refined_probability[grid.foreground])
        self.weighted_length = self.length * (probability_sums / np.maximum(voxel_counts, 1))

        self._members: dict[int, list[int]] = {}  # only of the groups that have grown

    def copy(self) -> "Groups":
        return copy.deepcopy(self)

    @property
    def largest(self) -> int:
        return int(self.of[self.length.argmax()])

    def merge(self, small: int, large: int) -> None:
        """Make the group `small` a part of the group `large`."""
        moved = self._members.pop(small, [small])
        self.of[moved] = large
        self._members.setdefault(large, [large]).extend(moved)
        self.longest_member[large] = self.longest_member[[small, large]].max()
        for total in (self.length, self.weighted_length):
            total[large] += total[small]
