"""How likely an addition is to be right: a logistic model, fitted by benchmarks/confidence.py."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.rules import Rules

# These keep the logarithms within the range of the fit.
REFINED_OFFSET = 1e-3
INPUT_OFFSET = 0.01
LARGEST_SIZE = 200.0


class Terms(NamedTuple):
    """What is known of an addition, or the weight of each in the logit."""

    constant: float
    lowest_refined: float  # log of the lowest refined probability in the gap
    mean_refined: float  # log of its mean
    lowest_input: float  # log of the lowest input probability
    length: float  # log of the gap's length in finest voxel edges
    alignment: float  # a bridge's cosine with the worse tip; 0 at a vessel's side
    size: float  # log of 1 + the length in radii of the smaller side that a bridge joins
    is_extension: float


# By the number of dimensions, and whether there are probabilities.
WEIGHTS = {
    (2, False): Terms(0.12, 0.34, 0.31, -0.53, -0.72, 0.43, 0.17, 0.0),
    (2, True): Terms(3.22, 0.26, 0.95, 0.11, -0.38, 0.03, 0.18, -0.77),
    (3, False): Terms(0.13, 0.22, 0.01, -0.55, -0.97, 0.59, 0.19, 0.0),
    (3, True): Terms(2.35, 0.08, 0.91, -0.01, -0.6, 0.64, 0.3, -0.25),
}


def terms_of(
    grid: PaddedGrid,
    gap: np.ndarray,
    *,
    alignment: float = 0.0,
    smaller_length: float = 0.0,
    is_extension: bool = False,
) -> Terms:
    refined = grid.refined_probability[gap]
    return Terms(
        constant=1.0,
        lowest_refined=np.log(refined.min() + REFINED_OFFSET),
        mean_refined=np.log(refined.mean() + REFINED_OFFSET),
        lowest_input=np.log(grid.input_probability_at(gap).min() + INPUT_OFFSET),
        length=np.log(grid.length_of(gap) + 1),
        alignment=alignment,
        size=np.log1p(min(smaller_length, LARGEST_SIZE)),
        is_extension=is_extension,
    )


def confidence_of(terms: Terms, grid: PaddedGrid, rules: Rules) -> float:
    logit = np.dot(terms, WEIGHTS[grid.mask.ndim, grid.has_probabilities])
    slope, offset = rules.calibration
    return float(special.expit(slope * logit + offset))
