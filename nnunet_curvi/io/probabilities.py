"""nnU-Net's probabilities, brought into the axis order of the mask that they belong to."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.safely import reading
from nnunet_curvi.io.schema import LabelSchema
from pnp_postprocess.core.errors import InputError

TOLERATED = 0.1  # the share of the foreground in which mask and probabilities may disagree


def read_probabilities(path: Path) -> np.ndarray:
    with reading(path, "nnU-Net's probabilities"), np.load(path, allow_pickle=False) as archive:
        return archive["probabilities"]


def _orientations(probabilities: np.ndarray, mask: Mask) -> Iterator[np.ndarray]:
    """As stored, and as nnU-Net's two reorienting readers would have stored them."""
    yield (
        probabilities[:, 0]
        if probabilities.ndim == mask.labels.ndim + 2 and probabilities.shape[1] == 1
        else probabilities
    )
    if mask.image.affine is not None and probabilities.ndim == 4:
        from nibabel import orientations

        back = orientations.ornt_transform(
            orientations.axcodes2ornt("RAS"), orientations.io_orientation(mask.image.affine)
        )
        yield orientations.apply_orientation(probabilities.T, back).T


def _disagreement(probabilities: np.ndarray, mask: Mask, schema: LabelSchema) -> float:
    if probabilities.shape[1:] != mask.labels.shape or any(
        s.channel >= len(probabilities) for s in schema.structures
    ):
        return np.inf
    foreground = mask.labels != 0
    channels = (
        [s.channel for s in schema.structures]
        if schema.painting_order
        else range(1, len(probabilities))
    )
    wrong = sum(np.count_nonzero((probabilities[c] > 0.6) & ~foreground) for c in channels)
    for structure in schema.structures:
        # A region is painted over by those after it, so only its own label implies its channel.
        label = (
            schema.painting_order[structure.channel]
            if schema.painting_order
            else structure.labels[0]
        )
        wrong += np.count_nonzero(
            probabilities[structure.channel][mask.labels == label]
            < 0.8 / max(len(probabilities), 2)
        )
    return float(wrong) / max(int(np.count_nonzero(foreground)), 1)


def aligned(probabilities: np.ndarray, mask: Mask, schema: LabelSchema, source: Path) -> np.ndarray:
    """`(channels, *mask shape)`. The mask itself tells which reader wrote the probabilities."""
    scored = [(_disagreement(p, mask, schema), p) for p in _orientations(probabilities, mask)]
    disagreement, best = min(scored, key=lambda pair: pair[0])
    if disagreement > TOLERATED:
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
