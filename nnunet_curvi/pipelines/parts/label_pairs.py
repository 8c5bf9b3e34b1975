"""Training pairs for the reconnector, from a team's own label maps."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.schema import SchemaLookup
from nnunet_curvi.pipelines.parts.arguments import Progress
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import spatial, spatial_spacing
from pnp_postprocess.morphology.shape import is_tubular
from pnp_postprocess.reconnector.synth.examples import Example, examples_from_mask


def pairs_from_labels(
    rng: np.random.Generator,
    source: Path,
    shape: tuple[int, ...],
    count: int,
    progress: Progress,
    **damage: Any,
) -> Iterator[Example]:
    """`count` pairs, shared evenly among the files, each from one tubular class or region."""
    files = list(find_cases(source).values())
    schemas = SchemaLookup.find(None, source)
    made = 0
    for files_read, file in enumerate(progress(files, "Making pairs"), 1):
        mask = read_mask(file)
        labels = spatial(mask.labels)
        spacing = spatial_spacing(mask.image.spacing, mask.labels.shape)
        if labels.ndim != len(shape):
            raise InputError(
                f"{file} is {labels.ndim}D, and {files[0]} is {len(shape)}D. Give a folder of one "
                "kind."
            )
        class_masks = (s.mask(labels) for s in schemas.for_labels(mask.classes, file).structures)
        generators = [
            examples_from_mask(rng, class_mask, spacing, shape, **damage)
            for class_mask in class_masks
            if class_mask.any() and is_tubular(class_mask, spacing)
        ]
        # A file with nothing tubular leaves its share to the next.
        while generators and made < math.ceil(count * files_read / len(files)):
            yield next(generators[rng.integers(len(generators))])
            made += 1
    if made < 2:
        raise InputError(
            f"{source} holds too few tubular labels. Give --from-labels masks of vessels or "
            "airways."
        )
