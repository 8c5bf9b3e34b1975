"""Finding the data, and scoring against it."""

import os
from pathlib import Path

import numpy as np

from nnunet_curvi.evaluation.metrics import Metrics, evaluate, mean_metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.schema import LabelSchema

SHOWN = ("dice", "cldice", "mcc", "b0", "b0_raw", "eps_b0", "b1", "reach", "new_right", "lost")


def data_folder() -> Path:
    if "CURVI_DATA" not in os.environ:
        raise SystemExit("Set CURVI_DATA to the folder that docs/benchmarks.md describes.")
    return Path(os.environ["CURVI_DATA"]).resolve()


def score(mask: np.ndarray, truth: np.ndarray, **options: np.ndarray | None) -> Metrics:
    """The errors `b0` and `b1` leave out small components and holes; `b0_raw` counts all."""
    small = {"min_piece": 20, "min_hole": 10} if mask.ndim == 2 else {"min_piece": 90}
    scores, raw = (
        evaluate(mask, truth, distances=False, **options, **sizes) for sizes in (small, {})
    )
    errors = {"b0": "b0_error", "b1": "b1_error", "eps_b0": "b0_relative_error"}
    return (
        scores | {name: scores[key] for name, key in errors.items()} | {"b0_raw": raw["b0_error"]}
    )


def summarize(cases: list[Metrics]) -> Metrics:
    mean = mean_metrics(cases)
    return {name: mean[name] for name in SHOWN if name in mean}


def score_folder(folder: Path, truth: Path) -> list[dict[str, object]]:
    cases, schema = find_cases(folder), LabelSchema.read(folder / "dataset.json")
    truths = partners(cases, truth)
    scores: dict[str, list[Metrics]] = {s.name: [] for s in schema.structures}
    for name, file in cases.items():
        reference = Reference(truths[name], MaskSet([truths[name]]), cases[name], ignore=None)
        for s in schema.structures:
            scores[s.name].append(score(s.mask(reference.read(file)), s.mask(reference.labels)))
    return [{"class": name, **summarize(rows)} for name, rows in scores.items()]
