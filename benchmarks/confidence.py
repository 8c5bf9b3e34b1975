"""Fit the confidence's weights on synthetic examples, and test today's on real predictions.

python benchmarks/confidence.py fit [2] [3]
CURVI_DATA=... python benchmarks/confidence.py test
"""

import sys
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
from reconnection import PREDICTIONS, predictions
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from nnunet_curvi.cli.console import print_table
from nnunet_curvi.evaluation.calibration import outcomes_of
from pnp_postprocess import assess
from pnp_postprocess.bridging import verdicts
from pnp_postprocess.bridging.confidence import WEIGHTS, Terms, confidence_of
from pnp_postprocess.reconnector.synth.examples import random_example
from pnp_postprocess.rules import NEVER

SHAPES = {2: (256, 256), 3: (72, 72, 72)}
EXAMPLES = 120
SEED = 1000  # the shipped reconnectors were trained on seed 0


def judged(source: np.ndarray, truth: np.ndarray, **options: object) -> list[tuple[Terms, bool]]:
    """The terms of all that could be added, and whether it would be right."""
    terms_by_confidence = {}

    def noting(terms: Terms, *others: object) -> float:
        terms_by_confidence[confidence := confidence_of(terms, *others)] = terms
        return confidence

    with patch.object(verdicts, "confidence_of", noting):
        proposals = assess(source, min_confidence=NEVER, **options).proposals
    return [(terms_by_confidence[c], right) for c, right in outcomes_of(proposals, truth)]


def fit(ndim: int, has_probabilities: bool) -> Terms:
    rows = []
    for number in range(EXAMPLES):
        broken, scan, whole = random_example(np.random.default_rng([SEED, number]), SHAPES[ndim])
        if not has_probabilities or len(np.unique(broken)) > 2:
            source = broken if has_probabilities else broken > 0.5
            rows += judged(source, whole, image=scan if number % 2 else None)
    terms, right = map(np.array, zip(*rows, strict=True))
    model = LogisticRegression(max_iter=1000).fit(terms[:, 1:], right)
    return Terms(*np.append(model.intercept_, model.coef_).round(2).tolist())


def test() -> Iterator[dict]:
    for name in PREDICTIONS:
        outcomes = []
        for case in predictions(name):
            options = {"image": case.image, "spacing": case.spacing, "min_confidence": NEVER}
            found = assess(case.mask, case.probabilities, **options)
            outcomes += outcomes_of(found.proposals, case.truth)
        confidences, right = np.transpose(outcomes)
        yield {
            "input": name,
            "additions": len(right),
            "mean confidence": confidences.mean(),
            "right": right.mean(),
            "AUC": roc_auc_score(right, confidences),
        }


if __name__ == "__main__":
    if sys.argv[1:2] == ["fit"]:
        for kind in (kind for kind in WEIGHTS if str(kind[0]) in (sys.argv[2:] or "23")):
            print(f"{kind}: Terms{tuple(fit(*kind))},")
    else:
        print_table("confidence", list(test()))
