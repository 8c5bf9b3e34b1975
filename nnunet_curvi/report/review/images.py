"""All that the page draws of one case: the voxels around each change, and an overview."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.history import History, flat_indices
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.safely import replacing
from nnunet_curvi.io.schema import Structure
from nnunet_curvi.report.review.bricks import Bricks, encoded, packed
from nnunet_curvi.report.review.orientation import Orientation
from pnp_postprocess.core.grid import true_indices

IMAGES_FOLDER = "report_images"
# In voxels of the finest axis, by the number of dimensions.
BRICK_EDGE = {2: 96, 3: 20}
MARGINS = {2: (96, 64, 40), 3: (32, 24, 16, 10)}  # around a change: the first within the budget
FARTHEST = {2: 600, 3: 80}  # from a change's middle, where a large one is cut off
BUDGET_VOXELS = 12_000_000  # per case
LEAST_SLICES = 3  # to either side, however thick they are
OVERVIEW_EDGE = 240  # pixels


def images_file(mask_file: Path) -> Path:
    return mask_file.parent / IMAGES_FOLDER / f"{mask_file.name}.js"


def write_images(
    case: Case, history: History, structures: Mapping[str, Structure], grid: Image, mask_file: Path
) -> None:
    """A script, since a page that is opened as a file may load no other kind of data.

    Args:
        structures: each change's class or region, by its id.
        grid: the file that gave the case its geometry.
    """
    has_only_spacing = any(file.has_only_spacing for file in (grid, *case.image))
    view = Orientation(case.geometry, in_patient=not has_only_spacing)
    changes = [entry.change for entry in history.entries]
    voxels = [view.indices(change.voxels) for change in changes]
    positions = view.indices(np.array([change.position for change in changes]))
    bricks, boxes = _surroundings(view, voxels, positions)
    shown = bricks.covering(boxes)

    def plane(array: np.ndarray) -> dict[str, Any]:
        return encoded(bricks.cut(view.array(array), shown), shown)

    owners = [structures[change.id] for change in changes]
    probabilities = {}
    for structure in set(owners) & set(history.schema.structures):
        if case.probabilities is not None:
            own = bricks.covering(boxes[[owner == structure for owner in owners]])
            cut = bricks.cut(view.array(case.probabilities[structure.channel]), own)
            levels = np.fmin(np.fmax(cut, 0, dtype=np.float32), 1) * 255 + 0.5
            probabilities[structure.name] = encoded(levels.astype(np.uint8), own)
    flat = flat_indices(np.concatenate(voxels), tuple(view.shape))
    content = {
        **view.described(),
        "unit": case.geometry.unit,
        "brickSize": bricks.size.tolist(),
        "brickCounts": bricks.counts.tolist(),
        "labels": plane(case.labels),
        "classLabels": {owner.name: owner.labels for owner in owners},
        "scans": [{"name": name, "planes": list(map(plane, own))} for name, own in _scans(case)],
        "probabilities": probabilities,
        "voxels": packed(flat.astype("<u4")),
        "changes": [
            {
                "id": change.id,
                "count": len(change.voxels),
                "position": position.tolist(),
                "path": view.indices(change.path).tolist(),
                "box": box.tolist(),
            }
            for change, position, box in zip(changes, positions, boxes, strict=True)
        ],
        "overviews": _overviews(view, view.indices(true_indices(case.labels != 0))),
    }
    arguments = json.dumps([f"{mask_file.name}/{history.run}", content], separators=(",", ":"))
    with replacing(images_file(mask_file)) as draft:
        # Without `<`, no name can end the script element that this may be copied into.
        draft.write_text("receiveImages(..." + arguments.replace("<", r"\u003c") + ");\n")


def _surroundings(
    view: Orientation, voxels: list[np.ndarray], positions: np.ndarray
) -> tuple[Bricks, np.ndarray]:
    """The bricks, and the box `(start and stop, 3)` that is shown of each change."""
    ndim = 2 if 1 in view.shape else 3
    per_finest = view.spacing.min() / view.spacing

    def in_voxels(finest: int) -> np.ndarray:
        return np.ceil(finest * per_finest).astype(int).clip(LEAST_SLICES)

    bricks = Bricks(view.shape, in_voxels(BRICK_EDGE[ndim]))
    tight = np.array([(own.min(axis=0), own.max(axis=0) + 1) for own in voxels])
    reach = in_voxels(FARTHEST[ndim])
    tight = tight.clip(positions[:, None] - reach, positions[:, None] + reach)
    for margin in MARGINS[ndim]:
        boxes = (tight + np.outer([-1, 1], in_voxels(margin))).clip(0, view.shape)
        if len(bricks.covering(boxes)) * bricks.size.prod() <= BUDGET_VOXELS:
            break
    return bricks, boxes


def _scans(case: Case) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each channel's name, with one array, or with red, green and blue."""
    channels = []
    for image in case.image:
        values = image.intensities()
        planes = [values] if values.shape == image.shape else list(np.moveaxis(values, -1, 0))
        channels += [[plane] for plane in planes] if image.multichannel else [planes]
    for number, planes in enumerate(channels):
        yield "Image" if len(channels) == 1 else f"Channel {number}", planes


def _overviews(view: Orientation, foreground: np.ndarray) -> list[dict[str, Any]]:
    """The mask from the front and from above, brighter where it is nearer."""
    size = view.shape * view.spacing
    pixel = max(size.max() / OVERVIEW_EDGE, view.spacing.min())
    pixels = np.minimum(view.shape, np.ceil(size / pixel)).astype(int)
    places = foreground * pixels // view.shape
    overviews = []
    for normal in [int(view.shape.argmin())] if 1 in view.shape else [1, 0]:
        nearness = np.zeros(np.delete(pixels, normal), np.uint8)
        depths = foreground[:, normal] - foreground[:, normal].min()
        shades = 255 - 254 * depths // (depths.max() + 1)
        flat = flat_indices(np.delete(places, normal, axis=1), nearness.shape)
        np.maximum.at(nearness.reshape(-1), flat, shades.astype(np.uint8))
        overviews.append({"normal": normal, "shape": nearness.shape, "pixels": packed(nearness)})
    return overviews
