"""What a segmentation network does to vessels: gaps, faded stretches, false ridges and clutter.

The numbers in a random draw are the range or the shape of that draw's distribution.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial, special

from pnp_postprocess.reconnector.synth.anatomy import log_uniform, random_curve, turned, unit
from pnp_postprocess.reconnector.synth.tubes import Tubes

RADIUS_CLASSES = 4
TIP_NEIGHBOURS = 7  # the points nearest to an end, itself included, that show if it is free
TIP_AGREEMENT = 5  # it is free if the unit vectors to them add up to more than this
THIN_QUANTILE = 0.1  # of the radii: the thickness against which the others are measured
CERTAIN_LOGIT = 8.0
FAINT_GAP_SHARE = 0.75  # of the gaps keep a trace of the vessel
SHORTEST_GAP = 1.5  # voxels
GAP_RADIUS_RATIO = 1.35  # a gap spares vessels this much thicker, so a twig breaks off its trunk
LOOSE_RIDGE_SHARE = 0.5  # of the false ridges start anywhere,
NEARBY_RIDGE_SHARE = 0.15  # these start beside a vessel, and the rest on one
SCATTERED_SHARE = 0.3  # of the clutter is scattered voxels, and the rest solid blobs
PROBABILITY_RANGE = (1e-6, 0.999)  # keeps the logits finite


class Prediction(NamedTuple):
    probability: np.ndarray
    vessels: Tubes  # as the network draws them where it is sure
    logits: np.ndarray  # at each of their points
    ridges: Tubes  # the false ones
    ridge_logits: np.ndarray


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Noise of unit variance that changes over about `scale` voxels."""
    repeat = max(int(scale), 1)
    field = rng.standard_normal([-(-size // repeat) for size in shape], dtype=np.float32)
    for axis in range(len(shape)):
        field = ndimage.uniform_filter1d(field.repeat(repeat, axis), repeat + 1, axis)
    return field[tuple(slice(size) for size in shape)] / max(field.std(), 1e-6)


def gap_centres(rng: np.random.Generator, radii: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Draw `(point, radius class)` pairs; class i of p has the chance 2^(p-i) / (2^p - 1)."""
    classes = np.maximum(np.rint(radii - radii.min()), 0).astype(int) + 1
    present = np.unique(classes)[:RADIUS_CLASSES]
    chances = 2.0 ** -np.arange(len(present))
    members = {i: np.flatnonzero(classes == i) for i in present}
    drawn = rng.choice(present, size=count, p=chances / chances.sum())
    return [(int(members[i][rng.integers(len(members[i]))]), int(i)) for i in drawn]


def free_ends(tubes: Tubes, nearby: spatial.cKDTree) -> np.ndarray:
    """The points where a vessel ends: all their nearest neighbours lie to one side."""
    jumps = np.linalg.norm(np.diff(tubes.points, axis=0, append=np.inf), axis=1) > 1
    ends = tubes.points[jumps]
    others = nearby.query(ends, k=list(range(1, min(len(tubes), TIP_NEIGHBOURS) + 1)))[1]
    toward = unit(tubes.points[others] - ends[:, None])
    return ends[np.linalg.norm(toward.sum(axis=1), axis=1) > TIP_AGREEMENT]


def centerline_logits(
    rng: np.random.Generator, tubes: Tubes, shape: tuple[int, ...], spacing: np.ndarray
) -> np.ndarray:
    """A network's logit at each centerline point: lower in thin vessels, at tips and in gaps."""
    thickness = np.log(tubes.radii / np.quantile(tubes.radii, THIN_QUANTILE))
    logits = rng.uniform(0, 5) + rng.uniform(2.5, 6) * thickness
    for scale, most in ((rng.uniform(3, 6), 1.4), (rng.uniform(10, 30), 2.8)):
        noise = tubes.sample(smooth_noise(rng, shape, scale), spacing)
        logits += rng.uniform(0.4, most) * noise

    nearby = spatial.cKDTree(tubes.points)
    if len(tips := free_ends(tubes, nearby)):
        distance, tip = spatial.cKDTree(tips).query(tubes.points)
        faded_length = rng.uniform(3, 30) * rng.exponential(size=len(tips))
        fading = np.maximum(1 - distance / faded_length[tip], 0)
        logits -= fading * rng.uniform(0, 8, len(tips))[tip]

    size_constant = rng.uniform(8, 30)
    count = rng.poisson(len(tubes) * log_uniform(rng, 0.0007, 0.007))
    for centre, radius_class in gap_centres(rng, tubes.radii, count):
        mean = size_constant / (radius_class + 1)
        half = tubes.radii[centre] + max(rng.normal(mean, mean / 2), SHORTEST_GAP) / 2
        hit = np.array(nearby.query_ball_point(tubes.points[centre], half + 2))
        hit = hit[tubes.radii[hit] < GAP_RADIUS_RATIO * tubes.radii[centre]]
        distance = np.linalg.norm(tubes.points[hit] - tubes.points[centre], axis=1)
        floor = rng.uniform(-4.5, -0.3) if rng.random() < FAINT_GAP_SHARE else -CERTAIN_LOGIT
        slope = log_uniform(rng, 0.8, 5)
        logits[hit] = np.minimum(logits[hit], np.maximum(floor, slope * (distance - half)))
    return logits


def false_ridges(
    rng: np.random.Generator, tubes: Tubes, extent: np.ndarray
) -> tuple[Tubes, np.ndarray]:
    """Curves that are not vessels, loose or leaving a vessel, and their mostly low logits."""
    ridges = []
    logits = [np.empty(0)]
    typical = rng.uniform(-3.6, -1.6)
    for _ in range(rng.poisson(len(tubes) * log_uniform(rng, 0.003, 0.016))):
        at = rng.integers(len(tubes))
        start = tubes.points[at]
        heading = unit(rng.standard_normal(len(extent)))
        kind = rng.random()
        if kind < LOOSE_RIDGE_SHARE:
            start = rng.random(len(extent)) * extent
        elif kind < LOOSE_RIDGE_SHARE + NEARBY_RIDGE_SHARE:
            start = start + turned(rng, heading, 90) * (tubes.radii[at] + rng.uniform(2, 6))
        points = random_curve(rng, start, heading, log_uniform(rng, 4, 35), rng.uniform(0.1, 0.6))
        radius = tubes.radii.min() * rng.uniform(1, 1.8)
        ridges.append(Tubes(points, np.full(len(points), radius)))
        along = np.linspace(-1, 1, len(points))
        ripple = 0.5 * np.sin(np.arange(len(points)) * rng.uniform(0.1, 0.5))
        logits.append(rng.normal(typical, 1.3) - 1.2 * along**2 + ripple)
    return Tubes.join(ridges, len(extent)), np.concatenate(logits)


def add_clutter(rng: np.random.Generator, probability: np.ndarray, count: int, blur: float) -> None:
    """Add blobs, and discs or balls of scattered voxels, that a reconnector should remove."""
    ndim = probability.ndim
    centres = rng.random((count, ndim)) * probability.shape
    sizes = 0.5 + 3 * rng.random(count) ** 2.5
    blobs = []
    for centre, size in zip(centres, sizes, strict=True):
        scattered = rng.random() < SCATTERED_SHARE
        points = centre + rng.normal(0, size * 0.6, (int(6 * size) if scattered else 2, ndim))
        blobs.append(Tubes(points, np.full(len(points), 0.5 if scattered else size)))
    peaks = np.repeat(special.expit(rng.normal(0.5, 2, count)), [len(s) for s in blobs])
    Tubes.join(blobs, ndim).draw(probability, np.ones(ndim), peaks=peaks, blur=blur)


def damage(
    rng: np.random.Generator,
    tubes: Tubes,
    shape: tuple[int, ...],
    spacing: np.ndarray,
    *,
    gaps: bool = True,
    clutter: bool = True,
    faintness: float = 0.0,
) -> Prediction:
    """A map of foreground probability, such as a network might predict for `tubes`.

    Args:
        faintness: lowers the logits of all vessels, where there are gaps.
    """
    probability = np.zeros(shape, np.float32)
    ridges, ridge_logits = tubes[:0], np.empty(0)
    if len(tubes) == 0:
        return Prediction(probability, tubes, np.empty(0), ridges, ridge_logits)
    blur = rng.uniform(0.15, 0.5)
    if gaps:
        logits = centerline_logits(rng, tubes, shape, spacing) - faintness
    else:
        logits = np.full(len(tubes), CERTAIN_LOGIT)
    # Networks draw the thinnest vessels too wide, and uncertain ones with any width.
    widened = np.maximum(tubes.radii, rng.uniform(0.5, 1.25)) + rng.uniform(-0.1, 0.25)
    vessels = Tubes(tubes.points, widened.copy())
    uncertainty = special.expit(-logits)
    widened += uncertainty * (
        rng.uniform(-0.1, 0.3) - rng.uniform(0, 0.7) * (widened - widened.min())
    )
    Tubes(tubes.points, widened).draw(probability, spacing, peaks=special.expit(logits), blur=blur)
    if clutter:
        ridges, ridge_logits = false_ridges(rng, tubes, np.array(shape) * spacing)
        ridges = Tubes(ridges.points, np.maximum(ridges.radii, widened.min()))
        ridges.draw(probability, spacing, peaks=special.expit(ridge_logits), blur=blur)
        add_clutter(rng, probability, rng.poisson(len(tubes) * log_uniform(rng, 4e-4, 6e-3)), blur)
    # Where there is nothing, networks still see a web of very faint ridges.
    web = np.abs(smooth_noise(rng, shape, int(rng.integers(3, 7)))) * np.float32(rng.uniform(0, 3))
    floor = special.expit(rng.uniform(-7.5, -4.2) + 0.8 * smooth_noise(rng, shape, 6) - web)
    roughness = rng.uniform(0.1, 0.6) * smooth_noise(rng, shape, int(rng.integers(1, 4)))
    probability = np.maximum(probability, floor).clip(*PROBABILITY_RANGE)
    probability = special.expit(special.logit(probability) + roughness)
    return Prediction(probability, vessels, logits, ridges, ridge_logits)
