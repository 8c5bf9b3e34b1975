"""The figures of one case. Volumes are shown as projections along each axis."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from skimage.measure import block_reduce

from pnp_postprocess.morphology.components import component_voxels, label_components

LARGEST_EDGE = 720  # pixels
MOST_CLOSE_UPS = 500
CLOSE_UP_MARGIN = 10  # voxels of the finest axis
# Okabe and Ito's colours, which stay distinct for colour-blind readers.
ORANGE = "#e69f00"
SKY = "#56b4e9"
GREEN = "#009e73"
YELLOW = "#f0e442"
BLUE = "#0072b2"
RED = "#d55e00"
PINK = "#cc79a7"
BLACK = "#000000"
GREY = "#c8c8c8"
# A figure is an array of codes, which index its legend. A projection shows the highest code.
ERROR_LEGEND = {"": BLACK, "right": GREY, "missed": SKY, "extra": ORANGE, "wrong class": YELLOW}
RIGHT, MISSED, EXTRA, WRONG_CLASS = range(1, 5)
CHANGE_LEGEND = {"": BLACK, "kept": GREY, "removed": SKY, "added": ORANGE}
KEPT, REMOVED, ADDED = range(1, 4)
COMPONENT_COLOURS = (BLACK, GREY, ORANGE, SKY, GREEN, YELLOW, BLUE, RED, PINK)

Figure = dict[str, Any]


class CloseUp(NamedTuple):
    caption: str
    voxels: np.ndarray


def case_figures(
    labels: np.ndarray,
    *,
    spacing: np.ndarray,
    reference: np.ndarray | None = None,
    before: np.ndarray | None = None,
    close_ups: Sequence[CloseUp] | None = None,
) -> dict[str, Any]:
    """Overviews and close-ups. Without `close_ups`, each component added to `before` gets one."""
    overviews = []
    shown = []
    if reference is not None:
        overviews.append(_error_overview(labels, reference, spacing))
    if before is not None:
        changes = _change_codes(before, labels)
        overviews.append(_overview("Changes", changes, CHANGE_LEGEND, spacing))
        overviews.append(_component_overview("Components before", before, spacing))
        if close_ups is None:
            close_ups = _close_ups_of_additions(changes)
        largest = sorted(close_ups, key=lambda close_up: -len(close_up.voxels))[:MOST_CLOSE_UPS]
        shown = [_draw_close_up(close_up, changes, spacing) for close_up in largest]
    title = "Components" if before is None else "Components after"
    overviews.append(_component_overview(title, labels, spacing))
    return {
        "galleries": [
            {
                "title": figure["title"],
                "legend": figure.get("legend", []),
                "strips": [{"figures": [{"title": "", "views": [v]} for v in figure["views"]]}],
            }
            for figure in overviews + shown
        ]
    }


def component_codes(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Indices into `COMPONENT_COLOURS`, and the count. The largest component is grey."""
    components, count = label_components(labels)
    sizes = np.bincount(components[labels != 0], minlength=count + 1)[1:]
    by_size = 1 + np.argsort(-sizes, kind="stable")
    codes = np.zeros(count + 1, np.uint8)
    codes[by_size[:1]] = COMPONENT_COLOURS.index(GREY)
    codes[by_size[1:]] = np.resize(np.arange(2, len(COMPONENT_COLOURS)), len(by_size[1:]))
    return codes[components], count


def _change_codes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    present = after != 0
    codes = (before != 0) * np.uint8(REMOVED)
    codes[present] = np.where(before[present] != 0, KEPT, ADDED)
    return codes


def _overview(title: str, codes: np.ndarray, legend: dict[str, str], spacing: np.ndarray) -> Figure:
    views = _views(codes, list(legend.values()), spacing)
    return {"title": title, "views": views, "legend": list(legend.items())[1:]}


def _error_overview(labels: np.ndarray, reference: np.ndarray, spacing: np.ndarray) -> Figure:
    present = labels != 0
    codes = present * np.uint8(WRONG_CLASS)
    codes[present & (reference == 0)] = EXTRA
    codes[~present & (reference != 0)] = MISSED
    codes[present & (labels == reference)] = RIGHT
    legend = dict(ERROR_LEGEND)
    if codes.max() < WRONG_CLASS:
        del legend["wrong class"]
    return _overview("Errors", codes, legend, spacing)


def _component_overview(title: str, labels: np.ndarray, spacing: np.ndarray) -> Figure:
    codes, count = component_codes(labels)
    views = _views(codes, COMPONENT_COLOURS, spacing)
    return {"title": f"{title}: {count}", "views": views, "legend": []}


def _close_ups_of_additions(changes: np.ndarray) -> list[CloseUp]:
    close_ups = []
    for voxels in component_voxels(label_components(changes == ADDED)[0]):
        middle = tuple(voxels[len(voxels) // 2, ::-1].tolist())
        close_ups.append(CloseUp(f"{len(voxels)} voxels added at {middle}", voxels))
    return close_ups


def _draw_close_up(close_up: CloseUp, changes: np.ndarray, spacing: np.ndarray) -> Figure:
    """A window that is square in millimetres."""
    voxels = close_up.voxels
    centre = (voxels.min(axis=0) + voxels.max(axis=0)) // 2
    half_width = (np.ptp(voxels, axis=0) * spacing).max() / 2 + CLOSE_UP_MARGIN * spacing.min()
    half = np.ceil(half_width / spacing).astype(int)
    window = tuple(slice(max(c - h, 0), c + h + 1) for c, h in zip(centre, half, strict=True))
    views = _views(changes[window], list(CHANGE_LEGEND.values()), spacing)
    return {"title": close_up.caption, "views": views}


def _views(codes: np.ndarray, colours: Sequence[str], spacing: np.ndarray) -> list[dict[str, Any]]:
    """One view of a 2D image or a single slice, and three of a volume."""
    if codes.ndim == 2:
        return [_view(codes, colours, spacing)]
    if 1 in codes.shape:
        axis = codes.shape.index(1)
        return [_view(codes.squeeze(axis), colours, np.delete(spacing, axis))]
    # The two side views have the last slice on top.
    projections = (codes.max(0), codes.max(1)[::-1], codes.max(2)[::-1])
    return [_view(flat, colours, np.delete(spacing, a)) for a, flat in enumerate(projections)]


def _view(codes: np.ndarray, colours: Sequence[str], spacing: np.ndarray) -> dict[str, Any]:
    """PNG data with its true proportions. Shrinking takes maxima, so thin things stay visible."""
    height, width = codes.shape * spacing
    if max(codes.shape) > LARGEST_EDGE:
        codes = block_reduce(codes, tuple(-(-size // LARGEST_EDGE) for size in codes.shape), np.max)
    bitmap = PIL.Image.fromarray(np.ascontiguousarray(codes, np.uint8))
    bitmap.putpalette(bytes.fromhex("".join(colour[1:] for colour in colours)))
    file = io.BytesIO()
    bitmap.save(file, "png")
    return {
        "overlay": "data:image/png;base64," + base64.b64encode(file.getvalue()).decode(),
        "aspect": round(float(width / height), 3),
    }
