"""The format in which a result is written: its input's, or one for a PACS or 3D Slicer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import (
    DICOM_SUFFIX,
    ONE_FILE_SUFFIXES,
    SLICER_SUFFIX,
    TIFF_SUFFIXES,
    is_dicom_case,
    suffix_of,
    without_suffix,
)
from nnunet_curvi.io.formats.dicom.seg_writer import write_seg
from nnunet_curvi.io.formats.slicer import segmentation_image
from nnunet_curvi.io.geometry import LPS_TO_RAS, Geometry
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.schema import LabelSchema
from nnunet_curvi.io.segments import Drawing, layered
from pnp_postprocess.core.errors import InputError

SUFFIX_OF_FORMAT = {"dicom-seg": DICOM_SUFFIX, "seg.nrrd": SLICER_SUFFIX}


def own_suffix(file: Path) -> str:
    """The suffix under which a mask is written again, spelled as the file spells it."""
    if is_dicom_case(file):
        return DICOM_SUFFIX
    suffix = file.name.removeprefix(without_suffix(file))
    return ONE_FILE_SUFFIXES.get(suffix.lower(), suffix)


class OutputFormat:
    """What `--output-format` asks for. With None, a result keeps the format that it has."""

    def __init__(self, name: str | None) -> None:
        if name is not None and name not in SUFFIX_OF_FORMAT:
            raise InputError(
                f"The output format must be {' or '.join(SUFFIX_OF_FORMAT)}, not {name!r}."
            )
        self.name = name

    def suffix(self, default: str, scans: Sequence[Path]) -> str:
        """The result's suffix. Raises now, before any work, if the scans do not allow it."""
        suffix = SUFFIX_OF_FORMAT[self.name] if self.name else default
        if suffix == DICOM_SUFFIX and not (scans and is_dicom_case(scans[0])):
            cause = f"{scans[0]} is not DICOM" if scans else "--images names none"
            raise InputError(
                f"A DICOM SEG refers to its DICOM series, but {cause}. Give the series, or pass "
                "--output-format seg.nrrd."
            )
        return suffix

    def applied_to(self, mask: Mask, schema: LabelSchema, scans: Sequence[Image]) -> Mask:
        """`mask`, whose `write` gives this format. The scans lie on its grid."""
        as_dicom = self.name == "dicom-seg" or (self.name is None and mask.image.dicom is not None)
        if not as_dicom and (self.name is None or mask.image.segments):
            return mask
        colours = {segment.name: segment.colour for segment in mask.image.segments}

        def write(labels: np.ndarray, path: Path) -> None:
            layers, segments = layered(
                Drawing(s.name, value, s.mask(labels), colours.get(s.name))
                for s, value in zip(schema.structures, _values(schema), strict=True)
            )
            if as_dicom:
                write_seg(layers, segments, scans[0], path)
            else:
                affine = affine_in_slicer(scans[0] if scans else mask.image)
                segmentation_image(path, layers, affine, segments).write(layers, path)

        return replace(mask, writer=write)


def affine_in_slicer(image: Image) -> np.ndarray | None:
    """A TIFF has only a spacing, and ITK lays its axes along LPS."""
    if image.affine is not None and suffix_of(image.path) in TIFF_SUFFIXES:
        return LPS_TO_RAS @ image.affine
    return image.affine


def geometry_in_slicer(image: Image) -> Geometry:
    return Geometry(image.shape, affine_in_slicer(image))


def _values(schema: LabelSchema) -> Sequence[int]:
    """Classes keep their labels, and regions are counted."""
    if any(len(structure.labels) > 1 for structure in schema.structures):
        return range(1, len(schema.structures) + 1)
    return [structure.labels[0] for structure in schema.structures]
