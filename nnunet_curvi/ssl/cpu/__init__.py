"""The fused CPU kernel, on volumes `(batch, channels, z, y, x)`.

A block of 64 output voxels predicts its shifts, samples and multiplies while all of it is in
cache. Nothing sampled is ever stored: the backward pass samples again.
"""

import math
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nnunet_curvi.ssl.cpu import passes
from nnunet_curvi.ssl.cpu.simd import LANES
from nnunet_curvi.ssl.cpu.table import add_windows, fill_table
from nnunet_curvi.ssl.definition import Weights
from nnunet_curvi.ssl.geometry import Geometry, output_shape
from pnp_postprocess.core.compiled import match_torch_threads

SHORTEST_RUN = 16  # output voxels that are worth a thread and its copy of the gradients


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


_kept = threading.local()


def _scratch(name: str, *shape: int) -> np.ndarray:
    """Working memory that all layers share, since fresh pages cost as much as a pass over them."""
    size = math.prod(shape)
    if len(getattr(_kept, name, ())) < size:
        setattr(_kept, name, torch.empty(size, dtype=torch.float32, device="cpu").numpy())
    return getattr(_kept, name)[:size].reshape(shape)


class _Job:
    """One call's tensors, in the form that both passes take."""

    def __init__(self, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]):
        images, channels, *shape = x.shape
        rows = images * math.prod(shape)
        if rows >= 2**31:
            raise ValueError(f"an SSL convolution takes under 2^31 voxels per batch, not {rows}")
        self.out_shape = output_shape(tuple(shape), list(stride))
        self.grid = np.array([shape, stride, self.out_shape])
        voxels = images * math.prod(self.out_shape)
        threads = max(min(match_torch_threads(), voxels // SHORTEST_RUN), 1)
        self.runs = np.arange(threads + 1) * voxels // threads

        spare = -channels % LANES
        self.table = _scratch("table", rows + 1, channels + spare)
        self.table[-1] = 0
        fill_table(self.table, _array(x.flatten(2)))
        if spare:
            taps, features = (torch.nn.functional.pad(w, (0, spare)) for w in weights[:2])
            weights = weights._replace(taps=taps, features=features)
        self.weights = [_array(weight) for weight in weights]
        self.arguments = (
            self.table,
            *self.weights,
            geometry.along,
            geometry.across,
            geometry.stencil,
            self.grid,
            self.runs,
        )

    def windows(self, extent: np.ndarray) -> tuple[np.ndarray, int]:
        """The first table row that each run can touch, and the most rows that any does."""
        shape, stride = self.grid[:2]
        steps = np.array([shape[1] * shape[2], shape[2], 1])
        ends = np.stack([self.runs[:-1], self.runs[1:] - 1])
        image, voxel = np.divmod(ends, math.prod(self.out_shape))
        centres = np.stack(np.unravel_index(voxel, self.out_shape), axis=-1) * stride @ steps
        first = image[0] * shape.prod() + np.maximum(centres[0] - extent @ steps, 0)
        last = image[1] * shape.prod() + np.minimum(centres[1] + extent @ steps, shape.prod() - 1)
        return first, int((last - first).max()) + 1


def ssl_conv(x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]) -> Tensor:
    job = _Job(x, weights, geometry, stride)
    out = torch.empty(len(x), len(weights.taps), *job.out_shape, dtype=torch.float32)
    passes.forward(out.view(-1).numpy(), *job.arguments)
    return out.to(x.dtype)


def ssl_conv_gradients(
    upstream: Tensor, x: Tensor, weights: Weights, geometry: Geometry, stride: Sequence[int]
) -> tuple[Tensor, Weights]:
    job = _Job(x, weights, geometry, stride)
    half = weights.taps.shape[1] // 2
    starts, rows = job.windows((2 * half + 1) * geometry.stencil.max(axis=0))
    windows = _scratch("windows", len(starts), rows + 1, job.table.shape[1])
    taps, features, step, step_bias = ((len(starts), *weight.shape) for weight in job.weights)
    parts = [torch.from_numpy(_scratch("taps", *taps))]  # the largest, which each thread clears
    parts += [
        torch.zeros(shape, dtype=torch.float32)
        for shape in (features, (*step, LANES), (*step_bias, LANES))
    ]
    passes.backward(
        _array(upstream).reshape(-1), *job.arguments, *map(_array, parts), windows, starts
    )
    d_x = torch.zeros(x.shape, dtype=torch.float32)
    add_windows(d_x.flatten(2).numpy(), windows, starts)
    parts[2:] = (part.sum(-1) for part in parts[2:])
    sums = (
        part.sum(0)[..., : w.shape[-1]].to(w.dtype) for part, w in zip(parts, weights, strict=True)
    )
    return d_x.to(x.dtype), Weights(*sums)
