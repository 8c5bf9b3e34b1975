"""The places where a prediction is interrupted and its reference is not."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.grid import neighbour_offsets
from pnp_postprocess.morphology.components import label_components, split_by_component

DETOUR = 4  # voxels; a prediction that stays this close to the reference's course is unbroken


class Break(NamedTuple):
    voxels: np.ndarray  # the indices `(n, ndim)` of the reference's centerline in the gap
    ends: np.ndarray  # and of the covered centerline on each side of it


def find_breaks(predicted: np.ndarray, line: tuple[np.ndarray, ...]) -> list[Break]:
    """The missed stretches of the reference's centerline `line` that separate predicted parts.

    Whether the parts are separate is judged nearby, so that a break in a loop counts too.
    """
    voxels = np.stack(line, axis=1)
    missed = voxels[~predicted[line]]
    on_line = np.zeros(predicted.shape, bool)
    on_line[line] = True
    stretches = label_components(on_line & ~predicted)[0][tuple(missed.T)]
    steps = neighbour_offsets(predicted.ndim)
    breaks = []
    for gap in split_by_component(missed, stretches):
        around = (gap[:, None] + steps).reshape(-1, predicted.ndim)
        around = around.clip(0, np.array(predicted.shape) - 1)
        ends = around[on_line[tuple(around.T)] & predicted[tuple(around.T)]]
        if len(ends) < 2:
            continue
        start = np.maximum(gap.min(axis=0) - DETOUR, 0)
        nearby = predicted[tuple(map(slice, start, gap.max(axis=0) + DETOUR + 1))]
        if np.ptp(label_components(nearby)[0][tuple((ends - start).T)]):
            breaks.append(Break(gap, ends))
    return breaks
