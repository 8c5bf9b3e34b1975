"""The report of `curvi refine` and `curvi predict`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.report.figures import CloseUp, case_figures
from nnunet_curvi.report.page import Row, Section, write_page
from pnp_postprocess import Change


def _caption(row: Row) -> str:
    size = f"{row['length']:.1f} {row['unit']}" if "length" in row else f"{row['voxels']} voxels"
    lowest = "" if row["lowest_probability"] is None else f", p ≥ {row['lowest_probability']:.2f}"
    position = tuple(row[axis] for axis in "xyz" if axis in row)
    return f"{row['change']} of {row['class']} at {position}: {size}{lowest}"


def refinement_section(
    case: Case, refined: np.ndarray, changes: Sequence[Change], rows: Sequence[Row], summary: Row
) -> Section:
    """One case's part of the page. `rows` are the changes as in `changes.csv`."""
    close_ups = [
        CloseUp(_caption(row), change.voxels) for row, change in zip(rows, changes, strict=True)
    ]
    figures = case_figures(
        refined, before=case.labels, spacing=case.geometry.spacing, close_ups=close_ups
    )
    return {"name": case.name, "rows": [summary], **figures}


def write_refinement_report(path: Path, sections: Sequence[Section]) -> None:
    summaries = [section["rows"][0] for section in sections]
    totals = {key: sum(summary.get(key, 0) for summary in summaries) for key in summaries[0]}
    write_page(
        path,
        "Refinement",
        {"Totals": [totals]},
        sorted(sections, key=lambda section: -section["rows"][0]["bridges"]),
        "Cases with the most bridges come first.",
    )
