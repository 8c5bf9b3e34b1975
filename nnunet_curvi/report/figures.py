"""Pictures of one case for the report. Volumes are shown as projections along each axis."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from skimage.measure import block_reduce

from pnp_postprocess.morphology.components import component_voxels, label_components

LARGEST_EDGE = 720
MOST_CLOSE_UPS = 500
# Okabe and Ito's colours, which stay distinct for colour-blind readers.
BLACK, GREY = "#000000", "#c8c8c8"
ORANGE, SKY, GREEN, YELLOW, BLUE, RED, PINK = (
    "#e69f00",
    "#56b4e9",
    "#009e73",
    "#f0e442",
    "#0072b2",
    "#d55e00",
    "#cc79a7",
)
# Later entries win in a projection.
ERRORS = {"": BLACK, "right": GREY, "missed": SKY, "extra": ORANGE, "wrong class": YELLOW}
CHANGES = {"": BLACK, "kept": GREY, "removed": SKY, "added": ORANGE}
PIECES = (BLACK, GREY, ORANGE, SKY, GREEN, YELLOW, BLUE, RED, PINK)

Spot = tuple[str, np.ndarray]


def views(codes: np.ndarray, colours: Sequence[str], spacing: np.ndarray) -> list[dict[str, Any]]:
    """PNG data with its true proportions. Shrinking takes maxima, so thin things stay visible."""
    axes = [None] if codes.ndim == 2 else [codes.shape.index(1)] if 1 in codes.shape else [0, 1, 2]
    drawn = []
    for axis in axes:
        flat, edges = (
            (codes, spacing) if axis is None else (codes.max(axis), np.delete(spacing, axis))
        )
        height, width = flat.shape * edges
        if axis and len(axes) > 1:
            flat = flat[::-1]  # the last slice on top
        if max(flat.shape) > LARGEST_EDGE:
            flat = block_reduce(
                flat, tuple(-(-size // LARGEST_EDGE) for size in flat.shape), np.max
            )
        picture, file = PIL.Image.fromarray(np.ascontiguousarray(flat, np.uint8)), io.BytesIO()
        picture.putpalette(bytes.fromhex("".join(colour[1:] for colour in colours)))
        picture.save(file, "png")
        drawn.append(
            {
                "png": base64.b64encode(file.getvalue()).decode(),
                "aspect": round(float(width / height), 3),
            }
        )
    return drawn


def piece_codes(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Indices into `PIECES`: grey for the largest piece, and colours in turn for the others."""
    pieces, count = label_components(labels)
    by_size = np.argsort(-np.bincount(pieces[labels != 0], minlength=count + 1)[1:], kind="stable")
    codes = np.zeros(count + 1, np.uint8)
    codes[by_size + 1] = 2 + (np.arange(count) - 1) % (len(PIECES) - 2)
    codes[by_size[:1] + 1] = 1
    return codes[pieces], count


def case_figures(
    labels: np.ndarray,
    *,
    spacing: np.ndarray,
    reference: np.ndarray | None = None,
    before: np.ndarray | None = None,
    spots: list[Spot] | None = None,
) -> dict[str, Any]:
    """Overviews and close-ups. Without `spots`, each added piece gets a close-up."""
    figures, close_ups = [], []

    def show(title: str, codes: np.ndarray, legend: dict[str, str] | None = None) -> None:
        drawn = views(codes, list(legend.values()) if legend else PIECES, spacing)
        figures.append({"title": title, "views": drawn, "legend": list((legend or {}).items())[1:]})

    present = labels != 0
    if reference is not None:
        errors = present.view(np.uint8) * np.uint8(4)
        errors[present & (reference == 0)] = 3
        errors[~present & (reference != 0)] = 2
        errors[present & (labels == reference)] = 1
        show(
            "Errors",
            errors,
            {
                name: colour
                for name, colour in ERRORS.items()
                if name != "wrong class" or errors.max() == 4
            },
        )
    if before is not None:
        changes = (before != 0).view(np.uint8) * np.uint8(2)
        changes[present] = 3 - changes[present]
        show("Changes", changes, CHANGES)
        codes, count = piece_codes(before)
        show(f"Pieces before: {count}", codes)
        if spots is None:
            added = component_voxels(label_components(changes == 3)[0])
            spots = [
                (f"{len(v)} voxels added at {tuple(v[len(v) // 2, ::-1].tolist())}", v)
                for v in added
            ]
        for caption, voxels in sorted(spots, key=lambda spot: -len(spot[1]))[:MOST_CLOSE_UPS]:
            centre = (voxels.min(axis=0) + voxels.max(axis=0)) // 2
            half = np.ceil(
                ((np.ptp(voxels, axis=0) * spacing).max() / 2 + 10 * spacing.min()) / spacing
            ).astype(int)
            window = tuple(
                slice(max(c - h, 0), c + h + 1) for c, h in zip(centre, half, strict=True)
            )
            close_ups.append(
                {"title": caption, "views": views(changes[window], list(CHANGES.values()), spacing)}
            )
    codes, count = piece_codes(labels)
    show(f"Pieces{'' if before is None else ' after'}: {count}", codes)
    return {
        "figures": figures,
        "close_ups": close_ups,
        "not_shown": len(spots or []) - len(close_ups),
    }
