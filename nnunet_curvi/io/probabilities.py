"""nnU-Net's probabilities, brought into the axis order of the mask that they belong to."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import without_suffix
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.safely import reading
from nnunet_curvi.io.schema import LabelSchema
from pnp_postprocess.core.errors import InputError

TOLERATED_SHARE = 0.1  # of the foreground, in which mask and probabilities may disagree
# A voxel disagrees only if it is clearly past the decision boundary, since files may be rounded.
SURELY_FOREGROUND = 0.6
SURELY_NOT_CHOSEN = 0.8  # times 1 / channels, the least probability that a chosen class can have


def find_probabilities(mask_file: Path) -> Path | None:
    """The `.npz` that nnU-Net saved beside a mask, if there is one."""
    files = (mask_file.with_name(without_suffix(mask_file) + s) for s in (".npz", ".NPZ"))
    return next((file for file in files if file.exists()), None)


def read_probabilities(path: Path) -> np.ndarray:
    with reading(path, "nnU-Net's probabilities"), np.load(path, allow_pickle=False) as archive:
        return archive["probabilities"]


def _orientations(probabilities: np.ndarray, mask: Mask) -> Iterator[np.ndarray]:
    """As stored, and turned back from the RAS order of nnU-Net's two reorienting readers."""
    has_dummy_slice_axis = (
        probabilities.ndim == mask.labels.ndim + 2 and probabilities.shape[1] == 1
    )
    yield probabilities[:, 0] if has_dummy_slice_axis else probabilities
    if mask.image.affine is not None and probabilities.ndim == 4:
        from nibabel import orientations

        affines = (mask.image.affine, mask.image.nibabel_affine)
        for codes in sorted({orientations.aff2axcodes(a) for a in affines if a is not None}):
            back = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", codes)))
            yield orientations.apply_orientation(probabilities.T, back).T


def _disagreement(probabilities: np.ndarray, mask: Mask, schema: LabelSchema) -> float:
    """The voxels that disagree, as a share of the foreground. Infinite if the shapes do."""
    if probabilities.shape[1:] != mask.labels.shape or any(
        s.channel >= len(probabilities) for s in schema.structures
    ):
        return np.inf
    order = schema.regions_class_order
    foreground = mask.labels != 0
    channels = [s.channel for s in schema.structures] if order else range(1, len(probabilities))
    wrong = sum(
        np.count_nonzero((probabilities[c] > SURELY_FOREGROUND) & ~foreground) for c in channels
    )
    too_low = SURELY_NOT_CHOSEN / max(len(probabilities), 2)
    for structure in schema.structures:
        # Later regions overwrite earlier ones, so only a region's own label implies its channel.
        label = order[structure.channel] if order else structure.labels[0]
        wrong += np.count_nonzero(probabilities[structure.channel][mask.labels == label] < too_low)
    return float(wrong) / max(int(np.count_nonzero(foreground)), 1)


def aligned(probabilities: np.ndarray, mask: Mask, schema: LabelSchema, source: Path) -> np.ndarray:
    """`(channels, *mask shape)`, in the orientation that agrees best with the mask."""
    scored = [(_disagreement(p, mask, schema), p) for p in _orientations(probabilities, mask)]
    disagreement, best = min(scored, key=lambda pair: pair[0])
    if disagreement > TOLERATED_SHARE:
        cause = (
            f"its shape is {probabilities.shape}"
            if np.isinf(disagreement)
            else "it marks other voxels"
        )
        raise InputError(
            f"{source} does not match {mask.image.path.name}: {cause}. Use the files and the "
            "dataset.json of one prediction, or pass --masks-only."
        )
    return best
