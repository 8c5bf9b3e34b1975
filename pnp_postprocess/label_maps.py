"""The changes for one class or region of a map that has several labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pnp_postprocess.changes import Change, revise_changes
from pnp_postprocess.core.grid import dilate, mask_of_labels, neighbour_offsets
from pnp_postprocess.core.inputs import Spacing
from pnp_postprocess.morphology.shape import is_tubular
from pnp_postprocess.refinement import find_changes


def find_label_changes(
    label_map: np.ndarray,
    labels: Sequence[int],
    *,
    spacing: Spacing,
    probabilities: np.ndarray | None = None,
    **options: Any,
) -> list[Change] | None:
    """The changes that would mend one class or region, or None if it is not tubular.

    They only fill background, or remove the structure's own loose components. An addition touches
    a single label and takes that label, so an artery never meets a vein, even within one region.

    Args:
        label_map: a 2D or 3D map of labels, which is not edited.
        labels: the label of the class, or the labels that make up the region.
        spacing: a voxel's edges, in the array's axis order.
        probabilities: of this class or region, in the shape of `label_map`.
        options: as for `find_changes`.
    """
    mask = mask_of_labels(label_map, labels)
    if not mask.any():
        return []
    if not is_tubular(mask, spacing):
        return None
    has_other_labels = np.count_nonzero(label_map) > np.count_nonzero(mask)
    forbidden = dilate((label_map != 0) & ~mask) if has_other_labels else None
    changes = find_changes(mask, probabilities, spacing=spacing, forbidden=forbidden, **options)
    return _assign_labels(changes, label_map)


def _assign_labels(changes: list[Change], label_map: np.ndarray) -> list[Change]:
    """Give each addition the label that it touches, and leave out those that touch several."""
    written: dict[int, int] = {}  # by flat index: the labels that the earlier changes write
    offsets = neighbour_offsets(label_map.ndim)

    def flat(voxels: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(voxels.T), label_map.shape, mode="clip")

    def labelled(change: Change) -> Change | None:
        if change.kind != "removal":
            around = np.unique(flat(change.voxels[:, None] + offsets))
            before = zip(around.tolist(), label_map.flat[around].tolist(), strict=True)
            touched = {written.get(at, label) for at, label in before} - {0}
            if len(touched) != 1:
                return None
            change = replace(change, label=int(touched.pop()))
        written.update(dict.fromkeys(flat(change.voxels).tolist(), change.label))
        return change

    return revise_changes(changes, labelled)
