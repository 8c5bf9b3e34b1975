"""The measurements of one case, as rows and centerlines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.measurement.tree import Centerline

Row = dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    """`docs/measurement.md` explains each column.

    Attributes:
        branches: the rows of `branches.csv`, without their case.
        totals: the rows of `cases.csv`, one per class, without their case.
        centerlines: one for each of `branches`.
    """

    branches: list[Row]
    totals: list[Row]
    centerlines: list[Centerline] = field(repr=False)
    labels: np.ndarray = field(repr=False)
    structures: Sequence[Structure] = field(repr=False)
    geometry: Geometry = field(repr=False)
    in_patient: bool = field(repr=False)  # whether the geometry has a position, or only a spacing

    def save(self, folder: str | PathLike[str], name: str = "case", *, report: bool = True) -> None:
        """Write the files that `curvi measure` writes for a case of this name."""
        from nnunet_curvi.measurement.writer import MeasurementWriter

        writer = MeasurementWriter(Path(folder), report=report)
        writer.write_case(name, self)
        writer.write_run()
