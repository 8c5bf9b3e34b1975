"""The changes selected so far, and the mask as they would leave it. Only selection uses this."""

import numpy as np

from pnp_postprocess.bridging.course import Course
from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.rasterization import face_connected, rasterize
from pnp_postprocess.bridging.verdicts import Verdict
from pnp_postprocess.changes import Change, Kind


class Draft:
    """Works on copies of the components and their groups, so the grid stays as it is.

    Methods take flat indices. The changes hold indices of the unpadded grid, and the label 1.
    """

    def __init__(self, grid: PaddedGrid, groups: Groups) -> None:
        self.grid = grid
        self.components = grid.components.copy()
        self.groups = groups.copy()
        self.changes: list[Change] = []

    def group_at(self, voxels: np.ndarray) -> np.ndarray:
        """The group of each voxel, or 0 for background."""
        return self.groups.of[self.components[voxels]]

    def sides(self, ends: np.ndarray) -> list[int]:
        """The groups at two voxels, the smaller first."""
        return sorted(self.group_at(ends).tolist(), key=self.groups.weighted_length.__getitem__)

    def join(self, ends: np.ndarray) -> None:
        small, large = self.sides(ends)
        if small != large:
            self.groups.merge(small, large)

    def add(self, kind: Kind, path: np.ndarray, course: Course, verdict: Verdict) -> None:
        """`path` starts at a mask voxel. A bridge's also ends at one."""
        grid = self.grid
        gap = path[grid.components[path] == 0]
        connected = face_connected(grid, self.components, path)
        added = rasterize(
            grid,
            self.components,
            self.groups.of,
            path=connected,
            course=course,
            component=self.components[path[0]],
        )
        if len(added):  # or else earlier changes cover the whole path
            change = Change(
                kind,
                grid.indices(added),
                position=grid.indices(gap[len(gap) // 2]),
                path=grid.indices(connected),
                length=grid.length_of(path),
                lowest_probability=float(grid.input_probability_at(gap).min()),
                label=1,
                confidence=verdict.confidence,
                reason=verdict.reason,
            )
            self.changes.append(change)
