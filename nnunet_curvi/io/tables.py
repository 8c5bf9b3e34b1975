"""CSV files that a spreadsheet opens as data."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunet_curvi.io.safely import replacing

DECIMALS = 4
LEAST_DIGITS = 4  # a capillary's radius in mm needs more decimals to have these
MOST_DECIMALS = 12  # beyond which there is only rounding error
COORDINATE_SUFFIX = "_mm"  # of a column. A position near the origin is no more exact than others


def _rounded(value: float, column: str) -> float:
    if abs(value) >= 0.1 or column.endswith(COORDINATE_SUFFIX):
        return round(value, DECIMALS)
    return round(float(f"{value:.{LEAST_DIGITS}g}"), MOST_DECIMALS)


def _cell(value: Any, column: str) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # or a spreadsheet runs it as a formula
    return _rounded(value, column) if isinstance(value, float) else value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with (
        replacing(path) as draft,
        draft.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column), column) for column in columns] for row in rows)
