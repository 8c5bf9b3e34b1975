"""The metrics of the ATM22 airway challenge, and of TopCoW's circle of Willis challenge."""

from collections.abc import Mapping

import numpy as np

from pnp_postprocess.morphology.branches import branch_voxels
from pnp_postprocess.morphology.components import label_components

BRANCH_DETECTED_SHARE = 0.8  # of its centerline
CLASS_DETECTED_IOU = 25.0  # percent
OUTCOMES = ("detection_tp", "detection_fp", "detection_fn")


def tree_detection(
    predicted: np.ndarray, reference: np.ndarray, line: tuple[np.ndarray, ...], spacing: np.ndarray
) -> dict[str, float]:
    """How much of the reference's centerline `line`, and of its branches, the prediction has.

    Only the prediction's largest component counts. In a volume, its voxels must share faces.
    """
    if not reference.any():
        percent = 0.0 if predicted.any() else 100.0
        return {"length_detected": percent, "branches_detected": percent}
    components = label_components(predicted, diagonal=predicted.ndim == 2)[0]
    largest = predicted & (components == np.bincount(components[predicted], minlength=1).argmax())
    # A reference that is too short to have a branch counts as one.
    branches = [tuple(voxels.T) for voxels in branch_voxels(reference, spacing)] or [line]
    detected = [largest[branch].mean() >= BRANCH_DETECTED_SHARE for branch in branches]
    return {
        "length_detected": 100 * float(largest[line].mean()),
        "branches_detected": 100 * float(np.mean(detected)),
    }


def class_detection(scores: Mapping[str, float]) -> dict[str, float]:
    """A 1 for the case's outcome. A class that both masks lack has none."""
    present = scores["voxels_reference"] > 0
    found = present and scores["iou"] >= CLASS_DETECTED_IOU
    invented = not present and scores["voxels"] > 0
    return dict(zip(OUTCOMES, map(int, (found, invented, present and not found)), strict=True))


def detection_rates(mean: Mapping[str, float]) -> dict[str, float]:
    """Precision, recall and F1 in percent, from the mean of `class_detection` over cases."""
    found, invented, missed = (mean[outcome] for outcome in OUTCOMES)
    errors = {"precision": invented, "recall": missed, "f1": (invented + missed) / 2}
    if not found:
        return {f"detection_{name}": 0.0 if invented or missed else 100.0 for name in errors}
    return {f"detection_{name}": 100 * found / (found + error) for name, error in errors.items()}
