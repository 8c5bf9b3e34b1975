"""The second step: rank the candidates by all that does not depend on which others are chosen."""

from typing import NamedTuple

import numpy as np

from pnp_postprocess.bridging.candidates import Candidates
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.search import PathForest
from pnp_postprocess.rules import Rules

RIDGE_PROBABILITY = 0.3  # the ridge width test counts refined probabilities from this up
LOOP_STRAIGHTNESS = 0.7  # the least distance between a loop bridge's ends, over its length
SHORTEST_EXTENSION = 1.0  # radii, plus one voxel


class Ranking(NamedTuple):
    """The candidates that are worth a trial, best first."""

    joins: np.ndarray  # bridges: the cheapest between each pair of components
    loops: np.ndarray  # bridges that may close a loop, if their ends prove to be connected
    tips: np.ndarray  # nodes of the forest at which an extension may end, the furthest first


def rank_candidates(candidates: Candidates, grid: PaddedGrid, rules: Rules) -> Ranking:
    return Ranking(
        joins=_rank_joins(candidates, grid),
        loops=_rank_loops(candidates, grid, rules),
        tips=_rank_tips(candidates.forest, grid, rules),
    )


def shortest_extension(grid: PaddedGrid) -> float:
    """In voxels. Anything shorter would only thicken the vessel's wall."""
    return SHORTEST_EXTENSION * grid.radius + 1


def _rank_joins(candidates: Candidates, grid: PaddedGrid) -> np.ndarray:
    pairs = np.sort(grid.components[candidates.ends].astype(np.int64), axis=1)
    joins = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    pair_numbers = pairs[joins] @ [grid.component_count + 1, 1]
    return joins[np.sort(np.unique(pair_numbers, return_index=True)[1])]


def _rank_loops(candidates: Candidates, grid: PaddedGrid, rules: Rules) -> np.ndarray:
    loops = np.flatnonzero(candidates.lowest_probabilities >= rules.loop_probability)
    middles = candidates.forest.voxel[candidates.nodes[loops, 0]]
    loops = loops[_ridge_directions(grid, middles) <= rules.loop_ridge_directions]
    # Paths that leave a wall side by side also meet, but their ends lie close together.
    ends = grid.indices(candidates.ends[loops]) * grid.spacing
    distances = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    return loops[distances >= LOOP_STRAIGHTNESS * candidates.lengths[loops]]


def _rank_tips(forest: PathForest, grid: PaddedGrid, rules: Rules) -> np.ndarray:
    probable = forest.lowest_probability >= rules.extension_probability
    tips = np.flatnonzero(probable & (forest.length >= shortest_extension(grid)))
    tips = tips[grid.input_probability_at(forest.voxel[tips]) >= rules.extension_input_probability]
    tips = tips[_ridge_directions(grid, forest.voxel[tips]) <= rules.tip_ridge_directions]
    return tips[np.argsort(-forest.length[tips], kind="stable")]


def _ridge_directions(grid: PaddedGrid, voxels: np.ndarray) -> np.ndarray:
    """The ridge width test: in how many directions the probability stays high outside the mask.

    It looks just over a radius away. A thin ridge goes on in two directions at most, and a blurred
    patch in many. So may a patch that the edge of the image cuts off.
    """
    indices = grid.indices(voxels)
    directions = np.zeros(len(voxels), int)
    for move in grid.moves * np.ceil((grid.radius + 1) / grid.spacing).astype(int):
        at = grid.flat(indices + move)
        is_high = (grid.refined_probability[at] >= RIDGE_PROBABILITY) & grid.passable[at]
        within = (indices + move).clip(0, np.subtract(grid.outside.shape, 1))
        directions += is_high | grid.outside[tuple(within.T)]
    return directions
