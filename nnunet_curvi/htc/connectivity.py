"""The connectivity term: for each neighbour of a voxel, does it have the voxel's label?"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from nnunet_curvi.htc.targets import Target
from pnp_postprocess.core.grid import neighbour_offsets

Pairs = Literal["foreground", "all"]


def _overlap(shape: Sequence[int], offset: list[int], side: int) -> Any:
    """The index of the voxels that stay inside when moved by `-side * offset`."""
    moves = zip(offset, shape, strict=True)
    return (..., *(slice(max(side * d, 0), size + min(side * d, 0)) for d, size in moves))


def pair_signs(target: Target, pairs: Pairs) -> Tensor:
    """`(batch, 8 or 26, ...)`: 1 where the neighbour differs, -1 where it agrees, else 0.

    A pair with an ignored or outside voxel counts for nothing. With `pairs="foreground"`,
    neither does background beside background.
    """
    labels = target.labels
    shape = labels.shape[2:]
    offsets = neighbour_offsets(len(shape)).tolist()
    occupied = labels.any(1).bool() if pairs == "foreground" else target.valid[:, 0]
    signs = labels.new_zeros(len(labels), len(offsets), *shape, dtype=torch.int8)
    for k, offset in enumerate(offsets[: len(offsets) // 2]):
        here, there = (_overlap(shape, offset, side) for side in (-1, 1))
        counts = (target.valid[here] & target.valid[there])[:, 0] & (
            occupied[here] | occupied[there]
        )
        differs = (labels[here] != labels[there]).any(1)
        signs[:, k][here] = signs[:, -1 - k][there] = (2 * differs.to(torch.int8) - 1) * counts
    return signs


def connectivity_sums(logits: Tensor, target: Target, pairs: Pairs) -> Tensor:
    """The summed binary cross-entropy of the pairs that count, and their number."""
    signs = pair_signs(target, pairs)
    if logits.shape != signs.shape:
        raise ValueError(
            f"connectivity logits must have shape {tuple(signs.shape)}, not {tuple(logits.shape)}"
        )
    counted = signs.flatten().nonzero()[:, 0]  # few, for thin structures
    margins = logits.flatten()[counted].float() * signs.flatten()[counted]
    return torch.stack([functional.softplus(margins).sum(), margins.new_full((), len(counted))])
