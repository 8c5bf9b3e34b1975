"""Choose each class's postprocessing by its scores on held-out predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.io.case import Case
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.postprocessing import Step, reconnect_labels, stored_options
from pnp_postprocess import apply_changes, assess_labels
from pnp_postprocess.rules import NEVER

NOTHING = "nothing"
LARGEST = "largest component"
CONFIDENCES = (0.98, 0.95, 0.9, 0.8, 0.6)
SHOWN = ("dice", "cldice", "reach", "b0_error", "new_right", "lost")
# In percentage points, like the metrics.
MOST_OVERLAP_LOST = 0.05  # of Dice, and of clDice
LEAST_NEW_RIGHT = 60.0
MOST_CENTERLINE_LOST = 0.1
SAME_REACH = 0.1
WORTHWHILE_REACH = 1.0  # a smaller lead does not justify a candidate with more errors

Scores = dict[str, Metrics]  # by candidate


def _name(min_confidence: float, remove_specks: bool) -> str:
    parts = [f"confidence {min_confidence}"] * (min_confidence != NEVER)
    return ", ".join(parts + ["remove specks"] * remove_specks) or NOTHING


# The options of each candidate, the most cautious first.
OPTIONS = {
    _name(confidence, remove): {"min_confidence": confidence, "remove_specks": remove}
    for remove in (False, True)
    for confidence in (NEVER, *CONFIDENCES)
}


class Choice(NamedTuple):
    name: str  # for probabilities if they were compared, or else for masks
    step: Step | None  # None if doing nothing is best
    comparison: list[dict[str, Any]]  # a row per input and candidate


class Candidates:
    """The ways to postprocess one class: not at all, as nnU-Net does, or at each confidence."""

    def __init__(self, structure: Structure, spacing: list[float], **settings: Any) -> None:
        self.structure = structure
        self._arguments = {"labels": list(structure.labels), "spacing": spacing, **settings}
        region = structure.labels[0] if len(structure.labels) == 1 else structure.labels
        self._largest: Step = (
            remove_all_but_largest_component_from_segmentation,
            {"labels_or_regions": region},
        )

    def score(self, case: Case, reference: Reference) -> dict[str, Scores]:
        """Each candidate's scores from the mask and, if the case has them, from probabilities."""
        inputs: dict[str, np.ndarray | None] = {"mask": None}
        if case.probabilities is not None:
            inputs["probabilities"] = case.probabilities[self.structure.channel]
        return {name: self._score(case, given, reference) for name, given in inputs.items()}

    def choose(self, cases: Sequence[dict[str, Scores]]) -> Choice:
        best = {}
        rows = []
        for source in cases[0]:
            best[source], compared = _compare([case[source] for case in cases])
            rows += [{"from": source, **row} for row in compared]
        name = best.get("probabilities", best["mask"])
        if name == LARGEST:
            return Choice(name, self._largest, rows)
        options = {source: OPTIONS.get(chosen, OPTIONS[NOTHING]) for source, chosen in best.items()}
        if all(chosen == OPTIONS[NOTHING] for chosen in options.values()):
            return Choice(name, None, rows)
        stored = {**options["mask"], "with_probabilities": options.get("probabilities")}
        return Choice(name, (reconnect_labels, self._arguments | stored), rows)

    def _score(self, case: Case, probabilities: np.ndarray | None, reference: Reference) -> Scores:
        settings, _ = stored_options(self._arguments, has_probabilities=False)
        settings |= {"spacing": case.geometry.spacing, "probabilities": probabilities}

        def changed(labels: np.ndarray, **options: Any) -> np.ndarray:
            found = assess_labels(case.labels, self.structure.labels, **settings, **options)
            return apply_changes(labels, found.changes)

        def scores(labels: np.ndarray) -> Metrics:
            return reference.score(self.structure, labels, case.labels, distances=False)

        # No bridge reaches a speck, so the two are found apart, which halves the time.
        kept = changed(case.labels, min_confidence=NEVER, remove_specks=True) == case.labels
        function, arguments = self._largest
        found = {LARGEST: scores(function(case.labels, **arguments))}
        for confidence in (NEVER, *CONFIDENCES):
            labels = case.labels
            if confidence != NEVER:
                labels = changed(labels, min_confidence=confidence)
            found[_name(confidence, False)] = scores(labels)
            found[_name(confidence, True)] = scores(labels * kept)
        return found


def _compare(cases: Sequence[Scores]) -> tuple[str, list[dict[str, Any]]]:
    """The best candidate, and a row for each."""
    means = {name: mean_metrics([case[name] for case in cases]) for name in (*OPTIONS, LARGEST)}
    objections = {
        name: _objection(means[name], means[NOTHING]) for name in means if name != NOTHING
    }
    best = _best({name: means[name] for name, why in objections.items() if why is None})
    return best, [
        {
            "candidate": name,
            **{metric: mean[metric] for metric in SHOWN},
            "verdict": "CHOSEN" if name == best else objections.get(name) or "",
        }
        for name, mean in means.items()
    ]


def _objection(scores: Metrics, untouched: Metrics) -> str | None:
    """The reason to rule a candidate out, if there is one."""
    if untouched["dice"] - scores["dice"] > MOST_OVERLAP_LOST:
        return "costs Dice"
    if untouched["cldice"] - scores["cldice"] > MOST_OVERLAP_LOST:
        return "costs clDice"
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
