"""The changes for one class or region of a map that has several labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pnp_postprocess.changes import Change
from pnp_postprocess.core.grid import bounding_box, dilate, mask_of_labels, neighbour_offsets
from pnp_postprocess.core.inputs import Spacing, require_shape
from pnp_postprocess.reconnector.tiles import FAINTEST
from pnp_postprocess.redrawing import REDRAWN_WALL
from pnp_postprocess.refinement import Assessment, assess
from pnp_postprocess.rules import NEVER

MARGIN = 32  # voxels around a structure: more than the rounds look at, even once it has grown


def assess_labels(
    label_map: np.ndarray,
    labels: Sequence[int],
    *,
    spacing: Spacing,
    probabilities: np.ndarray | None = None,
    image: np.ndarray | None = None,
    fov: np.ndarray | None = None,
    **options: Any,
) -> Assessment:
    """The changes and proposals for one class or region.

    They only fill background, or remove the structure's own loose components. An addition touches
    a single label and takes that label, so an artery never meets a vein, even within one region.

    Args:
        label_map: a 2D or 3D map of labels, which is not edited.
        labels: the label of the class, or the labels that make up the region.
        spacing: a voxel's edges, in the array's axis order.
        probabilities: of this class or region, in the shape of `label_map`.
        fov: the field of view, outside which nothing changes.
        image, options: as for `assess`.
    """
    found = _assess_nearby(label_map, labels, probabilities, image, fov, spacing=spacing, **options)
    touched = _TouchedLabels(label_map, labels)
    changes, proposals = map(touched.with_their_labels, (found.changes, found.proposals))
    return replace(found, changes=changes, proposals=proposals).linked()


def find_gaps_between_labels(
    label_map: np.ndarray,
    labels: Sequence[int],
    *,
    spacing: Spacing,
    image: np.ndarray | None = None,
    fov: np.ndarray | None = None,
    **options: Any,
) -> list[Change]:
    """Proposals for the bridges from one of the labels to another, such as a detached branch's.

    Each takes the label of the class with fewer voxels. The arguments are as for `assess_labels`.
    """
    options |= {"min_confidence": NEVER, "remove_specks": False, "accept_proposals": False}
    options |= {"method": "paths"}
    found = _assess_nearby(label_map, labels, None, image, fov, spacing=spacing, **options)
    sizes = dict(zip(*np.unique(label_map[label_map != 0], return_counts=True), strict=True))
    gaps = []
    for bridge in found.proposals:
        if not bridge.needs and len(sides := set(label_map[tuple(bridge.ends.T)])) == 2:
            minor, major = sorted(sides, key=lambda label: (sizes[label], label))
            between = f"gap between labels {minor} and {major}"
            reason = f"{bridge.reason}; {between}" if bridge.is_possible_finding else between
            gaps.append(replace(bridge, label=int(minor), reason=reason))
    return gaps


def _assess_nearby(
    label_map: np.ndarray,
    labels: Sequence[int],
    probabilities: np.ndarray | None,
    image: np.ndarray | None,
    fov: np.ndarray | None,
    **options: Any,
) -> Assessment:
    """Within a box around the structure, since one of forty classes fills little of the volume."""
    for other in (probabilities, fov):
        require_shape(other, label_map.shape)
    require_shape(image, label_map.shape, channels=True)
    mask = mask_of_labels(label_map, labels)
    support = mask if probabilities is None else mask | (probabilities > FAINTEST)
    box = bounding_box(support, MARGIN) if mask.any() else (slice(0, None),) * mask.ndim
    probabilities, image, fov = (a if a is None else a[box] for a in (probabilities, image, fov))
    forbidden = _forbidden(label_map[box], mask[box], fov)
    found = assess(mask[box], probabilities, image=image, forbidden=forbidden, **options)
    corner = np.array([side.start for side in box])
    return found.each(lambda change: change.moved(lambda voxels: voxels + corner))


def _forbidden(
    label_map: np.ndarray, mask: np.ndarray, fov: np.ndarray | None
) -> np.ndarray | None:
    """The other labels with their neighbours, and all outside the field of view."""
    forbidden = None if fov is None else fov == 0
    if np.count_nonzero(label_map) > np.count_nonzero(mask):
        others = dilate((label_map != 0) & ~mask)
        forbidden = others if forbidden is None else forbidden | others
    return forbidden


class _TouchedLabels:
    """Follows a list of changes, to tell which labels each of them touches."""

    def __init__(self, label_map: np.ndarray, own: Sequence[int]) -> None:
        self._own = set(own)  # what an addition that touches nothing may be
        self._label_map = label_map
        self._written: dict[int, int] = {}  # by flat index: what the earlier changes write
        self._left_out: set[str] = set()

    def with_their_labels(self, changes: list[Change]) -> list[Change]:
        """Give each addition the label that it touches, and leave out those that touch several."""
        kept = []
        for change in changes:
            if change.reason == REDRAWN_WALL and change.kind != "removal":
                kept += self._by_label(change)
                continue
            labels = {0} if change.kind == "removal" else self._around(change) or set(self._own)
            if len(labels) != 1 or not self._left_out.isdisjoint(change.needs):
                self._left_out.add(change.id)
                continue
            kept.append(replace(change, label=int(labels.pop())))
            self._written.update(dict.fromkeys(self._flat(change.voxels).tolist(), kept[-1].label))
        return kept

    def _by_label(self, walls: Change) -> list[Change]:
        """Redrawn walls may lie all over a region, so each voxel takes the label beside it."""
        offsets = neighbour_offsets(self._label_map.ndim)
        beside = self._label_map.flat[self._flat(walls.voxels[:, None] + offsets)]
        labels = beside.max(axis=0)
        is_clear = ((beside == labels) | (beside == 0)).all(axis=0)
        parts = {
            label: walls.voxels[is_clear & (labels == label)] for label in set(labels[is_clear])
        }
        return [
            replace(walls, voxels=voxels, position=voxels[len(voxels) // 2], label=int(label))
            for label, voxels in sorted(parts.items())
        ]

    def _around(self, change: Change) -> set[int]:
        offsets = neighbour_offsets(self._label_map.ndim)
        around = np.unique(self._flat(change.voxels[:, None] + offsets))
        before = zip(around.tolist(), self._label_map.flat[around].tolist(), strict=True)
        return {self._written.get(at, label) for at, label in before} - {0}

    def _flat(self, voxels: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(voxels.T), self._label_map.shape, mode="clip")
