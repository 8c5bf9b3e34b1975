"""Turn images and masks, as people have them, into one nnU-Net dataset."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.conversion import nnunet_suffix, write_channels, write_for_nnunet
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import labels_on_grid
from nnunet_curvi.io.placement import on_grid
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values


class Survey(NamedTuple):
    """What one case asks of the dataset."""

    needs_nifti: bool
    ndim: int
    coloured: bool
    classes: list[int]


@dataclass(frozen=True)
class CaseFiles:
    images: list[Path]
    labels: Path
    fov: Path | None

    def read(self, name: str) -> Case:
        channels = [read_image(path) for path in self.images]
        grid = channels[0]
        channels = [on_grid(channel, grid) for channel in channels]
        for channel in channels:
            if not np.isfinite(channel.pixels).all():
                raise InputError(
                    f"{channel.path} holds NaN or infinity, on which training fails. Replace those "
                    "values."
                )
        fov = None if self.fov is None else labels_on_grid(self.fov, grid) != 0
        labels = labels_on_grid(self.labels, grid)
        return Case(name, grid.geometry, labels, image=channels, fov=fov)

    def survey(self) -> Survey:
        case = self.read(self.labels.name)
        return Survey(
            needs_nifti=any(nnunet_suffix(channel) != ".png" for channel in case.image),
            ndim=case.labels.ndim,
            coloured=any(channel.intensities().shape != channel.shape for channel in case.image),
            classes=distinct_values(case.labels).tolist(),
        )


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct names of ASCII letters, digits and dashes, which every tool downstream can take."""
    plain: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w-]+", "-", letters).strip("-") or "case"
        stem = re.sub(r"_seg$", "-seg", stem)  # nnU-Net takes `_seg` for its labels
        candidate = stem
        number = 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{stem}-{number}"
        taken.add(candidate.casefold())
        plain[name] = candidate
    return plain


class DatasetLayout:
    """The format, channels and classes that all cases of the dataset get."""

    def __init__(
        self, files: dict[str, CaseFiles], surveys: dict[str, Survey], channel_name: str
    ) -> None:
        examples = {survey.ndim: files[name].images[0] for name, survey in surveys.items()}
        if len(examples) > 1:
            raise InputError(
                f"{examples[2]} is 2D and {examples[3]} is 3D. Import them as two datasets."
            )
        (self.ndim,) = examples
        self.suffix = ".nii.gz" if any(s.needs_nifti for s in surveys.values()) else ".png"
        self.classes = sorted({label for survey in surveys.values() for label in survey.classes})
        first = next(iter(files.values()))
        if not self.classes:
            raise InputError(f"Every mask in {first.labels.parent} is empty. Check -ref.")
        self.rgb = len(first.images) == 1 and any(survey.coloured for survey in surveys.values())
        self.channel_names = list("RGB") if self.rgb else [channel_name] * len(first.images)
        self.ignore = None if first.fov is None else len(self.classes) + 1

    def write(self, case: Case, folder: Path) -> None:
        stem = folder / "imagesTr" / case.name
        for index, channel in enumerate(case.image):
            write_channels(channel, 3 if self.rgb else 1, stem, self.suffix, first=index)
        renumbered = np.searchsorted([0, *self.classes], np.arange(self.classes[-1] + 1))
        fits_in_a_byte = len(self.classes) + 1 < np.iinfo(np.uint8).max  # with the ignore label
        labels = renumbered.astype(np.uint8 if fits_in_a_byte else np.uint16)[case.labels]
        if case.fov is not None:
            labels[~case.fov] = self.ignore
        write_for_nnunet(labels, case.image[0], folder / "labelsTr" / (case.name + self.suffix))

    def dataset_json(self, names: dict[str, str]) -> dict[str, Any]:
        classes = ["vessel"] if len(self.classes) == 1 else [f"class_{c}" for c in self.classes]
        label_names = ["background", *classes, *(["ignore"] if self.ignore else [])]
        return {
            "channel_names": dict(enumerate(self.channel_names)),
            "labels": {name: label for label, name in enumerate(label_names)},
            "numTraining": len(names),
            "file_ending": self.suffix,
            "original_names": {plain: name for name, plain in names.items() if plain != name},
        }
