"""The scan from which a damaged prediction might have come.

A network errs where its scan misleads it, so gaps are often faint here too, and false ridges often
show. The numbers in a random draw are the range or the shape of that draw's distribution.
"""

import numpy as np
from scipy import ndimage, special

from pnp_postprocess.reconnector.synth.anatomy import log_uniform
from pnp_postprocess.reconnector.synth.damage import Prediction, smooth_noise
from pnp_postprocess.reconnector.synth.tubes import Tubes

ORGAN_CHANCE = 0.5  # of sharp edges in the background
WALL_CHANCE = 0.15  # of a rim of the opposite sign, as an airway has
LEAST_VISIBILITY = 0.05


def random_scan(
    rng: np.random.Generator,
    tubes: Tubes,
    is_true: np.ndarray,
    prediction: Prediction,
    others: Tubes,
    spacing: np.ndarray,
) -> np.ndarray:
    """Vessels have a brightness of up to 1. `others` are vessels that the labels leave out."""
    shape = prediction.probability.shape
    full_contrast_radius = log_uniform(rng, 0.7, 5)
    # The logit by which the scan shows more than the network saw.
    advantage = rng.uniform(0, 3) if rng.random() < 0.6 else rng.uniform(3, 12)
    softness = rng.uniform(1.5, 3)

    def draw(image: np.ndarray, what: Tubes, logits: np.ndarray | float) -> None:
        visibility = np.maximum(special.expit(logits / softness), LEAST_VISIBILITY)
        thickness = np.minimum(what.radii / full_contrast_radius, 1)
        what.draw(image, spacing, peaks=visibility * thickness, blur=0.25)

    scan = np.zeros(shape, np.float32)
    shown = np.where(is_true, advantage, min(advantage, rng.uniform(0, 3)))
    draw(scan, tubes, prediction.logits + shown + 1)
    draw(scan, prediction.ridges, prediction.ridge_logits + min(advantage, 3) + rng.uniform(-1, 3))
    draw(scan, others, rng.uniform(-2, 6))
    # Whatever else the network took for a vessel looks a little like one.
    stray = prediction.probability * rng.uniform(0, 0.6) / full_contrast_radius
    scan = np.maximum(scan, stray, dtype=np.float32)
    if rng.random() < WALL_CHANCE:
        scan -= rng.uniform(0.2, 0.9) * ndimage.gaussian_filter(scan, rng.uniform(1, 2) / spacing)
    scan *= np.exp(rng.uniform(0, 0.35) * smooth_noise(rng, shape, rng.uniform(8, 40)))
    if rng.random() < ORGAN_CHANCE:
        organ = smooth_noise(rng, shape, rng.uniform(10, 50)) > rng.uniform(0.5, 2)
        level = rng.choice([-1, 1]) * log_uniform(rng, 0.2, 6)
        scan += np.float32(level) * (organ & (scan < 0.1) if rng.random() < 0.5 else organ)
    scan += log_uniform(rng, 0.02, 1) * smooth_noise(rng, shape, rng.uniform(20, 50))
    scan += log_uniform(rng, 0.005, 0.12) * smooth_noise(rng, shape, rng.uniform(2, 9))
    scan += log_uniform(rng, 0.01, 0.2) / full_contrast_radius**0.5 * _streaks(rng, shape)
    scan = ndimage.gaussian_filter(scan, rng.uniform(0.3, 1) / spacing)
    grain = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), rng.uniform(0, 1))
    return scan + log_uniform(rng, 0.02, 0.3) / full_contrast_radius**0.5 * grain / grain.std()


def _streaks(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A texture of short lines, as nerve fibres or a CT's artefacts make, in any direction."""
    noise = rng.standard_normal(shape, np.float32)
    step = np.rint(rng.uniform(-1.5, 1.5, len(shape))).astype(int)
    for doubling in range(rng.integers(1, 4)):
        noise += np.roll(noise, step * 2**doubling, tuple(range(len(shape))))
    noise = ndimage.uniform_filter(noise, rng.integers(2, 4))
    return noise / max(noise.std(), 1e-6)
