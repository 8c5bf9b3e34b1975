"""Turn images and masks, as people have them, into one nnU-Net dataset."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.conversion import (
    channel_count,
    nnunet_suffix,
    write_channels,
    write_for_nnunet,
)
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.masks import labels_on_grid
from nnunet_curvi.io.placement import on_grid
from nnunet_curvi.nnunet.fingerprint import Fingerprint
from nnunet_curvi.nnunet.labelling import Labelling
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values


class Survey(NamedTuple):
    """What one case asks of the dataset."""

    needs_nifti: bool
    ndim: int
    channels_per_file: int
    is_rgb: bool
    is_ct: bool
    classes: list[int]


@dataclass(frozen=True)
class CaseFiles:
    images: list[Path]
    labels: Path
    fov: Path | None
    masks: MaskSet  # the labels of all cases

    def read(self, name: str) -> Case:
        grid = read_image(self.images[0])
        channels = [grid, *(on_grid(read_image(path), grid) for path in self.images[1:])]
        for channel in channels:
            if not np.isfinite(channel.pixels).all():
                raise InputError(
                    f"{channel.path} holds NaN or infinity, on which training fails. Replace those "
                    "values."
                )
        fov = None if self.fov is None else labels_on_grid(self.fov, grid) != 0
        mask = self.masks.read(self.labels, grid, refuse_inverted=True)
        return Case(name, grid.geometry, mask.labels, image=channels, fov=fov)

    def survey(self) -> Survey:
        case = self.read(self.labels.name)
        first = case.image[0]
        channels = channel_count(first) if len(case.image) == 1 else 1
        return Survey(
            needs_nifti=any(nnunet_suffix(channel) != ".png" for channel in case.image),
            ndim=case.labels.ndim,
            channels_per_file=channels,
            is_rgb=channels == 3 and not first.multichannel,
            is_ct=all(channel.dicom and channel.dicom.is_ct for channel in case.image),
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
    """The format, channels and classes that all cases of the dataset get.

    Attributes:
        fingerprint: of the cases written so far, if nnU-Net's own would be wrong.
    """

    def __init__(
        self,
        files: dict[str, CaseFiles],
        surveys: dict[str, Survey],
        labelling: Labelling,
        modality: str | None,
    ) -> None:
        examples = {survey.ndim: files[name].images[0] for name, survey in surveys.items()}
        if len(examples) > 1:
            raise InputError(
                f"{examples[2]} is 2D and {examples[3]} is 3D. Import them as two datasets."
            )
        (self.ndim,) = examples
        counts = {len(case.images): case.images[0] for case in files.values()}
        if len(counts) > 1:
            raise InputError(
                f"{counts[max(counts)]} comes with {max(counts)} files, and {counts[min(counts)]} "
                f"with {min(counts)}. Give every case the same channels."
            )
        self.suffix = ".nii.gz" if any(s.needs_nifti for s in surveys.values()) else ".png"
        self.labelling = labelling
        self._channels_per_file = max(survey.channels_per_file for survey in surveys.values())
        modality = modality or ("CT" if all(s.is_ct for s in surveys.values()) else "image")
        self.channel_names = [modality] * max(counts) * self._channels_per_file
        if any(survey.is_rgb for survey in surveys.values()):
            self.channel_names = list("RGB")
        normalizes_as_ct = self.channel_names[0].casefold() == "ct"
        self.fingerprint = (
            Fingerprint(len(files)) if normalizes_as_ct and labelling.ignore else None
        )

    def write(self, case: Case, folder: Path) -> None:
        stem = folder / "imagesTr" / case.name
        images = [
            file
            for index, channel in enumerate(case.image)
            for file in write_channels(channel, self._channels_per_file, stem, self.suffix, index)
        ]
        labels = self.labelling.apply(case.labels, case.fov)
        write_for_nnunet(labels, case.image[0], folder / "labelsTr" / (case.name + self.suffix))
        if self.fingerprint:
            self.fingerprint.add(
                case.name, images, (labels > 0) & (labels != self.labelling.ignore)
            )

    def dataset_json(self, names: dict[str, str]) -> dict[str, Any]:
        return {
            "channel_names": dict(enumerate(self.channel_names)),
            **self.labelling.description(),
            "numTraining": len(names),
            "file_ending": self.suffix,
            "original_names": {plain: name for name, plain in names.items() if plain != name},
        }
