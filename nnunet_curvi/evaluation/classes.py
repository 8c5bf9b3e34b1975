"""Score one case class by class, and with all its classes as one structure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnunet_curvi.evaluation.metrics import Metrics
from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.evaluation.summary import ALL_CLASSES, BEFORE, HEADLINE, Score
from nnunet_curvi.io.schema import Structure


def union_of(structures: Sequence[Structure]) -> Structure:
    """Only as a whole do the classes show an artery that has come off its parent."""
    labels = sorted({label for structure in structures for label in structure.labels})
    return Structure(ALL_CLASSES, tuple(labels), channel=0)


def score_classes(
    case: str,
    structures: Sequence[Structure],
    reference: Reference,
    predictions: Mapping[str, np.ndarray],
    before: np.ndarray | None,
    **options: Any,
) -> Iterator[Score]:
    """A score per structure and prediction folder, those of the union first."""
    scored: dict[frozenset[int], dict[str, Metrics]] = {}  # the union may equal a structure
    for structure in (union_of(structures), *structures):
        key = frozenset(structure.labels)
        if key not in scored:
            earlier = {}
            if before is not None:
                metrics = reference.score(structure, before, None, detection=True, **options)
                earlier = {name + BEFORE: metrics[name] for name in HEADLINE if name in metrics}
            scored[key] = {
                folder: reference.score(structure, labels, before, detection=True, **options)
                | earlier
                for folder, labels in predictions.items()
            }
        for folder, metrics in scored[key].items():
            yield Score(folder, case, structure.name, metrics)


def without_needless_union(scores: list[Score]) -> list[Score]:
    """Whether a run has several classes may show only once all its cases are read."""
    of_classes = [score for score in scores if score.structure != ALL_CLASSES]
    return scores if len({score.structure for score in of_classes}) > 1 else of_classes
