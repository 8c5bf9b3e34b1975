"""Choose each class's postprocessing on cross-validation predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_curvi.evaluation.metrics import Metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.postprocessing import Step, reconnect_labels
from pnp_postprocess.core.grid import as_volume
from pnp_postprocess.rules import RULES

NOTHING = "nothing"
MOST_DICE_LOST = 0.3
LEAST_NEW_RIGHT = 60.0
MOST_CENTERLINE_LOST = 0.5
SAME_REACH = 0.1
WORTHWHILE_REACH = 1.0  # a smaller lead does not justify a candidate with more errors


def candidates(
    structure: Structure, spacing: list[float], **settings: Any
) -> dict[str, Step | None]:
    region = structure.labels[0] if len(structure.labels) == 1 else structure.labels
    ours = {"labels": list(structure.labels), "spacing": spacing, **settings}
    return {
        NOTHING: None,
        "largest piece": (
            remove_all_but_largest_component_from_segmentation,
            {"labels_or_regions": region},
        ),
        **{strength: (reconnect_labels, ours | {"strength": strength}) for strength in RULES},
    }


def try_each(
    steps: dict[str, Step | None], structure: Structure, labels: np.ndarray, reference: Reference
) -> Iterator[tuple[str, Metrics]]:
    """Score each candidate exactly as `nnUNetv2_apply_postprocessing` would run it."""
    for name, step in steps.items():
        result = (
            labels if step is None else step[0](as_volume(labels), **step[1]).reshape(labels.shape)
        )
        yield name, reference.score(structure, result, labels, distances=False)


def objection(scores: Metrics, untouched: Metrics) -> str | None:
    """Why a candidate may not be taken, if it may not."""
    reach_gain, fewer_errors = (
        scores["reach"] - untouched["reach"],
        untouched["b0_error"] - scores["b0_error"],
    )
    if untouched["dice"] - scores["dice"] > MOST_DICE_LOST:
        return "costs Dice"
    if scores["new_right"] < LEAST_NEW_RIGHT:
        return "false bridges"
    if scores["lost"] > MOST_CENTERLINE_LOST:
        return "deletes vessels"
    if (
        reach_gain < -SAME_REACH
        or fewer_errors < 0
        or (reach_gain <= SAME_REACH and fewer_errors == 0)
    ):
        return "no better connected"
    return None


def choose(scores: dict[str, Metrics]) -> str:
    """The most reach, which deleting cannot raise; among equals, the fewest errors in pieces."""
    allowed = {name: s for name, s in scores.items() if objection(s, scores[NOTHING]) is None}
    most = max((s["reach"] for s in allowed.values()), default=0)
    equals = [name for name, s in allowed.items() if s["reach"] >= most - WORTHWHILE_REACH]
    return min(equals, key=lambda name: scores[name]["b0_error"], default=NOTHING)
