"""Grey-level morphology from shifted minima and maxima, which beat pooling on the CPU."""

import torch
from torch import Tensor


def _with_neighbours(out: Tensor, x: Tensor, axis: int, *, lowest: bool) -> Tensor:
    size = x.shape[axis] - 1
    for to, of in ((0, 1), (1, 0)):
        part, neighbour = out.narrow(axis, to, size), x.narrow(axis, of, size)
        (torch.minimum if lowest else torch.maximum)(part, neighbour, out=part)
    return out


def erode(x: Tensor) -> Tensor:
    """The minimum over each voxel and its face neighbours, in `(batch, channels, ...)`."""
    out = x.clone()
    for axis in range(2, x.ndim):
        _with_neighbours(out, x, axis, lowest=True)
    return out


def dilate(x: Tensor) -> Tensor:
    """The maximum over each voxel and all its neighbours."""
    for axis in range(2, x.ndim):
        x = _with_neighbours(x.clone(), x, axis, lowest=False)
    return x


def soft_skeleton(probabilities: Tensor, depth: int) -> Tensor:
    """What an opening removes, gathered over `depth` erosions. It carries no gradient."""
    x = probabilities.detach()
    skeleton = torch.zeros_like(x)
    for _ in range(depth):
        eroded = erode(x)
        skeleton.lerp_(x.new_ones(()), (x - dilate(eroded)).relu_())
        x = eroded
    return skeleton
