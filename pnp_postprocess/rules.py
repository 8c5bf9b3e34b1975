"""How much evidence each kind of change needs. `docs/methods.md` tells how these were chosen."""

from dataclasses import dataclass, replace
from typing import Literal

Strength = Literal["gentle", "normal", "strong"]
NEVER = 2.0  # no belief is this high


@dataclass(frozen=True)
class Rules:
    """Lengths are multiples of the structure's typical radius."""

    passes: int = 1  # of the solver with the reconnector as its prior
    smoothing: float = 0.03  # λ
    data_weight: float = 0.6  # τ: how far each step pulls back toward the evidence
    evidence_share: float = 0.5  # of probabilities in the final belief; the rest is the solver's

    max_length: float = 20.0
    join_budget: float = 28.0  # the path cost allowed per e-fold of the smaller piece's length
    join_belief: float = 2e-4
    needless_belief: float = 0.25  # to join two pieces that both leave the image
    shown_evidence: float = 0.1  # a bridge with less than this somewhere must continue a tip,
    aim: float = 0.4  # at an angle whose cosine is at least this,
    approach: float = 0.15  # of a vessel that nears the other by this much per step

    loop_belief: float = 0.06
    loop_detour: float = 8.0  # a loop must save a walk of this length, or it is only a pinhole
    loop_haze: int = 3  # directions around a bridge in which the belief may go on

    extension_belief: float = 0.4
    extension_evidence: float = 0.07
    tip_haze: int = 1

    width_belief: float = 0.14
    speck_length: float = 8.0  # shorter loose pieces go
    doubted_length: float = 20.0  # and so do these, if their mean belief is under a half
    chain_length: float = 40.0  # and these, if they are only specks that were joined

    def for_masks(self) -> "Rules":
        """Without probabilities, a true end near another vessel looks much like an open loop."""
        return replace(
            self, loop_belief=max(self.loop_belief, 0.5), evidence_share=0, width_belief=0.35
        )

    def for_volumes(self) -> "Rules":
        """In a volume, vessels pass each other where in a picture they would cross."""
        return replace(
            self,
            loop_belief=max(self.loop_belief, 0.6),
            loop_haze=1,
            tip_haze=0,
            shown_evidence=0.25,
            width_belief=0.5,
        )


RULES: dict[str, Rules] = {
    "gentle": Rules(
        join_budget=3.0,
        join_belief=0.1,
        needless_belief=NEVER,
        loop_belief=0.5,
        extension_belief=NEVER,
        speck_length=0.0,
    ),
    "normal": Rules(),
    "strong": Rules(
        join_budget=45.0,
        join_belief=2e-5,
        needless_belief=0.05,
        loop_belief=0.02,
        extension_belief=0.3,
        speck_length=12.0,
    ),
}
