"""How a change is shown to the user: as a table's row, a caption, or a label in a map."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.conversion import write_lossless
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.pipelines.shared.batch import Record
from pnp_postprocess.changes import Change

COLUMNS = (
    "case",
    "class",
    "change",
    "x",
    "y",
    "z",
    "right_mm",
    "anterior_mm",
    "superior_mm",
    "length",
    "unit",
    "voxels",
    "lowest_probability",
)
CHANGE_CODES = {"bridge": 2, "extension": 3, "removal": 4}  # 1 is what stayed


def change_row(case: str, class_name: str, change: Change, image: Image, soft: bool) -> Record:
    index = change.position[::-1].tolist()
    row = {
        "case": case,
        "class": class_name,
        "change": change.kind,
        **dict(zip("xyz", index, strict=False)),
    }
    if image.affine is not None:
        world = image.affine @ [*[*index, 0][:3], 1]
        row |= dict(zip(COLUMNS[6:9], world.tolist(), strict=False))
    if change.length is not None:
        row |= {"length": change.length, "unit": image.geometry.unit}
    return row | {
        "voxels": len(change.voxels),
        "lowest_probability": change.lowest_probability if soft else None,
    }


def caption(row: Record) -> str:
    size = f"{row['length']:.1f} {row['unit']}" if "length" in row else f"{row['voxels']} voxels"
    lowest = "" if row["lowest_probability"] is None else f", p ≥ {row['lowest_probability']:.2f}"
    position = tuple(row[axis] for axis in "xyz" if axis in row)
    return f"{row['change']} of {row['class']} at {position}: {size}{lowest}"


def write_change_map(mask: Mask, changes: list[Change], to: Path) -> None:
    codes = (mask.labels != 0).astype(np.uint8)
    for change in changes:
        codes[tuple(change.voxels.T)] = CHANGE_CODES[change.kind]
    write_lossless(codes, mask.image, to)
