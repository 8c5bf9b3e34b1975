"""Reconnector pairs from a team's own label maps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.cli.console import progress_bar
from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.schema import LabelSchema
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import spatial, spatial_spacing
from pnp_postprocess.morphology.shape import is_tubular
from pnp_postprocess.reconnector.synth import Pair, pairs_from_mask


def dimensions_of(source: Path) -> int:
    return spatial(read_mask(next(iter(find_cases(source).values()))).labels).ndim


def pairs_from_labels(
    rng: np.random.Generator, source: Path, shape: tuple[int, ...], count: int, **options: Any
) -> Iterator[Pair]:
    """`count` pairs, shared evenly among the files, each from one tubular class or region."""
    files, described, made = list(find_cases(source).values()), LabelSchema.near(source), 0
    for done, file in enumerate(progress_bar(files, "Making pairs"), 1):
        mask = read_mask(file)
        labels, spacing = (
            spatial(mask.labels),
            spatial_spacing(mask.image.spacing, mask.labels.shape),
        )
        if labels.ndim != len(shape):
            raise InputError(
                f"{file} is {labels.ndim}D, and {files[0]} is {len(shape)}D. Give a folder of one "
                "kind."
            )
        structures = (
            s.mask(labels) for s in (described or LabelSchema.of_classes(mask.classes)).structures
        )
        makers = [
            pairs_from_mask(rng, s, spacing, shape, **options)
            for s in structures
            if s.any() and is_tubular(s, spacing)
        ]
        while makers and made < -(-count * done // len(files)):
            yield next(makers[rng.integers(len(makers))])
            made += 1
    if made < 2:
        raise InputError(
            f"{source} holds too few tubular labels. Give --from-labels masks of vessels or "
            "airways."
        )
