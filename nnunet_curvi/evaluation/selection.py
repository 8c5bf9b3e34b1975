"""Choose each class's postprocessing by its scores on held-out predictions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_curvi.evaluation.calibration import Outcome, calibrated, fit_calibration, outcomes_of
from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.io.case import Case
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.postprocessing import Step, reconnect_labels, stored_options
from pnp_postprocess import Change, apply_changes, assess_labels
from pnp_postprocess.rules import NEVER

NOTHING = "nothing"
LARGEST = "largest component"
CONFIDENCES = (0.95, 0.9, 0.8, 0.7, 0.55)
SHOWN = ("dice", "cldice", "reach", "b0_error", "new_right", "lost")
# In percentage points, like the metrics.
MOST_OVERLAP_LOST = 0.05  # of Dice, and of clDice
LEAST_NEW_RIGHT = 60.0
MOST_CENTERLINE_LOST = 0.1
SAME_REACH = 0.1
WORTHWHILE_REACH = 1.0  # a smaller lead does not justify a candidate with more errors

Scores = dict[str, Metrics]  # by candidate


def _name(min_confidence: float = NEVER, remove_specks: bool = False, method: str = "") -> str:
    parts = [f"confidence {min_confidence:.3g}"] * (min_confidence != NEVER)
    return method or ", ".join(parts + ["remove specks"] * remove_specks) or NOTHING


def _by_name(*candidates: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {_name(**options): options for options in candidates}


# For each method, the options of its candidates, the most cautious first.
OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "paths": _by_name(
        *(
            {"min_confidence": confidence, "remove_specks": remove}
            for remove in (False, True)
            for confidence in (NEVER, *CONFIDENCES)
        )
    ),
    "fbpd": {NOTHING: {"method": "paths", "min_confidence": NEVER}, "fbpd": {"method": "fbpd"}},
}


class Trial(NamedTuple):
    """One case, refined from one kind of input."""

    scores: Scores
    outcomes: list[Outcome]  # of all that could be added


class Choice(NamedTuple):
    name: str  # for the fullest input that was compared
    step: Step | None  # None if doing nothing is best
    comparison: list[dict[str, Any]]  # a row per input and candidate


class Candidates:
    """The ways to postprocess one class: not at all, as nnU-Net does, or with one of `OPTIONS`."""

    def __init__(
        self,
        structure: Structure,
        spacing: list[float],
        method: str,
        *,
        tries_largest: bool,
        **settings: Any,
    ) -> None:
        self.structure = structure
        self._options = OPTIONS[method]
        self._names = [*self._options, *[LARGEST] * tries_largest]
        self._arguments = {"labels": list(structure.labels), "spacing": spacing, **settings}
        region = structure.labels[0] if len(structure.labels) == 1 else structure.labels
        self._largest: Step = (
            remove_all_but_largest_component_from_segmentation,
            {"labels_or_regions": region},
        )

    def score(self, case: Case, reference: Reference) -> dict[str, Trial]:
        """From the mask, then with the case's probabilities, and then with its image as well."""
        function, arguments = self._largest
        known: dict[object, Metrics] = {}

        def scores(changes: Sequence[Change] | None) -> Metrics:
            """None stands for the largest component. Candidates often make the same changes."""
            key = None if changes is None else frozenset(change.id for change in changes)
            if key not in known:
                labels = (
                    function(case.labels, **arguments)
                    if changes is None
                    else apply_changes(case.labels, changes)
                )
                known[key] = reference.score(self.structure, labels, case.labels, distances=False)
            return known[key]

        inputs: dict[str, dict[str, Any]] = {"mask": {}}
        fullest = {}
        if case.probabilities is not None:
            fullest["probabilities"] = case.probabilities[self.structure.channel]
            inputs["probabilities"] = dict(fullest)
        if case.image:
            inputs["image"] = fullest | {"image": case.intensities()}
        truth = self.structure.mask(reference.labels)
        trials = {}
        for source, given in inputs.items():
            changes, proposals = self._changes(case, given)
            found = {name: scores(changes.get(name)) for name in self._names}
            trials[source] = Trial(found, outcomes_of(proposals, truth, reference.valid))
        return trials

    def choose(self, cases: Sequence[dict[str, Trial]]) -> Choice:
        options: dict[str, dict[str, Any] | None] = {}
        rows = []
        for source in cases[0]:
            name, options[source], compared = self._compare([case[source] for case in cases])
            rows += [{"from": source, **row} for row in compared]
        if name == LARGEST:
            return Choice(name, self._largest, rows)
        if not any(options.values()):
            return Choice(name, None, rows)
        stored = {source: chosen or self._options[NOTHING] for source, chosen in options.items()}
        arguments = self._arguments | stored["mask"]
        arguments |= {f"with_{source}": stored.get(source) for source in ("probabilities", "image")}
        return Choice(name, (reconnect_labels, arguments), rows)

    def _changes(
        self, case: Case, given: dict[str, Any]
    ) -> tuple[dict[str, list[Change]], list[Change]]:
        """Each candidate's changes, and all that could be added."""
        settings = stored_options(self._arguments, has_probabilities=False, has_image=False).options
        settings |= given | {"spacing": case.geometry.spacing, "cache": {}}
        assess = partial(assess_labels, case.labels, self.structure.labels, **settings)
        if "fbpd" in self._options:
            return {NOTHING: [], "fbpd": assess(method="fbpd").changes}, []
        # No bridge reaches a speck, so the two are found apart, which halves the time.
        specks = assess(min_confidence=NEVER, remove_specks=True)
        surest = max((proposal.confidence or 0 for proposal in specks.proposals), default=0)
        changes = {}
        for confidence in (NEVER, *CONFIDENCES):
            added = assess(min_confidence=confidence).changes if confidence <= surest else []
            changes[_name(confidence)] = added
            changes[_name(confidence, True)] = added + specks.changes
        return changes, specks.proposals

    def _compare(
        self, trials: Sequence[Trial]
    ) -> tuple[str, dict[str, Any] | None, list[dict[str, Any]]]:
        """The best candidate, its options unless it changes nothing, and a row for each.

        Their confidences are calibrated. That keeps the order, so the same changes are made.
        """
        names = trials[0].scores
        means = {name: mean_metrics([trial.scores[name] for trial in trials]) for name in names}
        objections = {
            name: _objection(means[name], means[NOTHING], may_delete=name == "fbpd")
            for name in names
            if name != NOTHING
        }
        best = _best({name: means[name] for name, why in objections.items() if why is None})
        calibration = fit_calibration([outcome for trial in trials for outcome in trial.outcomes])
        options = {name: dict(given) for name, given in self._options.items()}
        shown = {name: name for name in names}
        for name, given in options.items():
            if given.get("min_confidence", NEVER) != NEVER:
                given["min_confidence"] = calibrated(given["min_confidence"], calibration)
                shown[name] = _name(**given)
        rows = [
            {
                "candidate": shown[name],
                **{metric: mean[metric] for metric in SHOWN},
                "verdict": "CHOSEN" if name == best else objections.get(name) or "",
            }
            for name, mean in means.items()
        ]
        is_ours = best not in (NOTHING, LARGEST)
        return shown[best], options[best] | {"calibration": calibration} if is_ours else None, rows


def _objection(scores: Metrics, untouched: Metrics, *, may_delete: bool) -> str | None:
    """The reason to rule a candidate out, if there is one."""
    if untouched["dice"] - scores["dice"] > MOST_OVERLAP_LOST:
        return "costs Dice"
    if untouched["cldice"] - scores["cldice"] > MOST_OVERLAP_LOST:
        return "costs clDice"
    if scores["new_right"] < LEAST_NEW_RIGHT:
        return "false bridges"
    if scores["lost"] > MOST_CENTERLINE_LOST and not may_delete:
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
