"""Refinement of a map of several classes or regions, each on its own."""

from typing import Any

import numpy as np

from nnunet_curvi.io.schema import Structure
from pnp_postprocess.bridging.editing import Change
from pnp_postprocess.core.grid import neighbour_offsets, widen
from pnp_postprocess.morphology.shape import is_tubular
from pnp_postprocess.refinement import find_changes


def refine_structure(
    label_map: np.ndarray,
    structure: Structure,
    *,
    spacing: np.ndarray,
    probabilities: np.ndarray | None = None,
    **options: Any,
) -> list[Change] | None:
    """Reconnect one structure in place. Returns the changes, or None if it is not tubular.

    Only background changes, or the structure's own loose pieces. What is added touches one label
    alone and takes that label, so an artery never meets a vein, even within one region.
    """
    mask = structure.mask(label_map)
    if not mask.any():
        return []
    if not is_tubular(mask, spacing):
        return None
    has_others = np.count_nonzero(label_map) > np.count_nonzero(mask)
    closed = widen((label_map != 0) & ~mask) if has_others else None
    made = []
    for change in find_changes(mask, probabilities, spacing=spacing, closed=closed, **options):
        if change.kind == "removal":
            label_map[tuple(change.voxels.T)] = 0
        else:
            around = (change.voxels[:, None] + neighbour_offsets(mask.ndim)).clip(
                0, np.array(mask.shape) - 1
            )
            touched = set(np.unique(label_map[tuple(around.T)])) - {0}
            if len(touched) != 1:
                continue
            label_map[tuple(change.voxels.T)] = touched.pop()
        made.append(change)
    return made
