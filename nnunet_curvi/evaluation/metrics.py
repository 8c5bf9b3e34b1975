"""The metrics of one structure in one case. `docs/evaluation.md` states each convention."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from nnunet_curvi.evaluation.breaks import find_breaks
from nnunet_curvi.evaluation.challenges import class_detection, tree_detection
from nnunet_curvi.evaluation.topology import centerline, connected, near, topology
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.core.inputs import Spacing, as_mask_and_probabilities, spatial, spatial_spacing
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.shape import exposed_faces

Metrics = dict[str, float]
# In voxels along each axis. Centerline within the first distance of a mask is covered by it, and
# new centerline within the second distance of the reference is right.
COVERED_WITHIN = 1
RIGHT_WITHIN = 2
HAUSDORFF_QUANTILE = 0.95


def _percent(part: float, whole: float, otherwise: float) -> float:
    return 100 * float(part) / float(whole) if whole else otherwise


def _as_mask(array: np.ndarray) -> np.ndarray:
    return as_mask_and_probabilities(np.asarray(array))[0]


def evaluate(
    predicted: np.ndarray,
    reference: np.ndarray,
    *,
    before: np.ndarray | None = None,
    valid: np.ndarray | None = None,
    spacing: Spacing = None,
    min_piece: int = 0,
    min_hole: int = 0,
    distances: bool = True,
    detection: bool = False,
) -> Metrics:
    """Overlap (in percent), surface distance and topology of a 2D or 3D mask against another.

    Each array is a mask, or a float map of probabilities, which is thresholded at 0.5.

    Args:
        before: the prediction before refinement, to judge what was added and lost.
        valid: the voxels that count: the field of view, less what is ignored.
        spacing: a voxel's edges, in the array's axis order.
        min_piece, min_hole: components and holes of fewer voxels do not count in Betti numbers.
        distances: False leaves out `assd` and `hd95`, which take the longest.
        detection: add `breaks`, and the detection metrics of the ATM22 and TopCoW challenges.

    >>> line = np.eye(9, dtype=bool)
    >>> cut = line & (np.arange(9) != 4)
    >>> scores = evaluate(cut, line)
    >>> scores["b0_error"], round(scores["dice"]), round(scores["reach"])
    (1, 94, 44)
    """
    edges = spatial_spacing(spacing, reference.shape)
    for array in (predicted, before, valid):
        if array is not None and array.shape != reference.shape:
            raise InputError(
                f"Expected an array of the reference's shape {reference.shape}, not {array.shape}."
            )
    valid = None if valid is None else _as_mask(valid)
    voxels = reference.size if valid is None else np.count_nonzero(valid)
    masks = [_as_mask(array) for array in (predicted, reference, before) if array is not None]
    masks = [spatial(mask if valid is None else mask & valid) for mask in masks]
    anything = masks[0] | masks[1] | masks[-1]
    box = bounding_box(anything, 1) if anything.any() else (slice(2),) * anything.ndim
    ours, theirs, *earlier = (np.ascontiguousarray(mask[box]) for mask in masks)

    scores = _overlap(ours, theirs, int(voxels))
    if_undefined = 0.0 if ours.any() or theirs.any() else 100.0
    our_components, their_components = (label_components(mask)[0] for mask in (ours, theirs))
    our_line = centerline(ours, our_components)
    their_line = centerline(theirs, their_components)
    length = len(their_line[0])
    precision = _percent(theirs[our_line].sum(), len(our_line[0]), if_undefined)
    recall = _percent(ours[their_line].sum(), length, if_undefined)
    scores["cldice"] = 2 * precision * recall / (precision + recall or 1)
    reached = connected(our_components, their_components, their_line)
    del our_components, their_components  # a lung's take hundreds of megabytes
    scores["reach"] = _percent(reached.sum(), length, if_undefined)
    if distances:
        scores |= _distances(ours, theirs, edges, float(np.linalg.norm(anything.shape * edges)))
    found, true = (
        topology(mask, min_piece=min_piece, min_hole=min_hole) for mask in (ours, theirs)
    )
    for name, count, true_count in zip(found._fields, found, true, strict=True):
        error = abs(count - true_count)
        scores |= {name: count, f"{name}_reference": true_count, f"{name}_error": error}
        scores[f"{name}_relative_error"] = error / max(abs(true_count), 1)
    if earlier:
        new = ~near(earlier[0], our_line, COVERED_WITHIN)
        scores["new_centerline"] = int(new.sum())
        scores["new_right"] = _percent(
            (new & near(theirs, our_line, RIGHT_WITHIN)).sum(), new.sum(), 100.0
        )
        scores["lost"] = _percent(
            (earlier[0][their_line] & ~near(ours, their_line, COVERED_WITHIN)).sum(), length, 0.0
        )
    if detection:
        scores["breaks"] = len(find_breaks(ours, their_line))
        scores |= tree_detection(ours, theirs, their_line, edges) | class_detection(scores)
    return scores


def _overlap(ours: np.ndarray, theirs: np.ndarray, voxels: int) -> Metrics:
    both, found, true = (int(np.count_nonzero(mask)) for mask in (ours & theirs, ours, theirs))
    if_undefined = 100.0 * (both == found == true)
    spread = math.sqrt(found * true * (voxels - found) * (voxels - true))
    return {
        "dice": _percent(2 * both, found + true, if_undefined),
        "iou": _percent(both, found + true - both, if_undefined),
        "precision": _percent(both, found, if_undefined),
        "recall": _percent(both, true, if_undefined),
        "mcc": _percent(both * voxels - found * true, spread, if_undefined),
        "voxels": found,
        "voxels_reference": true,
    }


def _distances(
    ours: np.ndarray, theirs: np.ndarray, spacing: np.ndarray, diagonal: float
) -> Metrics:
    if not (ours.any() and theirs.any()):
        return dict.fromkeys(("assd", "hd95"), diagonal if ours.any() or theirs.any() else 0.0)
    surfaces = []
    for mask in (ours, theirs):
        voxels, faces = exposed_faces(np.pad(mask, 1), spacing)
        surfaces.append(np.stack(voxels, axis=1)[faces > 0] * spacing)
    each_way = [
        cKDTree(to, balanced_tree=False).query(start, workers=-1)[0]
        for start, to in (surfaces, surfaces[::-1])
    ]
    return {
        "assd": float(np.concatenate(each_way).mean()),
        "hd95": float(max(np.quantile(way, HAUSDORFF_QUANTILE) for way in each_way)),
    }


def mean_metrics(cases: Sequence[Metrics]) -> Metrics:
    """The mean over cases. `new_right` is weighted by each case's new centerline."""
    means = {name: float(np.mean([case[name] for case in cases])) for name in cases[0]}
    if means.get("new_centerline"):
        weights = [case["new_centerline"] for case in cases]
        means["new_right"] = float(
            np.average([case["new_right"] for case in cases], weights=weights)
        )
    return means
