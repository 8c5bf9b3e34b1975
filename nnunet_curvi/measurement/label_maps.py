"""Measure each class of a label map."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nnunet_curvi.io.changes import RAS_COLUMNS
from nnunet_curvi.io.geometry import LPS_TO_RAS, Geometry
from nnunet_curvi.io.schema import LabelSchema, Structure
from nnunet_curvi.measurement.result import Measurement, Row
from nnunet_curvi.measurement.tree import Centerline, Tree, measure_tree
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import distinct_values, true_indices
from pnp_postprocess.core.inputs import (
    Spacing,
    as_mask_and_probabilities,
    spatial,
    spatial_axes,
    spatial_spacing,
)

MOST_CLASSES = 1000  # more values than this are an image's grey levels


def measure(
    labels: np.ndarray, spacing: Spacing = None, *, before: np.ndarray | None = None
) -> Measurement:
    """The centerlines, branches and totals of each class of a 2D or 3D array.

    Args:
        labels: a mask, a label map, or probabilities as floats, which are thresholded at 0.5.
        spacing: a voxel's edges in mm, in the array's axis order. Without it, the unit is a pixel.
        before: the same before refinement, to tell how much of each branch was bridged.

    >>> mask = np.zeros((20, 60), bool)
    >>> mask[6:14] = True
    >>> (branch,) = measure(mask, spacing=(0.5, 0.5)).branches
    >>> round(branch["length"]), round(branch["mean_radius"], 1), branch["unit"]
    (30, 2.0, 'mm')
    """
    labels, classes = _as_label_map(labels)
    spatial_spacing(spacing, labels.shape)
    affine = None
    if spacing is not None:
        affine = LPS_TO_RAS @ np.diag([*np.asarray(spacing, float)[::-1], 1, 1][:4])
    added = None
    if before is not None:
        if np.shape(before) != labels.shape:
            raise InputError(
                f"`before` must have the shape {labels.shape}, not {np.shape(before)}."
            )
        added = true_indices((labels != 0) & (_as_label_map(before)[0] == 0))
    structures = LabelSchema.of_classes(classes or [1]).structures
    geometry = Geometry(labels.shape, affine)
    return measure_structures(labels, structures, geometry, added, in_patient=False)


def measure_structures(
    labels: np.ndarray,
    structures: Sequence[Structure],
    geometry: Geometry,
    added: np.ndarray | None,
    *,
    in_patient: bool,
) -> Measurement:
    """`added` has the indices of the voxels that refinement added, or is None if none is known."""
    axes = list(spatial_axes(labels.shape))
    spacing = geometry.spacing[axes]
    rows: list[Row] = []
    totals = []
    centerlines = []
    node_count = 0
    for structure in structures:
        mask = spatial(structure.mask(labels))
        tree = measure_tree(mask, spacing, None if added is None else added[:, axes])
        first = len(rows) + 1
        nodes: dict[int, int] = {}
        for line, vertices, parent, values in tree.branches:
            points = np.zeros((len(line.points), labels.ndim))
            points[:, axes] = line.points
            centerlines.append(Centerline(points, line.radii, line.bridged))
            start, end = (nodes.setdefault(v, node_count + len(nodes) + 1) for v in vertices)
            rows.append(
                {
                    "class": structure.name,
                    "branch": len(rows) + 1,
                    "parent": None if parent is None else first + parent,
                    **values,
                    "unit": geometry.unit,
                    "start_node": start,
                    "end_node": end,
                    **position(points[len(points) // 2], geometry, in_patient),
                }
            )
        node_count += len(nodes)
        volume = float(np.count_nonzero(mask) * spacing.prod())
        sums = _totals(tree, rows[first - 1 :], is_refined=added is not None)
        totals.append({"class": structure.name, **sums, "volume": volume, "unit": geometry.unit})
    return Measurement(rows, totals, centerlines, labels, structures, geometry, in_patient)


def position(point: np.ndarray, geometry: Geometry, in_patient: bool) -> Row:
    """The columns of a place, as `changes.csv` has them."""
    index = np.rint(point).astype(int).clip(0, np.array(geometry.shape) - 1)
    columns: Row = dict(zip("xyz", index[::-1].tolist(), strict=False))
    if in_patient and (ras := geometry.to_ras(point[::-1].tolist())):
        columns.update(zip(RAS_COLUMNS, ras, strict=True))
    return columns


def _totals(tree: Tree, rows: Sequence[Row], is_refined: bool) -> Row:
    def weighted(column: str) -> float:
        return sum((row[column] * row["length"] for row in rows), 0.0)

    length = sum((row["length"] for row in rows), 0.0)
    degrees = Counter(vertex for branch in tree.branches for vertex in branch.vertices).values()
    return {
        "length": length,
        "mean_radius": weighted("mean_radius") / length if length else None,
        "branches": len(rows),
        "ends": sum(degree == 1 for degree in degrees),
        "junctions": sum(degree > 2 for degree in degrees),
        "components": tree.components,
        "loops": len(rows) - len(degrees) + len({row["component"] for row in rows}),
        "last_generation": max((row["generation"] for row in rows), default=None),
        "bridged_length": weighted("bridged") / 100 if is_refined else None,
    }


def _as_label_map(array: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The labels, and the classes among them."""
    array = np.asarray(array)
    if array.dtype != bool:
        values = distinct_values(array)
        if ((values > 0) & (values % 1 == 0)).all():
            if len(values) > MOST_CLASSES:
                raise InputError(
                    f"The array holds {len(values)} values, as an image does. Pass a mask such as "
                    f"`image > threshold`, or a label map of up to {MOST_CLASSES} classes."
                )
            return array, [int(value) for value in values]
    return as_mask_and_probabilities(array)[0].view(np.uint8), [1]
