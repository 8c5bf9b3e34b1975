"""The pieces term: by how much does a prediction fall into more pieces than its labels?

Lower a threshold through the probabilities. A piece is born at a peak, and ends at the saddle
where it joins an older one. Peak less saddle is the share of thresholds at which it stands alone,
so the sum over pieces is a count with a gradient, which lowers the peak or closes the gap.
"""

import numpy as np
import torch
from torch import Tensor

from nnunet_curvi.htc.targets import Target
from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import flat_offsets

FLOOR = 0.05  # the lowest threshold, which keeps the background out of the sweep
ALONE, TRUE_PIECE = -1, -2


def surplus_pieces(probabilities: Tensor, truth: Target, skeleton: Tensor) -> Tensor:
    """The number of pieces that no true piece accounts for, integrated over the thresholds.

    Each class has its own pieces. The one that holds the most probable voxel of a true piece's
    centerline is free, so vessels that are apart in the labels are not drawn together.
    """
    if truth.regions:
        height, classes = probabilities, truth.valid.expand_as(probabilities)
    else:
        height, best = probabilities[:, 1:].max(1, keepdim=True)
        classes = (best + 1) * truth.valid
    line, ends = _sweep(truth.of_true_class(probabilities), truth.labels, skeleton != 0)
    tops = line[ends == ALONE]
    tops = tops[classes.take(tops) == truth.labels.take(tops)]
    voxels, ends = _sweep(height, classes, (height > FLOOR) & truth.valid, tops)

    heights, surplus = height.take(voxels), ends != TRUE_PIECE
    ends = ends[surplus]
    return (heights[surplus] - torch.where(ends == ALONE, FLOOR, heights[ends])).sum()


def _sweep(
    height: Tensor, classes: Tensor, within: Tensor, free: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The flat indices of the voxels `within`, highest first, and the result of `_merge`.

    Only these few voxels leave the device.
    """
    voxels = within.flatten().nonzero()[:, 0]
    voxels = voxels[height.detach().take(voxels).argsort(descending=True, stable=True)]
    flat, shape = voxels.cpu().numpy(), height.shape
    padded = (*shape[:2], *(size + 2 for size in shape[2:]))
    ends = _merge(
        np.ravel_multi_index(np.unravel_index(flat, shape), padded),
        classes.take(voxels).short().cpu().numpy(),
        np.isin(flat, [] if free is None else free.cpu().numpy()),
        flat_offsets(padded[2:]),
        np.zeros(np.prod(padded), np.int32),
    )
    return voxels, torch.from_numpy(ends).to(voxels.device)


@kernel()
def _merge(
    places: np.ndarray, classes: np.ndarray, free: np.ndarray, offsets: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """For each voxel in order, the rank of the voxel at which the piece born there ends.

    That is its own rank unless it is a peak. `seen` comes in as zeros, and a negative index
    wraps into its padding.
    """
    parent, ends = np.arange(len(places)), np.full(len(places), ALONE)
    for rank, at in enumerate(places):
        own = rank
        for offset in offsets:
            other = seen[at + offset] - 1
            if other < 0 or classes[other] != classes[rank]:
                continue
            while parent[other] != other:
                parent[other] = other = parent[parent[other]]
            if other != own:
                if (not free[other], other) < (not free[own], own) or own == rank:
                    own, other = other, own
                free[own] |= free[other]
                parent[other], ends[other] = own, rank
        seen[at] = rank + 1
    return np.where(free, TRUE_PIECE, ends)
