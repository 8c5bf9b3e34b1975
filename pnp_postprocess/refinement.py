"""Reconnect a broken segmentation: input → FBPD → candidates → scores → selection → changes."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from pnp_postprocess.bridging.candidates import find_candidates
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.scoring import rank_candidates
from pnp_postprocess.bridging.selection import select_changes
from pnp_postprocess.changes import Change, apply_changes, revise_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import (
    FOREGROUND_THRESHOLD,
    Spacing,
    as_mask_and_probabilities,
    spatial,
    spatial_axes,
    spatial_spacing,
)
from pnp_postprocess.core.orientation import CanonicalOrientation
from pnp_postprocess.core.scaling import factors_for_radius
from pnp_postprocess.fbpd.probability import refine_probability
from pnp_postprocess.morphology.shape import typical_radius
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.rules import RULES, Rules, Strength

MARGIN = 16  # voxels around the mask in which a bridge may run
SMALLEST_RADIUS = 1.0  # voxels; limits that are given in radii would vanish for thinner vessels


def refine(array: np.ndarray, **options: Any) -> np.ndarray:
    """Bridge the gaps of a 2D or 3D structure and remove small components. Returns a boolean mask.

    `array` is a mask, or a float map of foreground probability, in which NaN counts as 0.
    `find_changes` has the options, and tells what was changed.

    >>> broken = np.zeros((40, 80), bool)
    >>> broken[19:22, 5:38] = broken[19:22, 42:75] = True
    >>> bool(refine(broken)[20, 5:75].all())
    True
    """
    mask, probabilities = as_mask_and_probabilities(np.asarray(array))
    return apply_changes(mask, find_changes(mask, probabilities, **options))


def find_changes(
    mask: np.ndarray,
    probabilities: np.ndarray | None = None,
    *,
    spacing: Spacing = None,
    max_length: float | None = None,
    strength: Strength | Rules = "normal",
    reconnector: Reconnector | str | PathLike[str] | None = None,
    forbidden: np.ndarray | None = None,
    device: str = "cpu",
) -> list[Change]:
    """The bridges, extensions and removals that would mend a mask. `apply_changes` makes them.

    Args:
        mask: a mask, or a map of foreground probability, as for `refine`. It is not edited.
        probabilities: the map from which the mask came. Its faint ridges guide the bridges.
        spacing: a voxel's edges, in the array's axis order.
        max_length: of a bridge, in the units of the spacing. Default: 20 typical radii.
        strength: "gentle", "normal" or "strong".
        reconnector: a file from `curvi export-reconnector`, in place of the shipped one.
        forbidden: where nothing may be added. A component that reaches into it is never removed.
        device: where the reconnector runs.
    """
    mask, probabilities, label = _read_arrays(np.asarray(mask), probabilities, forbidden)
    axes = spatial_axes(mask.shape)
    edges = spatial_spacing(spacing, mask.shape)
    rules = _choose_rules(strength, has_probabilities=probabilities is not None, ndim=len(axes))
    if max_length is not None and not max_length >= 0:
        raise InputError(f"The maximum length of a bridge must be 0 or more, not {max_length}.")
    prior = partial(Reconnector.choose(reconnector, len(axes)), device=device)
    if not mask.any() or mask.all():
        return []

    # Until the changes are handed back, lengths are in units of the finest voxel edge.
    unit = edges.min()
    orientation = CanonicalOrientation(spatial(mask), edges / unit, MARGIN)
    structure = np.ascontiguousarray(orientation.view(spatial(mask)))
    input_probability = (
        structure
        if probabilities is None
        else _clamped(orientation.view(spatial(probabilities)), structure)
    )
    radius = max(typical_radius(structure, orientation.spacing), SMALLEST_RADIUS)
    factors = factors_for_radius(radius, orientation.spacing)
    grid = PaddedGrid(
        structure,
        input_probability,
        refine_probability(
            input_probability, prior, factors=factors, spacing=orientation.spacing, rules=rules
        ),
        None if forbidden is None else orientation.view(spatial(forbidden)),
        spacing=orientation.spacing,
        radius=radius,
    )
    candidates = find_candidates(
        grid,
        rules,
        solver_edge=(factors * orientation.spacing).min(),
        max_length=float(rules.max_length * radius if max_length is None else max_length / unit),
    )
    ranking = rank_candidates(candidates, grid, rules)
    changes = select_changes(candidates, ranking, grid, rules)

    to_all_axes = np.eye(mask.ndim, dtype=int)[list(axes)]

    def in_callers_array(change: Change) -> Change:
        return replace(
            change,
            voxels=orientation.original(change.voxels) @ to_all_axes,
            position=orientation.original(change.position) @ to_all_axes,
            path=orientation.original(change.path) @ to_all_axes,
            length=None if change.length is None else float(change.length * unit),
            label=0 if change.kind == "removal" else label,
        )

    return revise_changes(changes, in_callers_array)


def _read_arrays(
    array: np.ndarray, probabilities: np.ndarray | None, forbidden: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The boolean mask, its probabilities if any, and the value that stands for foreground."""
    for other in (probabilities, forbidden):
        if other is not None and other.shape != array.shape:
            raise InputError(
                f"Expected an array of the mask's shape {array.shape}, not {other.shape}."
            )
    mask, own_probabilities = as_mask_and_probabilities(array)
    if own_probabilities is None:
        label = int(np.ceil(array.flat[mask.argmax()])) if mask.any() else 1
        return mask, probabilities, label
    if probabilities is not None:
        raise InputError("Both arrays hold probabilities. Pass a mask first, or one array alone.")
    return mask, own_probabilities, 1


def _choose_rules(strength: Strength | Rules, *, has_probabilities: bool, ndim: int) -> Rules:
    rules = strength if isinstance(strength, Rules) else RULES.get(strength)
    if rules is None:
        raise InputError(f"The strength must be one of {', '.join(RULES)}, not {strength!r}.")
    if not has_probabilities:
        rules = rules.for_masks()
    return rules.for_volumes() if ndim == 3 else rules


def _clamped(probabilities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy within [0, 1], without NaN, in which every voxel of the mask counts as foreground."""
    clamped = np.array(probabilities, np.float32, order="C")
    np.fmax(clamped, mask * np.float32(FOREGROUND_THRESHOLD), out=clamped)
    return np.fmin(clamped, 1, out=clamped)
