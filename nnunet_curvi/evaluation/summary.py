"""Means over cases, and paired comparisons of prediction folders."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics

HEADLINE = ("dice", "cldice", "reach", "b0_error", "b1_error", "hd95", "new_right", "lost")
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
        yield {
            "prediction": prediction,
            "class": structure,
            "cases": len(counted),
            **mean_metrics(counted),
        }


def comparisons(scores: Sequence[Score], baseline: str) -> Iterator[Row]:
    """Each other folder less the baseline: the mean difference and its paired t interval."""
    groups = _grouped(scores)
    for (prediction, structure), cases in groups.items():
        base = groups[baseline, structure]
        shared = [c for c in base if not (_both_empty(base[c]) and _both_empty(cases[c]))]
        if prediction == baseline or len(shared) < 2:
            continue
        for metric in cases[shared[0]]:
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


def headline(row: Mapping[str, Any], *columns: str) -> Row:
    """The given columns of a row, and then its main metrics."""
    return {key: row[key] for key in (*columns, *HEADLINE) if key in row}


def headline_tables(mean_rows: Sequence[Row], compared: Sequence[Row]) -> dict[str, list[Row]]:
    """The main metrics of `means` and `comparisons`, by the title of their table."""
    return {
        "Mean over cases": [headline(row, "prediction", "class", "cases") for row in mean_rows],
        f"Paired differences, with {CONFIDENCE:.0%} confidence intervals": [
            row for row in compared if row["metric"] in HEADLINE
        ],
    }


def _grouped(scores: Sequence[Score]) -> dict[tuple[str, str], dict[str, Metrics]]:
    """By prediction folder and class, and then by case."""
    groups: dict[tuple[str, str], dict[str, Metrics]] = defaultdict(dict)
    for score in scores:
        groups[score.prediction, score.structure][score.case] = score.metrics
    return groups


def _both_empty(metrics: Metrics) -> bool:
    return metrics["voxels"] == metrics["voxels_reference"] == 0
