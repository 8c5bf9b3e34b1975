"""The components term: by how much does a prediction have more components than its labels?

Lower a threshold through the probabilities. A component is born at a peak, and ends at the saddle
where it joins an older one. Peak less saddle is the share of thresholds at which it stands alone,
so the sum over components is a count with a gradient, which lowers the peak or closes the gap.

The sweep runs on the host while a GPU waits, so it takes a bounded number of voxels. A batch with
more is cut into slabs of that many, and one slab stands for it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nnunet_curvi.htc.targets import Target
from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import flat_offsets

FLOOR = 0.05  # the lowest threshold, which keeps the background out of the sweep
MOST_VOXELS = {2: 50_000, 3: 40_000}  # by dimension: what a core sweeps in under 10 ms
ALONE, EXCUSED = -1, -2


class Surplus(NamedTuple):
    components: Tensor  # integrated over the thresholds
    centerline_length: int  # of the labels, in voxels, where the components were counted


def surplus_components(probabilities: Tensor, truth: Target, skeleton: Tensor) -> Surplus:
    """The predicted components that no true component accounts for.

    Each class has its own components. The one that holds the most probable voxel of a true
    component's centerline is excused, so vessels that are apart in the labels are not drawn
    together. So is one that a slab's face cuts, since it may be connected beyond.
    """
    if truth.regions:
        height, classes = probabilities, torch.ones_like(truth.labels)
    else:
        height, best = probabilities[:, 1:].max(1, keepdim=True)
        classes = best + 1
    predicted = (height > FLOOR) & truth.valid
    on_line = (skeleton != 0) & (truth.labels != 0)
    candidates = (predicted | on_line).flatten().nonzero()[:, 0]
    slabs = max(math.ceil(len(candidates) / MOST_VOXELS[height.ndim - 2]), 1)
    slab = len(candidates) % slabs  # as good as random, and it leaves the seeded generators alone
    voxels = candidates.tensor_split(slabs)[slab]

    def ranked(values: Tensor, labels: Tensor, within: Tensor) -> list[Tensor]:
        """The slab's voxels, highest first, and their labels, which are 0 outside `within`."""
        order = voxels[values.detach().flatten()[voxels].argsort(descending=True, stable=True)]
        return [order, labels.flatten()[order].long() * within.flatten()[order]]

    ranks = torch.stack(
        ranked(truth.of_true_class(probabilities), truth.labels, on_line)
        + ranked(height, classes, predicted)
    )
    peaks, saddles, length = _find_pairs(
        ranks.cpu().numpy(), height.shape, cut_before=slab > 0, cut_after=slab < slabs - 1
    )
    pairs = torch.from_numpy(np.concatenate([peaks, saddles])).to(height.device, non_blocking=True)
    births, deaths = height.flatten()[pairs].split([len(peaks), len(saddles)])
    # A component that joins no other lasts down to the lowest threshold.
    return Surplus(births.sum() - deaths.sum() - FLOOR * (len(peaks) - len(saddles)), length)


def _find_pairs(
    ranks: np.ndarray, shape: torch.Size, *, cut_before: bool, cut_after: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The surplus components' peaks and saddles, as flat indices, and the centerline's length."""
    line, line_labels, voxels, classes = ranks
    line, line_labels = line[line_labels != 0], line_labels[line_labels != 0]
    tops = _sweep(line, line_labels, np.zeros(len(line), bool), shape) == ALONE
    excused = _labels_at(voxels, line[tops], line_labels[tops], math.prod(shape)) == classes
    furthest_neighbour = flat_offsets(shape[2:]).max()
    if cut_before:
        excused |= voxels < voxels.min() + furthest_neighbour
    if cut_after:
        excused |= voxels > voxels.max() - furthest_neighbour
    ends = _sweep(voxels, classes, excused, shape)
    is_peak = (ends != EXCUSED) & (ends != np.arange(len(ends)))
    return voxels[is_peak], voxels[ends[is_peak & (ends != ALONE)]], len(line)


@lru_cache(maxsize=2)
def _zeros(size: int) -> np.ndarray:
    """Working memory that its user leaves as zeros. Fresh pages would cost more than the sweep."""
    return np.zeros(size, np.int32)


def _labels_at(
    voxels: np.ndarray, labelled: np.ndarray, labels: np.ndarray, size: int
) -> np.ndarray:
    """The label of each of `voxels`, which is 0 unless it is among `labelled`."""
    grid = _zeros(size)
    grid[labelled] = labels
    found = grid[voxels]
    grid[labelled] = 0
    return found


def _sweep(
    voxels: np.ndarray, classes: np.ndarray, excused: np.ndarray, shape: torch.Size
) -> np.ndarray:
    padded = [size + 2 for size in shape[2:]]
    seen = _zeros(math.prod([*shape[:2], *padded]))
    return _merge(
        _pad_indices(voxels, np.array(shape[2:])), classes, excused, flat_offsets(padded), seen
    )


@kernel()
def _pad_indices(voxels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Flat indices into the same images, each with a border of one voxel."""
    places = np.empty_like(voxels)
    for i, rest in enumerate(voxels):
        place, step = 0, 1
        for size in shape[::-1]:
            place += (rest % size + 1) * step
            rest //= size
            step *= size + 2
        places[i] = place + rest * step
    return places


@kernel()
def _merge(
    places: np.ndarray,
    classes: np.ndarray,
    excused: np.ndarray,
    offsets: np.ndarray,
    seen: np.ndarray,
) -> np.ndarray:
    """For each voxel in order, the rank of the voxel at which the component born there ends.

    That is its own rank unless it is a peak. Voxels of class 0 are skipped.
    """
    parent = np.arange(len(places)).astype(np.int32)
    ends = np.full(len(places), ALONE)
    neighbours = np.empty(len(offsets), np.int32)
    for rank, at in enumerate(places):
        if classes[rank] == 0:
            ends[rank] = rank
            continue
        count = 0
        for offset in offsets:  # without a branch, which would be mispredicted half the time
            neighbours[count] = seen[at + offset] - 1
            count += neighbours[count] >= 0
        own = rank
        for other in neighbours[:count]:
            if parent[other] == own or classes[other] != classes[rank]:
                continue
            while parent[other] != other:
                parent[other] = other = parent[parent[other]]
            if other != own:
                if (not excused[other], other) < (not excused[own], own) or own == rank:
                    own, other = other, own
                excused[own] |= excused[other]
                parent[other], ends[other] = own, rank
        seen[at] = rank + 1
    seen[places] = 0
    return np.where(excused, EXCUSED, ends)
