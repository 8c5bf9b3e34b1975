"""The paper's method: the solver's u is the result, told as a list of changes."""

import numpy as np

from pnp_postprocess.changes import Change, Kind
from pnp_postprocess.core.grid import dilate, neighbour_offsets
from pnp_postprocess.morphology.components import component_voxels, label_components

REDRAWN_WALL = "the solver redraws the walls"


def changes_between(before: np.ndarray, after: np.ndarray) -> list[Change]:
    """A change per component that was added or removed, and one each way for all slivers.

    A sliver only moves a wall by a voxel. There are thousands, and nobody could review them.
    """
    sides = label_components(before)[0]
    changes = []
    for mask, other, label in ((before, after, 0), (after, before, 1)):
        near_other = dilate(other)
        slivers = []
        for voxels in component_voxels(label_components(mask & ~other)[0]):
            if label and _components_touched(voxels, sides) > 1:
                changes.append(_change("bridge", voxels, "the solver closes the gap"))
            elif near_other[tuple(voxels.T)].all():
                slivers.append(voxels)
            elif label:
                changes.append(_change("extension", voxels, "the solver adds it"))
            else:
                changes.append(Change.removal(voxels, "the solver removes it"))
        if slivers:
            walls = np.concatenate(slivers)
            changes.append(
                _change("extension", walls, REDRAWN_WALL)
                if label
                else Change.removal(walls, REDRAWN_WALL)
            )
    return changes


def _components_touched(voxels: np.ndarray, components: np.ndarray) -> int:
    around = voxels[:, None] + neighbour_offsets(components.ndim)
    flat = np.ravel_multi_index(tuple(around.T), components.shape, mode="clip")
    return int(np.count_nonzero(np.unique(components.flat[flat])))


def _change(kind: Kind, voxels: np.ndarray, reason: str) -> Change:
    return Change(
        kind,
        voxels,
        position=voxels[len(voxels) // 2],
        path=voxels[:0],
        length=None,
        lowest_probability=None,
        label=1,
        reason=reason,
    )
