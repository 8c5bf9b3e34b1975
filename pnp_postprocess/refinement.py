"""Reconnect a broken segmentation."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from pnp_postprocess.bridging.canvas import Canvas
from pnp_postprocess.bridging.editing import Change, Editor
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import (
    Spacing,
    as_mask_and_probabilities,
    spatial,
    spatial_axes,
    spatial_spacing,
)
from pnp_postprocess.core.orientation import Frame
from pnp_postprocess.core.scaling import coarseness
from pnp_postprocess.fbpd.probability import solve_belief
from pnp_postprocess.morphology.shape import typical_radius
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.rules import RULES, Rules, Strength

MARGIN = 16  # voxels around the mask in which a bridge may run


def refine(array: np.ndarray, **options: Any) -> np.ndarray:
    """Bridge the gaps of a 2D or 3D structure and drop its specks. Returns a boolean mask.

    `array` is a mask, or a float map of foreground probability, in which NaN counts as 0.
    `find_changes` has the options, and tells what was changed.

    >>> broken = np.zeros((40, 80), bool)
    >>> broken[19:22, 5:38] = broken[19:22, 42:75] = True
    >>> bool(refine(broken)[20, 5:75].all())
    True
    """
    mask, probabilities = as_mask_and_probabilities(np.asarray(array))
    refined = mask.copy()
    for change in find_changes(mask, probabilities, **options):
        refined[tuple(change.voxels.T)] = change.kind != "removal"
    return refined


def find_changes(
    mask: np.ndarray,
    probabilities: np.ndarray | None = None,
    *,
    spacing: Spacing = None,
    max_length: float | None = None,
    strength: Strength | Rules = "normal",
    reconnector: Reconnector | str | PathLike[str] | None = None,
    closed: np.ndarray | None = None,
    device: str = "cpu",
) -> list[Change]:
    """The bridges, extensions and removals that would mend a boolean mask.

    Args:
        probabilities: the map from which the mask came. Its faint ridges guide the bridges.
        spacing: a voxel's edges, in the array's axis order.
        max_length: of a bridge, in the units of the spacing. Default: 20 typical radii.
        strength: "gentle", "normal" or "strong".
        reconnector: a file from `curvi export-reconnector`, in place of the shipped one.
        closed: where nothing may be added. A piece that reaches into it is never removed.
        device: where the reconnector runs.
    """
    axes, edges = spatial_axes(mask.shape), spatial_spacing(spacing, mask.shape)
    rules = strength if isinstance(strength, Rules) else RULES.get(strength)
    if rules is None:
        raise InputError(f"The strength must be one of {', '.join(RULES)}, not {strength!r}.")
    if max_length is not None and not max_length >= 0:
        raise InputError(f"The maximum length of a bridge must be 0 or more, not {max_length}.")
    for other in (probabilities, closed):
        if other is not None and other.shape != mask.shape:
            raise InputError(
                f"Expected an array of the mask's shape {mask.shape}, not {other.shape}."
            )
    rules = rules.for_masks() if probabilities is None else rules
    rules = rules.for_volumes() if len(axes) == 3 else rules
    prior = Reconnector.choose(reconnector, len(axes))
    if not mask.any() or mask.all():
        return []

    unit = edges.min()
    frame = Frame(spatial(mask), edges / unit, MARGIN)
    structure = np.ascontiguousarray(frame.view(spatial(mask)), bool)
    evidence = structure
    if probabilities is not None:
        evidence = np.array(frame.view(spatial(probabilities)), np.float32, order="C")
        np.fmin(np.fmax(evidence, structure * np.float32(0.5), out=evidence), 1, out=evidence)
    radius = max(typical_radius(structure, frame.spacing), 1.0)
    factors = coarseness(radius, frame.spacing)
    belief = solve_belief(
        evidence,
        factors=factors,
        spacing=frame.spacing,
        reconnector=prior,
        rules=rules,
        device=device,
    )
    closed = None if closed is None else frame.view(spatial(closed))
    canvas = Canvas(structure, evidence, belief, closed, spacing=frame.spacing, radius=radius)
    del belief  # the canvas has its own, and a volume's is large
    longest = rules.max_length * radius if max_length is None else max_length / unit
    editor = Editor(
        canvas, rules, stride=(factors * frame.spacing).min(), max_length=float(longest)
    )

    def placed(voxels: np.ndarray) -> np.ndarray:
        return frame.original(voxels) @ np.eye(mask.ndim, dtype=int)[list(axes)]

    return [
        replace(
            c,
            voxels=placed(c.voxels),
            position=placed(c.position),
            length=c.length and c.length * unit,
        )
        for c in editor.edit()
    ]
