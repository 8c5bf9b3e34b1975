"""The classes or regions of a label map, as `dataset.json` describes them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_curvi.io.safely import read_json, reading
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import mask_of_labels

# For nnU-Net's folders that hold no dataset.json: how many levels above them it lies.
LEVELS_BELOW_DATASET_JSON = {
    "validation": 2,
    "labelsTr": 1,
    "labelsTs": 1,
    "gt_segmentations": 1,
    "postprocessed": 1,
}


@dataclass(frozen=True)
class Structure:
    """A class or a region."""

    name: str
    labels: tuple[int, ...]  # several for a region
    channel: int  # in nnU-Net's probabilities

    def mask(self, label_map: np.ndarray) -> np.ndarray:
        return mask_of_labels(label_map, self.labels)


@dataclass(frozen=True)
class LabelSchema:
    structures: list[Structure]
    ignore: int | None = None
    regions_class_order: tuple[int, ...] | None = None  # the label that each region is written as

    @staticmethod
    def of_classes(classes: Iterable[int]) -> "LabelSchema":
        return LabelSchema([Structure(str(label), (label,), label) for label in sorted(classes)])

    @staticmethod
    def of_meanings(meanings: Mapping[int, frozenset[str]]) -> "LabelSchema":
        """A structure per name. It is a region if it shares a label with another name."""
        labels_of: dict[str, list[int]] = {}
        for label in sorted(meanings):
            for name in sorted(meanings[label]):
                labels_of.setdefault(name, []).append(label)
        return LabelSchema([Structure(name, tuple(own), own[0]) for name, own in labels_of.items()])

    @property
    def meanings(self) -> dict[int, frozenset[str]]:
        """For each label, the names of the structures that it belongs to."""
        labels = sorted({label for structure in self.structures for label in structure.labels})
        return {n: frozenset(s.name for s in self.structures if n in s.labels) for n in labels}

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
                classes = [Structure(name, labels, labels[0]) for name, labels in named.items()]
                return LabelSchema(classes, ignore)
            order = content.get("regions_class_order")
            regions = [Structure(name, labels, i) for i, (name, labels) in enumerate(named.items())]
            return LabelSchema(regions, ignore, order and tuple(order))


@dataclass(frozen=True)
class SchemaLookup:
    """A run's label schema: that of a `dataset.json` or, without one, a class per label."""

    described: LabelSchema | None

    @staticmethod
    def find(dataset_json: Path | None, *places: Path | None) -> "SchemaLookup":
        """Take the given file, or else the first that nnU-Net left with one of the places."""
        nearby = (file for place in places if place for file in _dataset_jsons_near(place))
        file = dataset_json or next(nearby, None)
        return SchemaLookup(LabelSchema.read(file) if file else None)

    @property
    def ignore(self) -> int | None:
        return self.described.ignore if self.described else None

    def for_labels(self, present: Collection[int], source: Path | str) -> LabelSchema:
        """The schema for `source`, whose non-zero labels are `present`."""
        if self.described is None:
            return LabelSchema.of_classes(present or [1])
        known = {self.ignore, *(label for s in self.described.structures for label in s.labels)}
        if unknown := set(present) - known:
            raise InputError(
                f"{source} holds the label {min(unknown)}, which its dataset.json lacks. Add the "
                "label there, or use the dataset.json that belongs to these files."
            )
        return self.described


def _dataset_jsons_near(place: Path) -> list[Path]:
    folder = place.resolve() if place.is_dir() else place.resolve().parent
    folders = (folder, *folder.parents[: LEVELS_BELOW_DATASET_JSON.get(folder.name, 0)])
    return [f / "dataset.json" for f in folders if (f / "dataset.json").is_file()]
