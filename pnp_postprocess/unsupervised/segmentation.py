"""Segment curvilinear structures without labels."""

import warnings
from collections.abc import Callable
from os import PathLike
from typing import get_args

import numpy as np
from scipy import special
from skimage.color import rgb2gray

from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD, Spacing, spatial, spatial_spacing
from pnp_postprocess.core.scaling import enlarge
from pnp_postprocess.fbpd.data_terms import DataTerm
from pnp_postprocess.fbpd.solver import Solver
from pnp_postprocess.reconnector.trained import Reconnector
from pnp_postprocess.refinement import refine
from pnp_postprocess.rules import NEVER, Rules
from pnp_postprocess.unsupervised.contrast import THRESHOLD_CONTRAST, Contrast, measure_contrast
from pnp_postprocess.unsupervised.polarity import Polarity, Structures

FOV_MARGIN = 12  # voxels around the field of view, which the line filters reach into
SMOOTHING = 0.2  # λ, for an image scaled so that the noise is about a quarter
TV_ITERATIONS = 60
TV_STEP_SIZE = 1.0
SHARPNESS = 6.0  # how fast the input probability falls from 1 to 0 around the threshold
LOWEST_RATIO = 0.05  # of contrast to threshold, which keeps its logarithm finite
DECISION_MARGIN = 0.01  # keeps the input probability on the side that total variation chose
# An image's noise makes more small components and false ridges than a network's prediction has.
NOISY_RULES = Rules(
    min_confidence=0.0,
    volume_confidence=0.1,
    thick_radius=np.inf,  # every bridge here follows the image
    large_tree_length=np.inf,
    rounds=1,
    skips_noise=False,
    join_budget=3.0,
    join_probability=3e-3,
    loop_probability=0.5,
    extension_probability=NEVER,
    small_length=30.0,
    improbable_length=50.0,
    input_share=0.25,
)


def _warn_if_in_doubt(polarity: Polarity) -> None:
    if polarity.doubt:
        advice = f"If the mask is wrong, pass structures={polarity.opposite!r}."
        warnings.warn(f"{polarity.doubt} {advice}", stacklevel=3)


def segment(
    image: np.ndarray,
    fov: np.ndarray | None = None,
    *,
    structures: Structures = "auto",
    spacing: Spacing = None,
    tv_only: bool = False,
    reconnector: Reconnector | str | PathLike[str] | None = None,
    device: str = "cpu",
    on_polarity: Callable[[Polarity], object] = _warn_if_in_doubt,
) -> np.ndarray:
    """The boolean mask of the thin structures in a 2D image or a volume.

    Polarity, scale, constants and λ come from the image alone.

    >>> image = np.random.default_rng(0).normal(size=(96, 96))
    >>> image[46:49] -= 8
    >>> bool(segment(image)[47].all())
    True

    Args:
        image: grey, or with a last axis of 3 or 4 for RGB or RGBA.
        fov: the field of view. Nothing outside it is looked at or marked.
        structures: whether they are "bright" or "dark". Default: a guess from the image.
        spacing: a voxel's edges, in the array's axis order.
        tv_only: stop after total variation, without the reconnector.
        reconnector: a file from `curvi export-reconnector`, in place of the shipped one.
        device: where the line filters and the reconnector run.
        on_polarity: is told whether bright or dark lines are taken. The default warns if that is
            in doubt.
    """
    grey = _grey(np.asarray(image), fov)
    edges = spatial_spacing(spacing, grey.shape)
    if structures not in (choices := get_args(Structures)):
        raise InputError(f"structures must be one of {', '.join(choices)}, not {structures!r}.")
    if fov is not None and fov.shape != grey.shape:
        raise InputError(
            f"The field of view has the shape {fov.shape}, and the image {grey.shape}."
        )
    visible = spatial(np.isfinite(grey) if fov is None else np.isfinite(grey) & (fov != 0))
    prior = None if tv_only else Reconnector.choose(reconnector, visible.ndim)
    foreground = np.zeros(visible.shape, bool)
    box = bounding_box(visible, FOV_MARGIN) if visible.any() else ()
    contrast = measure_contrast(
        spatial(grey)[box], visible[box], edges / edges.min(), structures, device
    )
    if contrast is None:
        return foreground.reshape(grey.shape)
    on_polarity(contrast.polarity)
    u = _total_variation(contrast)
    if prior is not None:
        mask = refine(
            _input_probability(contrast, u > FOREGROUND_THRESHOLD),
            image=contrast.image,
            spacing=contrast.spacing,
            strength=NOISY_RULES,
            remove_specks=True,
            reconnector=prior,
            device=device,
        )
        u = mask.astype(np.float32)
    foreground[box] = enlarge(u, contrast.factors, visible[box].shape) > FOREGROUND_THRESHOLD
    return (foreground & visible).reshape(grey.shape)


def _grey(image: np.ndarray, fov: np.ndarray | None) -> np.ndarray:
    coloured = (
        image.ndim > 2 and image.shape[-1] in (3, 4) and (fov is None or fov.ndim < image.ndim)
    )
    return rgb2gray(image[..., :3].astype(np.float32)) if coloured else image.astype(np.float32)


def _total_variation(contrast: Contrast) -> np.ndarray:
    data = DataTerm.two_phase(contrast.values, foreground=1, background=0)
    start = contrast.values.clip(0, 1)
    solver = Solver(
        data, start=start, smoothing=SMOOTHING, step=TV_STEP_SIZE, spacing=contrast.spacing
    )
    return solver.run(TV_ITERATIONS)


def _input_probability(contrast: Contrast, mask: np.ndarray) -> np.ndarray:
    """The contrast as a probability map whose foreground is exactly `mask`."""
    ratio = np.maximum(contrast.values / THRESHOLD_CONTRAST, LOWEST_RATIO)
    probability = special.expit(SHARPNESS * np.log(ratio))
    return np.where(
        mask,
        np.maximum(probability, FOREGROUND_THRESHOLD + DECISION_MARGIN),
        np.minimum(probability, FOREGROUND_THRESHOLD - DECISION_MARGIN),
    )
