"""The report of `curvi measure`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from scipy.spatial import KDTree

from nnunet_curvi.measurement.result import Measurement
from nnunet_curvi.measurement.tree import Centerline
from nnunet_curvi.report.page import Column, Figure, Gallery, Section, write_page
from nnunet_curvi.report.views import View
from pnp_postprocess.core.grid import as_triple, as_volume, bounding_box, true_indices

MARGIN = 8  # voxels around the vessels
RADIUS_STEPS = np.outer(10.0 ** np.arange(-7, 5), [1, 1.5, 2, 3, 4, 5, 7]).ravel()
RADIUS_QUANTILES = (0.02, 0.995)  # the colours span these
MOST_CLASSES_APART = 4  # more share one picture
FIRST_GENERATIONS = (0, 1, 2, 3, 5, 7, 10, 15)  # of each colour
LINE_WIDTH = 1 / 400  # of the picture
BRIDGE_COLOUR = (0, 245, 255)
COLUMNS = {
    "class": Column("Class"),
    "length": Column("Length", meaning="Of all centerlines together."),
    "mean_radius": Column("Mean radius", meaning="Of the circle with a cross-section's area."),
    "unit": Column("Unit"),
    "branches": Column("Branches", meaning="Each runs between junctions or free ends."),
    "ends": Column("Ends", meaning="Free ends, with the root and those at the image's edge."),
    "components": Column("Components"),
    "loops": Column("Loops"),
    "bridged_length": Column("Bridged", meaning="The length that refinement added."),
}


def measurement_section(name: str, measurement: Measurement) -> Section:
    """One case's part of the page. Classes that it lacks are left out."""
    totals = [row for row in measurement.totals if row["components"]] or measurement.totals[:1]
    rows = [{key: row[key] for key in COLUMNS} for row in totals]
    if not measurement.branches:
        return {"name": name, "rows": rows}
    lines: dict[str, list[Centerline]] = {}
    for row, line in zip(measurement.branches, measurement.centerlines, strict=True):
        lines.setdefault(row["class"], []).append(line)
    labels = as_volume(measurement.labels)
    views = View.all_of(measurement.geometry, measurement.in_patient)
    if len(views) > 1:
        box = bounding_box(labels, MARGIN)
        views = sorted((view.within(box) for view in views), key=lambda view: -view.size[1:].prod())
    return {
        "name": name,
        "rows": rows,
        "views": [view.name for view in views],
        "galleries": [_radii(measurement, lines, views), _generations(measurement, views)],
    }


def write_measurement_report(
    path: Path, sections: Sequence[Section], source: Path | None, failed: Mapping[str, str]
) -> None:
    write_page(
        path,
        "Measurements",
        {},
        sections,
        "Each branch has its row in branches.csv.",
        columns=COLUMNS,
        facts={"Segmentations": source},
        notices=[f"{name} is not measured: {cause}" for name, cause in failed.items()],
    )


def _radii(
    measurement: Measurement, lines: Mapping[str, Sequence[Centerline]], views: Sequence[View]
) -> Gallery:
    """Each voxel has the colour of the radius at the nearest point of its class's centerlines."""
    all_radii = np.concatenate([line.radii for line in measurement.centerlines])
    first, last = np.searchsorted(RADIUS_STEPS, np.quantile(all_radii, RADIUS_QUANTILES))
    steps = RADIUS_STEPS[first : max(last, first + 1)]
    names = [
        f"under {steps[0]:g}",
        *(f"{low:g} to {high:g}" for low, high in pairwise(steps)),
        f"over {steps[-1]:g}",
    ]
    colours = dict(zip(names, _ramp(len(names)), strict=True))
    labels = as_volume(measurement.labels)
    voxels = true_indices(labels != 0)
    values = labels[tuple(voxels.T)]
    spacing = views[0].spacing
    dots = {}
    for structure in measurement.structures:
        if structure.name in lines:
            own = voxels[structure.mask(values)]
            radii = _nearest_radii(own * spacing, lines[structure.name], spacing)
            dots[structure.name] = (own, 1 + np.searchsorted(steps, radii))
    groups = {"": list(dots.values())}
    if 1 < len(dots) <= MOST_CLASSES_APART:
        groups = {f"Class {name}": [own] for name, own in dots.items()}
    figures = [_figure(title, own, labels.shape, colours, views) for title, own in groups.items()]
    return _gallery(f"Radius in {measurement.geometry.unit}", colours, figures)


def _nearest_radii(
    points: np.ndarray, lines: Sequence[Centerline], spacing: np.ndarray
) -> np.ndarray:
    radii = np.concatenate([line.radii for line in lines])
    centres = as_triple(np.concatenate([line.points for line in lines]), 0) * spacing
    # A fourth coordinate keeps a trunk's wall from taking the colour of a twig's nearer axis.
    lifted = np.c_[centres, np.sqrt(radii.max() ** 2 - radii**2)]
    return radii[KDTree(lifted).query(np.c_[points, np.zeros(len(points))])[1]]


def _generations(measurement: Measurement, views: Sequence[View]) -> Gallery:
    lines = measurement.centerlines
    generations = [row["generation"] for row in measurement.branches]
    groups = np.searchsorted(FIRST_GENERATIONS, generations, side="right")
    names = [str(a) if b == a + 1 else f"{a} to {b - 1}" for a, b in pairwise(FIRST_GENERATIONS)]
    names = [*names, f"from {FIRST_GENERATIONS[-1]}"][: groups.max()]
    colours = dict(zip(names, _ramp(len(names))[::-1], strict=True))
    codes = np.repeat(groups, [len(line.points) for line in lines])
    bridged = np.concatenate([line.bridged for line in lines])
    if bridged.any():
        colours["bridged"] = np.array(BRIDGE_COLOUR)
        codes[bridged] = len(colours)
    shape = as_volume(measurement.labels).shape
    points = as_triple(np.concatenate([line.points for line in lines]), 0)
    width = np.ceil(LINE_WIDTH * views[0].size[1:].max() / views[0].spacing).astype(int)
    width = np.minimum(width, shape)  # or a 2D image is drawn once for each slice that it lacks
    dots = [
        (np.rint(points + offset - (width - 1) / 2).astype(int).clip(0, np.array(shape) - 1), codes)
        for offset in np.ndindex(*width)
    ]
    return _gallery(
        "Centerlines by generation", colours, [_figure("", dots, shape, colours, views)]
    )


def _ramp(count: int) -> np.ndarray:
    """RGB from dark to light, without the colours that are lost on black."""
    return 255 * colormaps["plasma"](np.linspace(1, 0.28, count)[::-1])[:, :3]


def _figure(
    title: str,
    dots: Sequence[tuple[np.ndarray, np.ndarray]],
    shape: tuple[int, ...],
    colours: Mapping[str, np.ndarray],
    views: Sequence[View],
) -> Figure:
    """`dots` are voxels, and the number of each one's colour, from 1."""
    volume = np.zeros(shape, np.uint8)
    for voxels, codes in dots:
        volume[tuple(voxels.T)] = codes
    palette = np.array([np.zeros(3), *colours.values()])
    return {"title": title, "views": [view.draw(volume, palette) for view in views]}


def _gallery(title: str, colours: Mapping[str, np.ndarray], figures: list[Figure]) -> Gallery:
    legend = [(name, to_hex(rgb / 255)) for name, rgb in colours.items()]
    return {"title": title, "legend": legend, "strips": [{"figures": figures}]}
