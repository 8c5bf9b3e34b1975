"""Means over cases, and paired comparisons of prediction folders."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics


class Score(NamedTuple):
    prediction: str
    case: str
    structure: str
    metrics: Metrics

    def row(self) -> dict[str, object]:
        return {
            "prediction": self.prediction,
            "case": self.case,
            "class": self.structure,
            **self.metrics,
        }


def _grouped(scores: Sequence[Score]) -> dict[tuple[str, str], dict[str, Metrics]]:
    groups: dict[tuple[str, str], dict[str, Metrics]] = defaultdict(dict)
    for score in scores:
        groups[score.prediction, score.structure][score.case] = score.metrics
    return groups


def means(scores: Sequence[Score]) -> Iterator[dict[str, object]]:
    """A case counts for a class that its reference or its prediction holds."""
    for (prediction, structure), cases in _grouped(scores).items():
        counted = [m for m in cases.values() if not _both_empty(m)] or list(cases.values())
        yield {
            "prediction": prediction,
            "class": structure,
            "cases": len(counted),
            **mean_metrics(counted),
        }


def _both_empty(metrics: Metrics) -> bool:
    return metrics["voxels"] == metrics["voxels_reference"] == 0


def comparisons(scores: Sequence[Score], baseline: str) -> Iterator[dict[str, object]]:
    """Each other folder less the baseline: the mean difference and its 95% paired t interval."""
    groups = _grouped(scores)
    for (prediction, structure), cases in groups.items():
        base = groups[baseline, structure] if prediction != baseline else {}
        shared = [
            case for case in base if not (_both_empty(base[case]) and _both_empty(cases[case]))
        ]
        for metric in cases[shared[0]] if len(shared) > 1 else ():
            differences = np.array([cases[case][metric] - base[case][metric] for case in shared])
            mean = float(differences.mean())
            half = float(stats.t.ppf(0.975, len(shared) - 1) * differences.std(ddof=1)) / math.sqrt(
                len(shared)
            )
            names = {
                "prediction": prediction,
                "against": baseline,
                "class": structure,
                "metric": metric,
            }
            yield {
                **names,
                "cases": len(shared),
                "difference": mean,
                "low": mean - half,
                "high": mean + half,
            }
