"""Cut an array into tiles for a network, and skip those with nothing in sight."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.grid import bounding_box

# By dimension. A 2D tile stays near the cache's size. A 3D one takes about 1 GB with its margin.
TILE_VOXELS = {2: 2**19, 3: 2**21}
FAINTEST = 0.02  # the network runs only where it can see an input probability above this

# Where only gaps are looked at, in the solver's voxels:
SITE_BLOCK = 64  # the edge of the blocks that share a tile
SITE_REACH = 8  # how far around a site the output is wanted
SITE_MARGIN = 8  # further input. The network sees further still, but with little effect.

Box = tuple[slice, ...]


class Tile(NamedTuple):
    core: Box  # the part of the output that this tile gives
    window: Box  # the part of the input that determines the core

    @property
    def core_in_window(self) -> Box:
        return tuple(
            slice(core.start - window.start, core.stop - window.start)
            for core, window in zip(self.core, self.window, strict=True)
        )


def find_tiles(probability: np.ndarray, *, stride: int, receptive_radius: int) -> Iterator[Tile]:
    """Tiles that join exactly, since each is aligned to the stride and has a full margin."""
    margin = _round_up(receptive_radius, stride)

    def aligned(box: Iterable[slice], margin: int = 0) -> Box:
        return tuple(
            slice(
                max(side.start // stride * stride - margin, 0),
                min(_round_up(side.stop, stride) + margin, size),
            )
            for side, size in zip(box, probability.shape, strict=True)
        )

    for block in _blocks(probability.shape, stride):
        window = aligned(block, margin)
        present = probability[window] > FAINTEST
        if present.any():
            in_sight = bounding_box(present, margin)
            core = aligned(
                slice(
                    max(side.start, outer.start + seen.start),
                    min(side.stop, outer.start + seen.stop),
                )
                for side, outer, seen in zip(block, window, in_sight, strict=True)
            )
            yield Tile(core, aligned(core, margin))


def tiles_near(sites: np.ndarray, shape: tuple[int, ...], factors: np.ndarray) -> Iterator[Tile]:
    """Tiles around the indices `sites` of an array that the solver shrinks by `factors`."""
    edges, reach, margin = (size * factors for size in (SITE_BLOCK, SITE_REACH, SITE_MARGIN))
    for block in itertools.product(*map(range, -(-np.array(shape) // edges))):
        low = block * edges
        high = np.minimum(low + edges, shape)
        near = sites[((sites >= low - reach) & (sites < high + reach)).all(axis=1)]
        if len(near):
            # Rounding to the reach keeps a tile the same when its sites shift a little.
            start = np.maximum((near.min(axis=0) - reach) // reach * reach, low)
            stop = np.minimum(-(-(near.max(axis=0) + 1 + reach) // reach) * reach, high)
            window = map(slice, np.maximum(start - margin, 0), np.minimum(stop + margin, shape))
            yield Tile(tuple(map(slice, start, stop)), tuple(window))


def _blocks(shape: tuple[int, ...], stride: int) -> Iterator[Box]:
    """Equal blocks of about `TILE_VOXELS` at most that cover the shape, and may overhang it."""
    counts = np.ones(len(shape), int)
    while (shape / counts).prod() > TILE_VOXELS[len(shape)]:
        counts[(shape / counts).argmax()] += 1
    sides = []
    for size, count in zip(shape, counts.tolist(), strict=True):
        edge = _round_up(size, stride * count) // count
        sides.append([slice(start, start + edge) for start in range(0, size, edge)])
    return itertools.product(*sides)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
