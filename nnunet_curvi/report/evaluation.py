"""The report of `curvi evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.evaluation.summary import Score, headline
from nnunet_curvi.report.figures import case_figures
from nnunet_curvi.report.page import Row, Section, write_page

NOTE = (
    "The worst clDice comes first. dice, cldice and reach (the share of the true centerline that "
    "is connected) are in percent; b0 counts components and b1 loops; hd95 is in mm, or in pixels "
    "for an image without a spacing."
)


def evaluation_section(
    title: str,
    scores: Sequence[Score],
    labels: np.ndarray,
    reference: Reference,
    before: np.ndarray | None,
) -> Section:
    """The part of the page for one prediction of one case."""
    figures = case_figures(
        labels, reference=reference.labels, before=before, spacing=reference.mask.image.spacing
    )
    return {"name": title, "rows": [headline(score.row(), "class") for score in scores], **figures}


def write_evaluation_report(
    path: Path, tables: Mapping[str, Sequence[Row]], sections: Sequence[Section]
) -> None:
    worst_first = sorted(sections, key=lambda s: min(row["cldice"] for row in s["rows"]))
    write_page(path, "Evaluation", tables, worst_first, NOTE)
