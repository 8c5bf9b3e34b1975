"""The thresholds of refinement, by strength. `docs/methods.md` tells how they were chosen."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from pnp_postprocess.core.errors import InputError

Method = Literal["paths", "fbpd"]
Strength = Literal["gentle", "normal", "strong"]
NEVER = 2.0  # a threshold that no probability meets
THICK_IN_ANY_SLICES = 3.0  # a radius in finest voxel edges that is thick whatever the slices are


def require_method(method: str) -> None:
    if method not in get_args(Method):
        raise InputError(f"The method must be {' or '.join(get_args(Method))}, not {method!r}.")


@dataclass(frozen=True)
class Rules:
    """Lengths are multiples of the structure's typical radius.

    A probability is the lowest that a path may cross. It is the refined probability, unless the
    name says `input`.
    """

    min_confidence: float = 0.6  # an addition with less is only proposed
    volume_confidence: float = 0.8  # takes its place in a volume
    volume_mask_confidence: float = 0.9  # and this in a volume without probabilities
    calibration: tuple[float, float] = (
        1.0,
        0.0,
    )  # a slope and an offset for the confidence's logit
    rounds: int = 12  # the most; each starts from the last one's result, until one changes nothing
    skips_noise: bool = True  # whether a mask that looks like noise is left as it is

    # Possible findings, which are only proposed unless the input probability shows the vessel.
    thick_radius: float = 2.0  # in voxels: a network seldom loses so thick a vessel by mistake
    large_tree_length: float = 100.0
    large_tree_share: float = 0.2  # of the largest tree

    # The solver.
    passes: int = 8  # the most iterations with the reconnector as the prior
    settled_change: float = 0.05  # they end with one that changes u by less than this share
    smoothing: float = 0.03  # λ, the weight of total variation
    input_share: float = 0.5  # of the input in the refined probability; the rest is the solver's
    keeps_detail: bool = False  # whether u, in place of that mix, gets what shrinking took away

    # Bridges between components.
    max_length: float = 20.0
    join_budget: float = 28.0  # a bridge may cost this times log(1 + the smaller side's length)
    join_probability: float = 2e-4

    # Where the input probability falls below the first of these, a bridge must continue a tip.
    visible_input_probability: float = 0.1
    tip_cosine: float = 0.4  # the least, between the tip's direction and the bridge
    long_vessel: float = 20.0  # of two vessels this long, one must also near the other:
    approach_rate: float = 0.15  # by this much per voxel

    # Bridges that close a loop.
    loop_probability: float = 0.06
    loop_detour: float = 8.0  # the bridge must shorten the way by this, or it only rings a pinhole
    loop_ridge_directions: int = 3  # the most that the ridge width test may count at its middle

    # Extensions.
    extension_probability: float = 0.1
    extension_input_probability: float = 0.04
    tip_ridge_directions: int = 1  # the most that the ridge width test may count at the new tip

    # Where removal is asked for, loose components go if they are shorter than:
    small_length: float = 8.0  # always
    improbable_length: float = 0.0  # if their mean refined probability is under a half
    chain_length: float = 40.0  # if they consist only of small components that were joined

    def thick_radius_for(self, spacing: np.ndarray) -> float:
        """In the spacing's units. In thick slices, a vessel must also fill two of them."""
        slices = min(spacing.max(), THICK_IN_ANY_SLICES * spacing.min())
        return float(max(self.thick_radius * spacing.min(), slices))

    def for_masks(self) -> "Rules":
        """Without probabilities, a true end near another vessel looks much like an open loop."""
        return replace(
            self,
            loop_probability=max(self.loop_probability, 0.5),
            input_share=0,
            volume_confidence=self.volume_mask_confidence,
        )

    def for_volumes(self) -> "Rules":
        """In a volume, vessels pass each other where in a 2D image they would cross.

        A network's doubt also spreads wider there, so an addition needs more to go on.
        """
        return replace(
            self,
            min_confidence=self.volume_confidence,
            extension_probability=3 * self.extension_probability,
            extension_input_probability=0.07,
            loop_probability=max(self.loop_probability, 0.6),
            thick_radius=0.9 * self.thick_radius,
            loop_ridge_directions=1,
            tip_ridge_directions=0,
            visible_input_probability=0.25,
        )


RULES: dict[str, Rules] = {
    "gentle": Rules(
        min_confidence=0.8,
        volume_confidence=0.9,
        volume_mask_confidence=0.95,
        join_budget=3.0,
        join_probability=0.1,
        loop_probability=0.5,
        extension_probability=NEVER,
        small_length=4.0,
    ),
    "normal": Rules(),
    "strong": Rules(
        min_confidence=0.4,
        volume_confidence=0.6,
        volume_mask_confidence=0.7,
        join_budget=45.0,
        join_probability=2e-5,
        loop_probability=0.02,
        extension_probability=0.06,
        small_length=12.0,
    ),
}
