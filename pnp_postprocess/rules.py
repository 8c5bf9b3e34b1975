"""How much evidence each kind of change needs."""

from dataclasses import dataclass, replace
from typing import Literal

Strength = Literal["gentle", "normal", "strong"]


@dataclass(frozen=True)
class Rules:
    """Lengths are multiples of the structure's mean radius. `docs/methods.md` has the reasons."""

    passes: int = 1  # of the solver with the reconnector as its prior
    smoothing: float = 0.01  # λ
    data_weight: float = 0.6  # τ: how far each step pulls back toward the evidence
    evidence_share: float = 0.25  # of the final belief; the rest is the solver's
    max_length: float = 20.0
    join_budget: float = 8.0  # the path cost allowed per e-fold of the smaller piece's length
    join_belief: float = 0.003
    loop_belief: float = 0.3
    loop_detour: float = 8.0  # a loop must save a walk of this length, or it is only a pinhole
    extension_belief: float = 0.4
    extension_evidence: float = 0.05
    width_belief: float = 0.4
    speck_length: float = 6.0  # shorter loose pieces go
    doubted_length: float = 20.0  # shorter loose pieces go if the reconnector doubts them
    doubted_belief: float = 0.5


RULES: dict[str, Rules] = {
    "gentle": replace(
        Rules(),
        join_budget=2.0,
        join_belief=0.1,
        loop_belief=0.7,
        extension_belief=2.0,
        speck_length=0.0,
    ),
    "normal": Rules(),
    "strong": replace(
        Rules(), join_budget=16.0, join_belief=0.0005, loop_belief=0.2, extension_belief=0.3
    ),
}
