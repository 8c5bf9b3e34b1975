"""Turn images and masks, as people have them, into one nnU-Net dataset."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunet_curvi.io.conversion import nnunet_suffix, write_channels, write_for_nnunet
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.image import Image, require_same_grid
from nnunet_curvi.io.masks import labels_on_grid
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values


class Survey(NamedTuple):
    suffix: str
    ndim: int
    coloured: bool
    classes: list[int]


@dataclass(frozen=True)
class Source:
    """The files of one case."""

    images: list[Path]
    labels: Path
    fov: Path | None

    def read(self) -> tuple[list[Image], np.ndarray, np.ndarray | None]:
        images = [read_image(path) for path in self.images]
        for image in images:
            require_same_grid(image, images[0])
            if not np.isfinite(image.pixels).all():
                raise InputError(
                    f"{image.path} holds NaN or infinity, on which training fails. Replace those "
                    "values."
                )
        outside = None if self.fov is None else labels_on_grid(self.fov, images[0]) == 0
        return images, labels_on_grid(self.labels, images[0]), outside

    def survey(self) -> Survey:
        images, labels, _ = self.read()
        coloured = any(image.intensities().shape != image.shape for image in images)
        suffix = min(map(nnunet_suffix, images))  # ".nii.gz" sorts first, and holds everything
        return Survey(suffix, labels.ndim, coloured, distinct_values(labels).tolist())


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct names of ASCII letters, digits and dashes, which every tool downstream can take."""
    plain: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w-]+", "-", letters).strip("-") or "case"
        stem = candidate = re.sub(r"_seg$", "-seg", stem)  # nnU-Net takes `_seg` for its labels
        number = 1
        while candidate.casefold() in taken:
            candidate = f"{stem}-{(number := number + 1)}"
        taken.add(candidate.casefold())
        plain[name] = candidate
    return plain


class Layout:
    """What all cases of the dataset have in common."""

    def __init__(
        self, sources: dict[str, Source], surveys: dict[str, Survey], channel_name: str
    ) -> None:
        by_ndim = {survey.ndim: sources[name].images[0] for name, survey in surveys.items()}
        if len(by_ndim) > 1:
            raise InputError(
                f"{by_ndim[2]} is 2D and {by_ndim[3]} is 3D. Import them as two datasets."
            )
        first = next(iter(sources.values()))
        self.ndim, self.suffix = min(by_ndim), min(survey.suffix for survey in surveys.values())
        self.classes = sorted({label for survey in surveys.values() for label in survey.classes})
        if not self.classes:
            raise InputError(f"Every mask in {first.labels.parent} is empty. Check -ref.")
        self.rgb = len(first.images) == 1 and any(survey.coloured for survey in surveys.values())
        self.channel_names = list("RGB") if self.rgb else [channel_name] * len(first.images)
        self.ignore = None if first.fov is None else len(self.classes) + 1

    def write_case(self, source: Source, folder: Path, name: str) -> None:
        images, labels, outside = source.read()
        for index, image in enumerate(images):
            write_channels(
                image, 3 if self.rgb else 1, folder / "imagesTr" / name, self.suffix, first=index
            )
        consecutive = np.searchsorted([0, *self.classes], np.arange(self.classes[-1] + 1))
        labels = consecutive.astype(np.uint8 if len(self.classes) < 254 else np.uint16)[labels]
        if outside is not None:
            labels[outside] = self.ignore
        write_for_nnunet(labels, images[0], folder / "labelsTr" / (name + self.suffix))

    def dataset_json(self, names: dict[str, str]) -> dict[str, Any]:
        classes = (
            ["vessel"] if len(self.classes) == 1 else [f"class_{label}" for label in self.classes]
        )
        return {
            "channel_names": dict(enumerate(self.channel_names)),
            "labels": {
                name: label
                for label, name in enumerate(
                    ["background", *classes, *["ignore"] * bool(self.ignore)]
                )
            },
            "numTraining": len(names),
            "file_ending": self.suffix,
            "original_names": {plain: name for name, plain in names.items() if plain != name},
        }
