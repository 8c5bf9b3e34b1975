"""The classes or regions of a label map, as `dataset.json` describes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_curvi.io.safely import read_json, reading


@dataclass(frozen=True)
class Structure:
    name: str
    labels: tuple[int, ...]  # several for a region
    channel: int  # in nnU-Net's probabilities

    def mask(self, label_map: np.ndarray) -> np.ndarray:
        found = label_map == self.labels[0]
        for label in self.labels[1:]:
            found |= label_map == label
        return found


@dataclass(frozen=True)
class LabelSchema:
    structures: list[Structure]
    ignore: int | None = None
    painting_order: tuple[int, ...] | None = None  # nnU-Net's regions_class_order

    @staticmethod
    def of_classes(classes: Iterable[int]) -> "LabelSchema":
        return LabelSchema([Structure(str(label), (label,), label) for label in sorted(classes)])

    @staticmethod
    def read(dataset_json: Path) -> "LabelSchema":
        content = read_json(dataset_json)
        with reading(dataset_json, 'a dataset.json with "labels"'):
            named = {
                name: tuple(map(int, np.ravel(value))) for name, value in content["labels"].items()
            }
            ignore = named.pop("ignore", (None,))[0]
            named = {name: labels for name, labels in named.items() if any(labels)}
            if all(len(labels) == 1 for labels in named.values()):
                return LabelSchema(
                    [Structure(name, labels, labels[0]) for name, labels in named.items()], ignore
                )
            order = content.get("regions_class_order")
            regions = [Structure(name, labels, i) for i, (name, labels) in enumerate(named.items())]
            return LabelSchema(regions, ignore, order and tuple(order))

    @staticmethod
    def near(*places: Path) -> "LabelSchema | None":
        """From the `dataset.json` that nnU-Net leaves with predictions, folds and labels."""
        for place in places:
            folder = place.resolve() if place.is_dir() else place.resolve().parent
            above = {
                "validation": 2,
                "labelsTr": 1,
                "labelsTs": 1,
                "gt_segmentations": 1,
                "postprocessed": 1,
            }
            for candidate in (folder, *folder.parents[: above.get(folder.name, 0)]):
                if (candidate / "dataset.json").is_file():
                    return LabelSchema.read(candidate / "dataset.json")
        return None

    def unknown(self, classes: Iterable[int]) -> list[int]:
        known = {self.ignore, *(label for s in self.structures for label in s.labels)}
        return [label for label in classes if label not in known]
