"""What the reconnector is trained on: a prediction, its scan, and the true vessels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.fbpd.scan import as_channel, relative_contrast
from pnp_postprocess.morphology.shape import centerline_radii, typical_radius
from pnp_postprocess.reconnector.synth import (
    OUTSIDE_MARGIN,
    as_saved,
    draw_mask,
    in_sight,
    random_spacing,
)
from pnp_postprocess.reconnector.synth.anatomy import log_uniform, random_branches
from pnp_postprocess.reconnector.synth.damage import Prediction, damage, smooth_noise
from pnp_postprocess.reconnector.synth.scans import random_scan
from pnp_postprocess.reconnector.synth.traps import borne_out, with_escorts, with_occlusions
from pnp_postprocess.reconnector.synth.tubes import Tubes

INTACT_SHARE = 0.1  # of the predictions are the truth itself, which must stay as it is
OTHER_VESSELS_SHARE = 0.3  # of the scans also show vessels that the labels leave out
UNLABELLED_TWIGS_SHARE = 0.35  # of the trees are labelled without their last branches
FAINTNESS = (0, 2.5)  # its range
TWIG_PROBABILITY = (0.02, 0.5)  # the range of the factor by which those twigs are less probable
MISDRAWN_SHARE = 0.6  # of the predictions are a little off in course and calibre
CHANNEL_LEVELS = 128  # per unit of the scan's channel; rounding keeps the files small


class Example(NamedTuple):
    broken: np.ndarray  # float32 in [0, 1]: a probability map, or a hard mask
    scan: np.ndarray  # float32, as `as_channel` gives it
    whole: np.ndarray  # bool


def random_example(rng: np.random.Generator, shape: tuple[int, ...], **kinds: bool) -> Example:
    """Random vessels, with escorts and occlusions. `kinds` are the `damage`'s."""
    spacing = random_spacing(rng, len(shape))
    branches, twigs = random_branches(rng, shape, spacing), []
    if rng.random() < UNLABELLED_TWIGS_SHARE:
        labelled = int(np.ceil(len(branches) * rng.uniform(0.3, 0.85)))
        branches, twigs = branches[:labelled], branches[labelled:]
    tubes = with_occlusions(rng, in_sight(with_escorts(rng, branches), shape, spacing))
    prediction, broken = _predicted(rng, tubes, shape, spacing, kinds, twigs)
    is_true = borne_out(rng, tubes, prediction.logits)
    # The network knows the walls better than the reconnector can, so they count as true.
    whole = draw_mask((tubes if broken is None else prediction.vessels)[is_true], shape, spacing)
    broken = whole.astype(np.float32) if broken is None else broken
    return Example(broken, _scan(rng, tubes, is_true, prediction, broken, spacing, twigs), whole)


def examples_from_mask(
    rng: np.random.Generator,
    mask: np.ndarray,
    spacing: np.ndarray,
    shape: tuple[int, ...],
    **kinds: bool,
) -> Iterator[Example]:
    """Endless examples, cut from a true mask at the scale at which `refine` works."""
    # Imported here because it brings in torch, which random examples do not need.
    from pnp_postprocess.core.scaling import factors_for_radius, shrink, shrunk_spacing

    mask = mask[bounding_box(mask, max(shape) // 2)]
    spacing = spacing / spacing.min()
    factors = factors_for_radius(typical_radius(mask, spacing), spacing)
    if factors.max() > 1:
        share = shrink(mask, factors)
        mask = share >= min(share.max(), FOREGROUND_THRESHOLD)  # never leaves it empty
        spacing = shrunk_spacing(spacing, factors)
    mask = np.pad(
        mask, [(0, max(edge - size, 0)) for edge, size in zip(shape, mask.shape, strict=True)]
    )
    tubes = Tubes(*centerline_radii(mask, spacing))
    while True:
        centre = np.rint(tubes.points[rng.integers(len(tubes))] / spacing).astype(int)
        corner = (centre - rng.integers(shape)).clip(0, np.subtract(mask.shape, shape))
        moved = Tubes(tubes.points - corner * spacing, tubes.radii)
        moved = moved[moved.inside(spacing * shape, margin=OUTSIDE_MARGIN)]
        whole = mask[tuple(map(slice, corner, corner + shape))]
        prediction, broken = _predicted(rng, moved, shape, spacing, kinds, [])
        broken = whole.astype(np.float32) if broken is None else broken
        is_true = np.ones(len(moved), bool)
        yield Example(broken, _scan(rng, moved, is_true, prediction, broken, spacing, []), whole)


def _predicted(
    rng: np.random.Generator,
    tubes: Tubes,
    shape: tuple[int, ...],
    spacing: np.ndarray,
    kinds: dict[str, bool],
    twigs: list[Tubes],
) -> tuple[Prediction, np.ndarray | None]:
    """A prediction, and the map that is saved of it. None stands for the truth itself."""
    if rng.random() < INTACT_SHARE:
        return damage(rng, tubes, shape, spacing, gaps=False, clutter=False), None
    drawn = _misdrawn(rng, tubes, shape, spacing) if rng.random() < MISDRAWN_SHARE else tubes
    prediction = damage(rng, drawn, shape, spacing, faintness=rng.uniform(*FAINTNESS), **kinds)
    probability = prediction.probability
    if twigs and kinds.get("clutter", True):
        faint = damage(rng, in_sight(twigs, shape, spacing), shape, spacing, clutter=False)
        probability = np.maximum(
            probability, faint.probability * log_uniform(rng, *TWIG_PROBABILITY)
        )
    return prediction, as_saved(rng, probability)


def _scan(
    rng: np.random.Generator,
    tubes: Tubes,
    is_true: np.ndarray,
    prediction: Prediction,
    broken: np.ndarray,
    spacing: np.ndarray,
    twigs: list[Tubes],
) -> np.ndarray:
    shape = broken.shape
    others = random_branches(rng, shape, spacing) if rng.random() < OTHER_VESSELS_SHARE else []
    unlabelled = in_sight(twigs + others[: rng.integers(len(others) + 1)], shape, spacing)
    scan = random_scan(rng, tubes, is_true, prediction, unlabelled, spacing)
    channel = as_channel(relative_contrast(scan[None], broken > FOREGROUND_THRESHOLD))
    return np.rint(channel * CHANNEL_LEVELS) / CHANNEL_LEVELS


def _misdrawn(
    rng: np.random.Generator, tubes: Tubes, shape: tuple[int, ...], spacing: np.ndarray
) -> Tubes:
    """Moved by a fraction of a voxel, and with a calibre that varies along the way."""
    swell, *shifts = (
        tubes.sample(smooth_noise(rng, shape, rng.uniform(3, 8)), spacing)
        for _ in range(len(shape) + 1)
    )
    return Tubes(
        tubes.points + rng.uniform(0, 0.3) * np.stack(shifts, axis=1),
        tubes.radii * np.exp(rng.uniform(0, 0.18) * swell),
    )
