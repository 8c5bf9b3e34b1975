"""All that the definition needs to sample strips, and that depends on shapes alone.

`grid_sample` interpolates along an array's axes, and a diagonal strip's taps move diagonally. So
each strip samples a sheared copy of the input, in which they move along an axis. The shear wraps
around, through a margin of zeros that no tap can cross, so a copy is hardly larger than the input.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nnunet_curvi.ssl.geometry import Strip


class Layout(NamedTuple):
    """Positions are in `grid_sample`'s terms: the last axis first, and the edges at -1 and 1."""

    shape: list[int]  # of a sheared copy
    padding: list[int]  # from the input's shape to that one, for `functional.pad`
    sources: Tensor  # (strips * voxels,): each copy's voxels, as flat indices into the padded input
    straight_taps: Tensor  # (strip, tap, axis, output voxel)
    summing: Tensor  # see `summing_matrix`


def make_layout(
    strips: tuple[Strip, ...],
    length: int,
    input_shape: tuple[int, ...],
    stride: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> Layout:
    def constant(values: Any, dtype: torch.dtype = torch.int32) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.tensor(values, dtype=dtype, device=device)
        # Making it on a GPU directly would wait for all the work in that GPU's queue.
        return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)

    axes = range(len(input_shape))
    margins = [(length - 1) * any(strip.wraps[axis] for strip in strips) for axis in axes]
    shape = [size + margin for size, margin in zip(input_shape, margins, strict=True)]
    sizes = constant([[size] for size in shape])
    shear = constant([strip.shear for strip in strips])

    def shear_offsets(voxels: Tensor) -> Tensor:
        return (shear[..., None] * voxels).sum(2, dtype=voxels.dtype)  # CUDA has no integer matmul

    voxels = _voxels(shape, [1 for _ in axes], device)
    flat_steps = constant([[math.prod(shape[axis + 1 :])] for axis in axes])
    sources = ((voxels - shear_offsets(voxels)) % sizes * flat_steps).sum(1)

    centres = _voxels(input_shape, stride, device)
    offsets = [
        [[[(tap - length // 2) * move] for move in strip.sheared_along] for tap in range(length)]
        for strip in strips
    ]
    places = (centres + shear_offsets(centres))[:, None] + constant(offsets)
    wraps = constant([strip.wraps for strip in strips], torch.bool)[:, None, :, None]
    places = torch.where(wraps, places % sizes, places)

    scale = constant([2 / size for size in shape[::-1]], dtype)
    across = constant([strip.sheared_across for strip in strips], dtype).flip(2) * scale
    return Layout(
        shape=shape,
        padding=[amount for margin in margins[::-1] for amount in (0, margin)],
        sources=sources.flatten(),
        straight_taps=torch.addcmul(
            scale[:, None] / 2 - 1, places.flip(2).to(dtype), scale[:, None]
        ),
        summing=summing_matrix(across, length),
    )


@lru_cache(maxsize=16)
def cached_layout(*arguments: Any) -> Layout:
    with torch.inference_mode(False):  # or a later training could not use it
        return make_layout(*arguments)


def summing_matrix(across: Tensor, length: int) -> Tensor:
    """What sums a strip's steps from its centre outward, and turns them onto the axes.

    `across` is `(strip, perpendicular, axis)`, and the result
    `(strip, tap * axis, step * perpendicular)`.
    """
    tap = torch.arange(length, device=across.device)[:, None]
    step = torch.arange(length - 1, device=across.device)
    included = (step >= tap.clamp(max=length // 2)) & (step < tap.clamp(min=length // 2))
    matrix = included.to(across)[:, None, :, None] * across.mT[:, None, :, None]
    return matrix.flatten(3).flatten(1, 2)


def _voxels(shape: Sequence[int], stride: Sequence[int], device: torch.device) -> Tensor:
    """The indices `(axis, voxel)` of every `stride`-th voxel."""
    axes = [
        torch.arange(0, size, step, dtype=torch.int32, device=device)
        for size, step in zip(shape, stride, strict=True)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)
