"""The changes selected so far, and the mask as they would leave it. Only selection uses this."""

import numpy as np

from pnp_postprocess.bridging.groups import Groups
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.rasterization import rasterize
from pnp_postprocess.changes import Change, Kind, revise_changes
from pnp_postprocess.morphology.components import split_by_component


class Draft:
    """Works on copies of the components and their groups, so the grid stays as it is.

    Methods take flat indices. The changes hold indices of the unpadded grid, and the label 1.
    """

    def __init__(self, grid: PaddedGrid, groups: Groups, width_probability: float) -> None:
        self.grid = grid
        self.components = grid.components.copy()
        self.groups = groups.copy()
        self.changes: list[Change] = []
        self._width_probability = width_probability
        self._added_by: dict[int, str] = {}  # for each added voxel, its change's id
        self._additions: dict[str, np.ndarray] = {}  # for each such change, its voxels

    def group_at(self, voxels: np.ndarray) -> np.ndarray:
        """The group of each voxel, or 0 for background."""
        return self.groups.of[self.components[voxels]]

    def add_bridge(self, path: np.ndarray, ends: np.ndarray, length: float) -> None:
        """`path` runs between the two mask voxels `ends`."""
        added = self._rasterize(path, ends, self.components[ends[0]])
        self._record("bridge", added, path, np.concatenate([ends[:1], path, ends[1:]]), length)

    def add_extension(self, path: np.ndarray, component: int, length: float) -> None:
        """`path` runs from the new tip to a voxel beside the vessel."""
        beside = path[-1] + self.grid.offsets
        beside = beside[self.components[beside] != 0]
        # Start at a voxel of the input if there is one, so as to need no other change.
        start = beside[np.argmax(self.grid.components[beside] != 0)]
        added = self._rasterize(path, path[[0, -1]], component)
        self._record("extension", added, path, np.append(start, path[::-1]), length)

    def remove(self, removed: np.ndarray) -> None:
        """Remove the components for which `removed` is true, and withdraw their bridges."""
        withdrawn = set()
        for change_id, voxels in self._additions.items():
            if removed[self.components[voxels[0]]]:
                withdrawn.add(change_id)
                self.components[voxels] = 0
        self.changes = revise_changes(
            self.changes, lambda change: None if change.id in withdrawn else change
        )
        voxels = self.grid.foreground[removed[self.components[self.grid.foreground]]]
        for component in split_by_component(voxels, self.components[voxels]):
            lowest = float(self.grid.input_probability_at(component).min())
            self.changes.append(Change.removal(self.grid.indices(component), lowest))
        self.components[voxels] = 0

    def _rasterize(self, path: np.ndarray, ends: np.ndarray, component: int) -> np.ndarray:
        return rasterize(
            self.grid,
            self.components,
            self.groups.of,
            path=path,
            ends=ends,
            component=component,
            threshold=self._width_probability,
        )

    def _record(
        self, kind: Kind, added: np.ndarray, gap: np.ndarray, whole_path: np.ndarray, length: float
    ) -> None:
        """`gap` is the part of `whole_path` that lies outside the vessels that it connects."""
        if not len(added):  # earlier changes cover the whole path
            return
        borrowed = np.setdiff1d(whole_path, added).tolist()
        change = Change(
            kind,
            self.grid.indices(added),
            position=self.grid.indices(gap[len(gap) // 2]),
            path=self.grid.indices(whole_path),
            length=float(length),
            lowest_probability=float(self.grid.input_probability_at(gap).min()),
            label=1,
            needs=tuple(
                dict.fromkeys(self._added_by[at] for at in borrowed if at in self._added_by)
            ),
        )
        self.changes.append(change)
        self._additions[change.id] = added
        self._added_by.update(dict.fromkeys(added.tolist(), change.id))
