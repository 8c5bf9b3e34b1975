"""Cut an array into tiles for a network, and skip those with nothing in sight."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.morphology.components import label_components, split_by_component

# By dimension. A 2D tile stays near the cache's size. A 3D one takes about 1 GB with its margin.
TILE_VOXELS = {2: 2**19, 3: 2**21}
FAINTEST = 0.02  # the network runs only where it can see an input probability above this

# Where only gaps are looked at, in the solver's voxels:
SITE_BLOCK = 64  # the edge of the blocks whose sites may share a tile
SITE_CELL = 8  # they do if their cells of this edge touch
SITE_REACH = 4  # how far around a site the output is wanted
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
    reach, margin = SITE_REACH * factors, SITE_MARGIN * factors

    def around(group: np.ndarray) -> Tile:
        # Rounding to the reach keeps a tile the same when its sites shift a little.
        start = np.maximum((group.min(axis=0) // reach - 1) * reach, 0)
        stop = np.minimum((group.max(axis=0) // reach + 2) * reach, shape)
        window = map(slice, np.maximum(start - margin, 0), np.minimum(stop + margin, shape))
        return Tile(tuple(map(slice, start, stop)), tuple(window))

    blocks, offsets = np.divmod(sites, SITE_BLOCK * factors)
    block_numbers = np.ravel_multi_index(tuple(blocks.T), shape)
    for members in split_by_component(np.arange(len(sites)), block_numbers):
        cells = tuple((offsets[members] // (SITE_CELL * factors)).T)
        occupied = np.zeros([SITE_BLOCK // SITE_CELL] * len(shape), bool)
        occupied[cells] = True
        groups = split_by_component(sites[members], label_components(occupied)[0][cells])
        yield from min([around(sites[members])], list(map(around, groups)), key=_voxels_in)


def _voxels_in(tiles: list[Tile]) -> int:
    return sum(math.prod(side.stop - side.start for side in tile.window) for tile in tiles)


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
