"""A case's changes and proposals for 3D Slicer: a named point and a named segment for each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.formats.slicer import segmentation_image
from nnunet_curvi.io.geometry import LPS_TO_RAS
from nnunet_curvi.io.history import Entry
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.output import affine_in_slicer
from nnunet_curvi.io.safely import write_json
from pnp_postprocess.core.grid import as_triple

# Slicer takes the format's version from this name, and does not fetch it.
MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.0.json#"
)
MADE_COLOUR = (0.2, 0.85, 0.5)
PROPOSED_COLOUR = (1.0, 0.5, 0.8)


def write_markups(
    entries: Sequence[Entry], rows: Mapping[str, Mapping[str, Any]], grid: Image, path: Path
) -> None:
    """A point list. `rows` are those of the tables, by id."""
    affine = affine_in_slicer(grid)
    to_lps = np.eye(4) if affine is None else LPS_TO_RAS @ affine
    points = [
        {
            "id": str(number),
            "label": entry.change.id,
            "description": _description(entry, rows[entry.change.id]["class"]),
            "position": (to_lps @ [*as_triple(entry.change.position, 0)[::-1], 1])[:3].tolist(),
            "selected": entry.made,
            "locked": True,
        }
        for number, entry in enumerate(entries, 1)
    ]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "controlPoints": points,
        "display": {"selectedColor": MADE_COLOUR, "color": PROPOSED_COLOUR},
    }
    write_json(path, {"@schema": MARKUPS_SCHEMA, "markups": [markup]})


def _description(entry: Entry, class_name: str) -> str:
    change = entry.change
    confidence = "" if change.confidence is None else f", confidence {change.confidence:.2f}"
    return (
        f"{'made' if entry.made else 'proposed'}, class {class_name}{confidence}: {change.reason}"
    )


def write_change_segments(entries: Sequence[Entry], grid: Image, path: Path) -> None:
    """A segmentation in which the n-th change has the value n, and its id as its name.

    The header is made from the voxels: searching the volume for each of thousands takes minutes.
    """
    dtype = np.min_scalar_type(len(entries))
    layers = [np.zeros(grid.shape, dtype)]
    header: dict[str, str] = {}
    for number, entry in enumerate(entries):
        index = tuple(entry.change.voxels.T)
        free = next((i for i, layer in enumerate(layers) if not layer[index].any()), len(layers))
        if free == len(layers):  # proposals of different classes can overlap
            layers.append(np.zeros(grid.shape, dtype))
        layers[free][index] = number + 1
        xyz = as_triple(entry.change.voxels, 0)[:, ::-1]
        keys = {
            "ID": entry.change.id,
            "Name": entry.change.id,
            "LabelValue": number + 1,
            "Layer": free,
            "Color": " ".join(map(str, MADE_COLOUR if entry.made else PROPOSED_COLOUR)),
            "Extent": " ".join(map(str, np.c_[xyz.min(axis=0), xyz.max(axis=0)].ravel())),
        }
        header |= {f"Segment{number}_{key}": str(value) for key, value in keys.items()}
    pixels = np.stack(layers, axis=-1)
    segmentation_image(path, pixels, affine_in_slicer(grid), (), header=header).write(pixels, path)
