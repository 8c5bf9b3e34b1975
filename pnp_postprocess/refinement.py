"""Reconnect a broken segmentation: make the changes that are safe, and propose the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from pnp_postprocess.changes import Change, apply_changes, link_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import (
    Spacing,
    as_mask_and_probabilities,
    require_shape,
    spatial,
    spatial_axes,
    spatial_spacing,
)
from pnp_postprocess.fbpd.probability import ProbabilitySolver
from pnp_postprocess.morphology.noise import is_noise
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.rounds import Round
from pnp_postprocess.rules import RULES, Method, Rules, Strength, require_method


@dataclass(frozen=True)
class Assessment:
    """What could be changed in a mask. Lengths are in the units of the spacing.

    Attributes:
        changes: those that are safe to make.
        proposals: those left to a person. They apply after the changes, and may need some of them.
        max_length: of a bridge. None if nothing was searched, as is the next.
        thick_diameter: from which a vessel's abrupt gap is a possible finding.
        warning: why the mask was left as it is, if it was.
    """

    changes: list[Change] = field(default_factory=list)
    proposals: list[Change] = field(default_factory=list)
    max_length: float | None = None
    thick_diameter: float | None = None
    warning: str | None = None

    def each(self, edit: Callable[[Change], Change]) -> "Assessment":
        """With all changes and proposals edited, and linked by the ids that they then have."""
        changes, proposals = (list(map(edit, part)) for part in (self.changes, self.proposals))
        return replace(self, changes=changes, proposals=proposals).linked()

    def linked(self) -> "Assessment":
        """With the `needs` of all changes and proposals brought up to date."""
        both = link_changes([*self.changes, *self.proposals])
        return replace(self, changes=both[: len(self.changes)], proposals=both[len(self.changes) :])


def refine(array: np.ndarray, **options: Any) -> np.ndarray:
    """Make the safe changes to a 2D or 3D structure. Returns a boolean mask.

    `array` is a mask, or a float map of foreground probability, in which NaN counts as 0.
    `assess` has the options, and tells what was changed and what was only proposed.

    >>> broken = np.zeros((40, 80), bool)
    >>> broken[19:22, 5:38] = broken[19:22, 42:75] = True
    >>> bool(refine(broken)[20, 5:75].all())
    True
    """
    mask, probabilities = as_mask_and_probabilities(np.asarray(array))
    return apply_changes(mask, find_changes(mask, probabilities, **options))


def find_changes(
    mask: np.ndarray, probabilities: np.ndarray | None = None, **options: Any
) -> list[Change]:
    """The `changes` of `assess`, which has the options. `apply_changes` makes them."""
    return assess(mask, probabilities, **options).changes


def assess(
    mask: np.ndarray,
    probabilities: np.ndarray | None = None,
    *,
    image: np.ndarray | None = None,
    spacing: Spacing = None,
    method: Method = "paths",
    max_length: float | None = None,
    strength: Strength | Rules = "normal",
    min_confidence: float | None = None,
    calibration: tuple[float, float] | None = None,
    remove_specks: bool = False,
    accept_proposals: bool = False,
    reconnector: Reconnector | str | PathLike[str] | None = None,
    forbidden: np.ndarray | None = None,
    device: str = "cpu",
    cache: dict | None = None,
) -> Assessment:
    """Find the bridges and extensions that would mend a mask, and tell the safe ones from the rest.

    Args:
        mask: a mask, or a map of foreground probability, as for `refine`. It is not edited.
        probabilities: the map from which the mask came. Its faint ridges guide the bridges.
        image: the scan, of the mask's shape or with a last axis of channels. Its scale and
            polarity do not matter.
        spacing: a voxel's edges, in the array's axis order.
        method: "paths", or "fbpd" for the paper's, whose result is the solver's own. That one
            redraws walls, deletes, closes occlusions and proposes nothing, and none of the next
            six options applies to it.
        max_length: of a bridge, in the units of the spacing. Default: 20 typical radii.
        strength: "gentle", "normal" or "strong".
        min_confidence: below which an addition is only proposed. Default: the strength's.
        calibration: a slope and an offset for the confidence's logit, from `curvi determine`.
        remove_specks: also remove the small components that nothing could join to a vessel.
        accept_proposals: count all proposals among the changes, possible findings included.
        reconnector: a file from `curvi export-reconnector`, in place of the shipped one.
        forbidden: where nothing may be added. A component that reaches into it is never removed.
        device: where the reconnector runs.
        cache: a dict to share among calls that differ only in what they make of the same solution,
            such as in `min_confidence`. The solver then runs once.
    """
    mask, probabilities, label = _read_arrays(np.asarray(mask), probabilities, forbidden)
    axes = spatial_axes(mask.shape)
    edges = spatial_spacing(spacing, mask.shape)
    rules = _choose_rules(strength, has_probabilities=probabilities is not None, ndim=len(axes))
    if min_confidence is not None:
        if not min_confidence >= 0:
            raise InputError(f"The least confidence must be from 0 to 1, not {min_confidence}.")
        rules = replace(rules, min_confidence=min_confidence)
    if max_length is not None and not max_length >= 0:
        raise InputError(f"The maximum length of a bridge must be 0 or more, not {max_length}.")
    if calibration is not None:
        rules = replace(rules, calibration=calibration)
    require_method(method)
    if method == "fbpd":
        rules = replace(rules, keeps_detail=True)
    channels = None if image is None else _channels_of(np.asarray(image), mask.shape)
    prior = Reconnector.choose(reconnector, len(axes))
    if not mask.any() or mask.all():
        return Assessment()
    if rules.skips_noise and is_noise(spatial(mask)):
        return Assessment(warning="looks like noise, not vessels, and stays as it is")

    blocked = None if forbidden is None else spatial(forbidden).astype(bool, copy=False)
    start_round = partial(
        Round,
        probabilities=None if probabilities is None else _sanitized(spatial(probabilities)),
        forbidden=blocked,
        image=channels,
        spacing=edges,
        max_length=max_length,
        solver=ProbabilitySolver(prior, rules, device, {} if cache is None else cache),
        rules=rules,
    )
    if method == "fbpd":
        found = Assessment(start_round(spatial(mask)).redrawn())
    else:
        found = _in_rounds(start_round, spatial(mask), remove_specks)
        found = replace(found, thick_diameter=2 * rules.thick_radius_for(edges))
    if accept_proposals:
        found = replace(found, changes=found.changes + found.proposals, proposals=[])

    to_all_axes = np.eye(mask.ndim, dtype=int)[list(axes)]

    def in_callers_array(change: Change) -> Change:
        moved = change.moved(lambda voxels: voxels @ to_all_axes)
        return replace(moved, label=0 if change.kind == "removal" else label)

    return found.each(in_callers_array)


def _in_rounds(start_round: partial[Round], mask: np.ndarray, remove_specks: bool) -> Assessment:
    """A change can make another one safe. Going on until none is left makes the result final."""
    latest = start_round(mask)
    changes = latest.removals() if remove_specks else []
    if changes:
        removed = mask & ~apply_changes(mask, changes)
        mask = mask & ~removed
        # No voxel may be in two changes, or they could not be undone one by one.
        blocked = start_round.keywords["forbidden"]
        start_round = partial(
            start_round, forbidden=removed if blocked is None else blocked | removed
        )
        latest = start_round(mask)
    for _ in range(start_round.keywords["rules"].rounds):
        if not (found := latest.safe_changes()):
            break
        changes += found
        mask = apply_changes(mask, found)
        del latest  # a volume's is large
        latest = start_round(mask)
    return Assessment(changes, latest.proposals(), latest.max_length)


def _channels_of(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The image as `(channels, ...)`, with the `spatial_axes` alone."""
    require_shape(image, shape, channels=True)
    return np.moveaxis(image.reshape(*np.take(shape, spatial_axes(shape)), -1), -1, 0)


def _read_arrays(
    array: np.ndarray, probabilities: np.ndarray | None, forbidden: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The boolean mask, its probabilities if any, and the value that stands for foreground."""
    for other in (probabilities, forbidden):
        require_shape(other, array.shape)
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


def _sanitized(probabilities: np.ndarray) -> np.ndarray:
    """A float32 copy within [0, 1], without NaN."""
    return np.fmin(np.fmax(probabilities, 0, dtype=np.float32), 1)
