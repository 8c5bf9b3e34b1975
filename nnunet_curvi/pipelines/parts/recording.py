"""Turn a refinement into a history, of which any changes can safely be chosen later.

Each class is refined on its own, so only here do the changes of all classes meet.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nnunet_curvi.io.history import Entry, History, flat_indices, read_history
from nnunet_curvi.io.masks import Mask
from pnp_postprocess import Change
from pnp_postprocess.core.grid import neighbour_offsets

if TYPE_CHECKING:
    from nnunet_curvi.pipelines.parts.refiner import Refinement


def history_of(refinement: "Refinement", like: Mask) -> History:
    """`like` is the input, with the writer of the result."""
    case = refinement.case
    made = [change for _, change in refinement.changes]
    # Regions overlap, so two of them can propose the same.
    proposals = {change.id: change for _, change in refinement.proposals}
    changes = made + list(proposals.values())
    earlier = read_history(like.image.path)
    inherited = np.empty((0, case.labels.ndim), int)
    if earlier and earlier.labels.size == case.labels.size:  # Slicer makes a 2D image a volume
        flat = flat_indices(earlier.added, earlier.labels.shape)
        inherited = np.column_stack(np.unravel_index(flat, case.labels.shape))
    history = History(
        case.geometry,
        refinement.schema,
        case.labels,
        related(changes, len(made), case.labels),
        inherited,
        series=str(case.image[0].path.resolve()) if case.image and case.image[0].dicom else None,
    )
    return history if like.writer else replace(history, pixels=like.image.pixels[history.edited])


def related(changes: Sequence[Change], made: int, labels: np.ndarray) -> list[Entry]:
    """The changes with their needs and conflicts across classes. The first `made` were applied.

    An addition needs the applied additions on its path, and the removals that made room for it.
    A proposal conflicts with an addition of another label that it overlaps or would newly touch,
    and with the removal of a component that it joins.
    """
    steps = np.vstack([np.zeros(labels.ndim, int), neighbour_offsets(labels.ndim)])
    writers: dict[int, list[Change]] = defaultdict(list)  # by flat index, in their order
    applied = {change.id for change in changes[:made]}
    joined: dict[str, set[int]] = {}  # by id: the labels that an addition is meant to touch

    def flat(voxels: np.ndarray) -> list[int]:
        return np.unique(flat_indices(voxels, labels.shape)).tolist()

    def writers_of(voxels: np.ndarray) -> set[Change]:
        return {other for at in writers.keys() & flat(voxels) for other in writers[at]}

    def label_at(at: int, needs: set[str]) -> int:
        present = [c for c in writers.get(at, ()) if c.id in applied or c.id in needs]
        return present[-1].label if present else int(labels.flat[at])

    entries = []
    for number, change in enumerate(changes):
        needs, conflicts = set(change.needs), set()
        if change.kind != "removal":
            joined[change.id] = {change.label, *(label_at(at, needs) for at in flat(change.ends))}
            below, on_path, at_ends = map(writers_of, (change.voxels, change.path, change.ends))
            for other in writers_of(change.voxels[:, None] + steps) | on_path:
                if other.kind == "removal":
                    if other in at_ends and 0 in joined[change.id]:
                        conflicts.add(other.id)
                    elif other in below or labels[tuple(other.position)] != change.label:
                        needs.add(other.id)
                elif other.id in applied and other in on_path and other not in below:
                    needs.add(other.id)
                elif other.label != change.label and number >= made:
                    meant = other.label in joined[change.id] or change.label in joined[other.id]
                    if other in below or not meant:
                        conflicts.add(other.id)
        linked = replace(change, needs=(*change.needs, *sorted(needs - set(change.needs))))
        entries.append(Entry(linked, number < made, sorted(conflicts - needs)))
        for at in flat(change.voxels):
            writers[at].append(change)
    return entries
