"""Means over cases, and paired comparisons of prediction folders."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from nnunet_curvi.evaluation.challenges import detection_rates
from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics

HEADLINE = (
    *("dice", "cldice", "reach", "length_detected", "branches_detected", "detection_f1"),
    *("breaks", "b0_error", "b1_error", "hd95", "new_right", "lost"),
)
BEFORE = "_before"  # ends the name of a metric of the prediction before refinement
ALL_CLASSES = "all classes"
CONFIDENCE = 0.95

Row = dict[str, Any]


class Score(NamedTuple):
    prediction: str
    case: str
    structure: str
    metrics: Metrics

    def row(self) -> Row:
        return {
            "prediction": self.prediction,
            "case": self.case,
            "class": self.structure,
            **self.metrics,
        }


def means(scores: Sequence[Score]) -> Iterator[Row]:
    """A case counts for a class that its reference or its prediction holds."""
    for (prediction, structure), cases in _grouped(scores).items():
        counted = [m for m in cases.values() if not _both_empty(m)] or list(cases.values())
        mean = mean_metrics(counted)
        mean |= detection_rates(mean)
        yield {"prediction": prediction, "class": structure, "cases": len(counted), **mean}


def comparisons(scores: Sequence[Score], baseline: str) -> Iterator[Row]:
    """Each other folder less the baseline: the mean difference and its paired t interval."""
    groups = _grouped(scores)
    for (prediction, structure), cases in groups.items():
        base = groups[baseline, structure]
        shared = [c for c in base if not (_both_empty(base[c]) and _both_empty(cases[c]))]
        if prediction == baseline or len(shared) < 2:
            continue
        for metric in (name for name in cases[shared[0]] if not name.endswith(BEFORE)):
            differences = np.array([cases[c][metric] - base[c][metric] for c in shared], float)
            with warnings.catch_warnings():
                # SciPy warns if all differences are equal. The interval is then rightly a point.
                warnings.simplefilter("ignore", RuntimeWarning)
                interval = stats.ttest_1samp(differences, 0).confidence_interval(CONFIDENCE)
            yield {
                "prediction": prediction,
                "against": baseline,
                "class": structure,
                "metric": metric,
                "cases": len(shared),
                "difference": float(differences.mean()),
                "low": float(interval.low),
                "high": float(interval.high),
            }


def headline_metrics(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Whether a class is found at all is of interest only among several."""
    several = len({row["class"] for row in rows}) > 1
    return [name for name in HEADLINE if several or name != "detection_f1"]


def headline_tables(mean_rows: Sequence[Row], compared: Sequence[Row]) -> dict[str, list[Row]]:
    """The main metrics of `means` and `comparisons`, by the title of their table."""
    columns = ("prediction", "class", "cases", *headline_metrics(mean_rows))
    return {
        "Mean over cases": [{key: row[key] for key in columns if key in row} for row in mean_rows],
        f"Paired differences, with {CONFIDENCE:.0%} confidence intervals": [
            row for row in compared if row["metric"] in HEADLINE
        ],
    }


def _grouped(scores: Sequence[Score]) -> dict[tuple[str, str], dict[str, Metrics]]:
    """By prediction folder and class, with all classes together first, and then by case."""
    groups: dict[tuple[str, str], dict[str, Metrics]] = defaultdict(dict)
    for score in sorted(scores, key=lambda score: score.structure != ALL_CLASSES):
        groups[score.prediction, score.structure][score.case] = score.metrics
    return groups


def _both_empty(metrics: Metrics) -> bool:
    return metrics["voxels"] == metrics["voxels_reference"] == 0
