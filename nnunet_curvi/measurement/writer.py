"""The files of a run: centerlines and a graph per case, and the tables and report of all."""

import filecmp
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_curvi.io.changes import RAS_COLUMNS
from nnunet_curvi.io.formats.graphml import write_graphml
from nnunet_curvi.io.formats.vtp import write_polylines
from nnunet_curvi.io.geometry import LPS_TO_RAS
from nnunet_curvi.io.log import log
from nnunet_curvi.io.safely import keep_earlier
from nnunet_curvi.io.tables import write_csv
from nnunet_curvi.measurement.label_maps import position
from nnunet_curvi.measurement.result import Measurement, Row
from nnunet_curvi.report.measurement import measurement_section, write_measurement_report
from nnunet_curvi.report.page import Section

BRANCH_COLUMNS = (
    *("case", "class", "branch", "parent", "generation", "component"),
    *("length", "mean_radius", "least_radius", "unit"),
    *("stenosis", "stenosis_at", "tortuosity", "angle", "bridged"),
    *("free_ends", "start_node", "end_node", "x", "y", "z", *RAS_COLUMNS),
)
CASE_COLUMNS = (
    *("case", "class", "length", "mean_radius", "volume", "unit"),
    *("branches", "ends", "junctions", "components", "loops"),
    *("last_generation", "bridged_length"),
)
# The columns that each line of a VTP file has, with their types.
LINE_COLUMNS = {
    "class": str,
    "branch": int,
    "generation": int,
    **dict.fromkeys(("length", "mean_radius", "stenosis", "tortuosity"), float),
}


@dataclass
class MeasurementWriter:
    folder: Path
    report: bool
    branches: list[Row] = field(default_factory=list)
    cases: list[Row] = field(default_factory=list)
    _sections: list[Section] = field(default_factory=list)

    def write_case(self, name: str, measurement: Measurement) -> None:
        _write_centerlines(self.folder / "centerlines" / f"{name}.vtp", measurement)
        _write_graph(self.folder / "graphs" / f"{name}.graphml", measurement)
        if self.report:
            self._sections.append(measurement_section(name, measurement))
        self.branches += [{"case": name, **row} for row in measurement.branches]
        self.cases += [{"case": name, **row} for row in measurement.totals]

    def write_run(
        self, source: Path | None = None, failed: Mapping[str, str] | None = None
    ) -> Path | None:
        """Returns the report's path, if there is one. Other tables that were there are kept."""
        tables = {
            self.folder / "branches.csv": (BRANCH_COLUMNS, self.branches),
            self.folder / "cases.csv": (CASE_COLUMNS, self.cases),
        }
        earlier = [path for path in tables if path.exists()]
        copies = keep_earlier(*tables)
        for path, (columns, rows) in tables.items():
            write_csv(path, columns, rows)
        for path, copy in zip(earlier, copies, strict=True):
            if filecmp.cmp(path, copy, shallow=False):
                copy.unlink()
            else:
                log.info(f"The earlier {path.name} is kept as {copy}")
        if not self.report:
            return None
        report = self.folder / "report.html"
        write_measurement_report(report, self._sections, source, failed or {})
        return report


def _write_centerlines(path: Path, measurement: Measurement) -> None:
    affine = measurement.geometry.affine
    to_lps = np.eye(4) if affine is None else LPS_TO_RAS @ affine
    lines = measurement.centerlines
    write_polylines(
        path,
        [
            line.points[:, ::-1] @ to_lps[:3, : line.points.shape[1]].T + to_lps[:3, 3]
            for line in lines
        ],
        {
            "Radius": np.concatenate([np.empty(0), *(line.radii for line in lines)]),
            "Bridged": np.concatenate([np.empty(0, bool), *(line.bridged for line in lines)]),
        },
        {
            column: np.array([row[column] for row in measurement.branches], kind)
            for column, kind in LINE_COLUMNS.items()
        },
    )


def _write_graph(path: Path, measurement: Measurement) -> None:
    nodes = {}
    edges = {}
    for row, line in zip(measurement.branches, measurement.centerlines, strict=True):
        for node, point in (
            (row["start_node"], line.points[0]),
            (row["end_node"], line.points[-1]),
        ):
            place = position(point, measurement.geometry, measurement.in_patient)
            nodes[node] = {"class": row["class"], **place}
        edges[row["start_node"], row["end_node"], row["branch"]] = row
    write_graphml(path, nodes, edges)
