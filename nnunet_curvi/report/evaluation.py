"""The report of `curvi evaluate`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.evaluation.reference import Reference
from nnunet_curvi.evaluation.summary import BEFORE, CONFIDENCE, HEADLINE, headline_metrics
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.report.close_ups import Site, break_sites, change_sites, close_ups
from nnunet_curvi.report.columns import COLUMNS
from nnunet_curvi.report.overviews import Markers, Overviews
from nnunet_curvi.report.page import Cell, Gallery, Row, Section, number, write_page
from nnunet_curvi.report.scene import Scene

# Close-ups of each kind: in the whole page, and the bounds for one case.
CLOSE_UPS = 1000
CLOSE_UPS_PER_CASE = (3, 30)


class EvaluationReport:
    """Draws each case while it is in memory, and writes the page once all are scored."""

    def __init__(self, folders: Sequence[str], facts: Mapping[str, object], cases: int) -> None:
        names = [Path(folder).resolve().name for folder in folders]
        distinct = len({*names, "Reference", "Before", "Image"}) == len(names) + 3
        self._titles = {
            f: name if distinct else f"{f}/" for f, name in zip(folders, names, strict=True)
        }
        self._facts = {"Predictions": ", ".join(folders), **facts}
        self._most_close_ups = int(np.clip(CLOSE_UPS // cases, *CLOSE_UPS_PER_CASE))
        self._sections: dict[str, Section] = {}
        self._units: set[str] = set()
        self._changed: dict[str, bool] = defaultdict(bool)  # by class, in any case

    def add_case(
        self,
        name: str,
        structures: Sequence[Structure],
        reference: Reference,
        predictions: Mapping[str, np.ndarray],
        before: np.ndarray | None,
        scan: np.ndarray | None,
    ) -> None:
        titled = {self._titles[folder]: labels for folder, labels in predictions.items()}
        if len(titled) == 1:
            titled = {
                "Prediction" if before is None else "After": labels for labels in titled.values()
            }
        scene = Scene(structures, reference, titled, before, scan)
        overviews = Overviews(scene)
        breaks = break_sites(scene)
        shown = self._named(breaks, "B")
        galleries = [overviews.errors(), overviews.connectivity(_markers(shown))]
        if len(scene.names) > 1:
            galleries.append(overviews.classes())
        if breaks:
            text = "Those that cut off most come first."
            galleries.append(close_ups(scene, "Breaks", text, shown, len(breaks)))
        if scene.before:
            galleries += self._changes(scene, overviews)
            for structure in structures:
                earlier = structure.mask(scene.before.labels)
                after = (structure.mask(layer.labels) for layer in scene.predictions)
                self._changed[structure.name] |= any((mask != earlier).any() for mask in after)
        self._units.add(scene.views[0].unit)
        self._sections[name] = {"name": name, "views": overviews.names, "galleries": galleries}

    def write(
        self,
        path: Path,
        cases: Sequence[Row],
        mean: Sequence[Row],
        comparisons: Sequence[Row],
        failed: Mapping[str, str],
    ) -> None:
        """The rows are those of `metrics.csv`, `summary.csv` and `comparisons.csv`."""
        several_classes = len({row["class"] for row in cases}) > 1
        keys = ["prediction"] * (len(self._titles) > 1) + ["class"] * several_classes
        metrics = headline_metrics(mean)
        by_case = defaultdict(list)
        for row in cases:
            by_case[row["case"]].append(row)
        sections = []
        for name, rows in sorted(by_case.items(), key=lambda item: _worst_cldice(item[1])):
            held = [row for row in rows if row["voxels"] or row["voxels_reference"]] or rows[:1]
            self._sections[name]["rows"] = [self._row(row, keys, metrics) for row in held]
            sections.append(self._sections[name])
        first = next(iter(self._titles.values()))
        differences = f"Differences from {first}"
        write_page(
            path,
            f"Scores of {', '.join(self._titles.values())}",
            {
                "Mean over cases": [self._row(row, [*keys, "cases"], metrics) for row in mean],
                differences: self._differences(comparisons, [*keys, "cases"]),
            },
            sections,
            "The worst clDice comes first.",
            columns=COLUMNS
            | {"hd95": COLUMNS["hd95"]._replace(unit=" or ".join(sorted(self._units)))},
            facts=self._facts,
            notices=self._notices(failed),
            captions={
                "Mean over cases": "↑ higher is better, ↓ lower is better."
                + " Where refinement changed a score, the earlier one stands below it."
                * bool(self._changed),
                differences: f"The mean of the differences case by case, and its {CONFIDENCE:.0%} "
                "confidence interval. Bold where that interval leaves out 0.",
            },
            filter_by="class" if several_classes else None,
        )

    def _named(self, sites: Sequence[Site], letter: str) -> dict[str, Site]:
        return {f"{letter}{i}": site for i, site in enumerate(sites[: self._most_close_ups], 1)}

    def _changes(self, scene: Scene, overviews: Overviews) -> list[Gallery]:
        assert scene.before
        sites = change_sites(scene, scene.before)
        if not sites:
            return [{"title": "Changes", "text": "Refinement changed nothing in this case."}]
        shown = self._named(sites, "C")
        return [
            overviews.changes(scene.before, _markers(shown)),
            close_ups(scene, "Changes close up", "The largest come first.", shown, len(sites)),
        ]

    def _notices(self, failed: Mapping[str, str]) -> list[str]:
        notices = [f"{name} failed, and is in no table. {cause}" for name, cause in failed.items()]
        unchanged = [name for name, changed in self._changed.items() if not changed]
        if unchanged and len(unchanged) == len(self._changed):
            notices.append("In every case, the predictions are the same as before refinement.")
        elif unchanged:
            notices.append(
                f"Unchanged in every case: {', '.join(unchanged)}. Refinement changes a class only "
                "if --label names it or `curvi determine` chose it, and it has a gap that is safe "
                "to close."
            )
        return notices

    def _row(self, row: Row, keys: Sequence[str], metrics: Sequence[str]) -> dict[str, Any]:
        cells = {key: self._titles[row[key]] if key == "prediction" else row[key] for key in keys}
        for metric in (name for name in metrics if name in row):
            now, earlier = number(row[metric]), number(row.get(metric + BEFORE, row[metric]))
            cells[metric] = Cell(row[metric], now, f"was {earlier}" * (now != earlier))
        if "new_right" in cells and not row["new_centerline"]:
            cells["new_right"] = None
        return cells

    def _differences(self, comparisons: Sequence[Row], keys: Sequence[str]) -> list[Row]:
        """A row per folder and class, and a column per metric."""
        groups: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
        for row in comparisons:
            groups[row["prediction"], row["class"]][row["metric"]] = row
        return [
            self._row(group["dice"], keys, [])
            | {metric: _difference(group[metric]) for metric in HEADLINE if metric in group}
            for group in groups.values()
        ]


def _difference(row: Row) -> Cell:
    mean, low, high = row["difference"], row["low"], row["high"]
    interval = f"{number(low)} to {number(high)}"
    return Cell(mean, "+" * (mean > 0) + number(mean), interval, strong=low > 0 or high < 0)


def _worst_cldice(rows: Sequence[Row]) -> float:
    """Of the first class, which is all of them together where there are several."""
    return min(row["cldice"] for row in rows if row["class"] == rows[0]["class"])


def _markers(sites: Mapping[str, Site]) -> dict[str, Markers]:
    by_layer: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, site in sites.items():
        by_layer[site.layer][name] = site.centre
    return dict(by_layer)
