"""Choose each class's postprocessing by its scores on held-out predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.postprocessing import Step, reconnect_labels
from pnp_postprocess.core.grid import as_volume
from pnp_postprocess.rules import RULES

NOTHING = "nothing"
SHOWN = ("dice", "cldice", "reach", "b0_error", "new_right", "lost")
# In percentage points, like the metrics.
MOST_DICE_LOST = 0.3
LEAST_NEW_RIGHT = 60.0
MOST_CENTERLINE_LOST = 0.5
SAME_REACH = 0.1
WORTHWHILE_REACH = 1.0  # a smaller lead does not justify a candidate with more errors

Scores = dict[str, Metrics]  # by candidate


class Choice(NamedTuple):
    name: str
    step: Step | None  # None if doing nothing is best
    comparison: list[dict[str, Any]]  # a row per candidate


class Candidates:
    """The ways to postprocess one class: not at all, as nnU-Net does, or at each strength."""

    def __init__(self, structure: Structure, spacing: list[float], **settings: Any) -> None:
        region = structure.labels[0] if len(structure.labels) == 1 else structure.labels
        ours = {"labels": list(structure.labels), "spacing": spacing, **settings}
        self.structure = structure
        self.steps: dict[str, Step | None] = {
            NOTHING: None,
            "largest component": (
                remove_all_but_largest_component_from_segmentation,
                {"labels_or_regions": region},
            ),
            **{strength: (reconnect_labels, ours | {"strength": strength}) for strength in RULES},
        }

    def score(self, labels: np.ndarray, reference: Reference) -> Scores:
        """Score each candidate on one case, run as `nnUNetv2_apply_postprocessing` runs it."""
        scores = {}
        for name, step in self.steps.items():
            result = labels
            if step is not None:
                function, arguments = step
                result = function(as_volume(labels), **arguments).reshape(labels.shape)
            scores[name] = reference.score(self.structure, result, labels, distances=False)
        return scores

    def choose(self, cases: Sequence[Scores]) -> Choice:
        means = {name: mean_metrics([case[name] for case in cases]) for name in self.steps}
        objections = {
            name: _objection(means[name], means[NOTHING]) for name in means if name != NOTHING
        }
        best = _best({name: means[name] for name, why in objections.items() if why is None})
        rows = [
            {
                "candidate": name,
                **{metric: mean[metric] for metric in SHOWN},
                "verdict": "CHOSEN" if name == best else objections.get(name) or "",
            }
            for name, mean in means.items()
        ]
        return Choice(best, self.steps[best], rows)


def _objection(scores: Metrics, untouched: Metrics) -> str | None:
    """The reason to rule a candidate out, if there is one."""
    if untouched["dice"] - scores["dice"] > MOST_DICE_LOST:
        return "costs Dice"
    if scores["new_right"] < LEAST_NEW_RIGHT:
        return "false bridges"
    if scores["lost"] > MOST_CENTERLINE_LOST:
        return "deletes vessels"
    reach_gain = scores["reach"] - untouched["reach"]
    errors_mended = untouched["b0_error"] - scores["b0_error"]
    worse_in_either = reach_gain < -SAME_REACH or errors_mended < 0
    better_in_either = reach_gain > SAME_REACH or errors_mended > 0
    return "no better connected" if worse_in_either or not better_in_either else None


def _best(allowed: Scores) -> str:
    """The most reach, which deleting cannot raise; among near equals, the least `b0_error`."""
    most = max((scores["reach"] for scores in allowed.values()), default=0)
    equals = [name for name in allowed if allowed[name]["reach"] >= most - WORTHWHILE_REACH]
    return min(equals, key=lambda name: allowed[name]["b0_error"], default=NOTHING)
