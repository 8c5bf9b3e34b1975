"""The results that more than one pipeline returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RefinedCase:
    file: Path
    components_before: int
    components_after: int
    changes: list[dict[str, Any]]  # its rows of `changes.csv`
    proposals: list[dict[str, Any]]  # and of `proposals.csv`


@dataclass(frozen=True)
class RefinedCases:
    cases: dict[str, RefinedCase]
    changes_csv: Path | None = None  # None if no case was refined
    report: Path | None = None
    proposals_csv: Path | None = None


@dataclass(frozen=True)
class NewDataset:
    folder: Path
    configuration: str  # the one of nnU-Net's that suits it: "2d" or "3d_fullres"

    @staticmethod
    def of(folder: Path, ndim: int) -> "NewDataset":
        return NewDataset(folder, "2d" if ndim == 2 else "3d_fullres")
