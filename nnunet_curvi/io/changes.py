"""A change as a row of `changes.csv` or `proposals.csv`, and as a label in a change map."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.conversion import write_lossless
from nnunet_curvi.io.discovery import DICOM_SUFFIX, suffix_of
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.history import History
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.placement import moved
from nnunet_curvi.io.schema import Structure
from pnp_postprocess import Change
from pnp_postprocess.core.grid import true_indices

RAS_COLUMNS = ("right_mm", "anterior_mm", "superior_mm")
COLUMNS = (
    "case",
    "class",
    "change",
    "x",
    "y",
    "z",
    *RAS_COLUMNS,
    "length",
    "unit",
    "voxels",
    "lowest_probability",
    "id",
    "confidence",
    "reason",
    "needs",
)
CHANGE_CODES = {"bridge": 2, "extension": 3, "removal": 4}  # 1 is what was kept


def change_row(
    case: Case, in_slicer: Geometry, structure: Structure, change: Change
) -> dict[str, Any]:
    """Columns that do not apply are left out, but for `lowest_probability`, which is then None."""
    index = change.position[::-1].tolist()
    row: dict[str, Any] = {"case": case.name, "class": structure.name, "change": change.kind}
    row.update(zip("xyz", index, strict=False))
    if position := in_slicer.to_ras(index):
        row.update(zip(RAS_COLUMNS, position, strict=True))
    if change.length is not None:
        row.update(length=change.length, unit=case.geometry.unit)
    row["voxels"] = len(change.voxels)
    row["lowest_probability"] = None if case.probabilities is None else change.lowest_probability
    row.update(id=change.id, confidence=change.confidence, reason=change.reason)
    row["needs"] = " ".join(change.needs)
    return row


def write_change_map(mask: Mask, changes: Iterable[Change], path: Path) -> None:
    codes = (mask.labels != 0).astype(np.uint8)
    for change in changes:
        codes[tuple(change.voxels.T)] = CHANGE_CODES[change.kind]
    write_lossless(codes, mask.image, path)


def bridged_voxels(mask_file: Path, history: History) -> np.ndarray:
    """The indices `(n, ndim)` of what bridges and extensions added, as `read_mask` has the file."""
    if history.labels.ndim == 3 and suffix_of(mask_file) != DICOM_SUFFIX:
        return history.added
    # A DICOM SEG is read without its empty slices, and Slicer's format makes a 2D image a volume.
    added = np.zeros(history.labels.shape, bool)
    added[tuple(history.added.T)] = True
    image = read_image(mask_file)
    if image.dicom:
        added = moved(added, history.geometry, image.geometry)
    return true_indices(added.reshape(image.shape))
