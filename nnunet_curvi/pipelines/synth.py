"""`curvi synth`."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.datasets import write_dataset
from nnunet_curvi.nnunet.folders import new_dataset_folder
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress
from nnunet_curvi.pipelines.parts.results import NewDataset
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.inputs import spatial

SHAPES = {2: (256, 256), 3: (72, 72, 72)}
DEFAULT_CASES = {2: 2000, 3: 600}
CASES_PER_VALIDATION_CASE = 50


def synth(
    dataset: int,
    *,
    dim: int = 2,
    cases: int | None = None,
    from_labels: StrPath | None = None,
    gaps: bool = True,
    clutter: bool = True,
    seed: int = 0,
    progress: Progress = no_progress,
) -> NewDataset:
    """Write a dataset of broken and whole vessels under `nnUNet_raw`, to train a reconnector on.

    Args:
        dataset: an unused dataset number.
        dim: 2 or 3.
        cases: default: 2000 in 2D, 600 in 3D.
        from_labels: label maps to break, in place of random vessels. They set `dim`.
        gaps: without gaps, the reconnector learns only to remove.
        clutter: without clutter, it learns only to fill.
        seed: the same seed gives the same dataset.
        progress: as in `refine`.
    """
    if from_labels is not None:
        first = next(iter(find_cases(Path(from_labels)).values()))
        dim = spatial(read_mask(first).labels).ndim
    if dim not in SHAPES:
        raise InputError(f"The number of dimensions must be 2 or 3, not {dim}.")
    count = DEFAULT_CASES[dim] if cases is None else cases
    if count < 2:
        raise InputError(f"Training and validation need at least 2 cases, not {count}.")
    folder = new_dataset_folder(dataset, f"Pairs{dim}D")

    from nnunet_curvi.pipelines.parts.label_pairs import pairs_from_labels
    from pnp_postprocess.reconnector.synth import random_pair

    damage = {"gaps": gaps, "clutter": clutter}
    if from_labels is not None:
        rng = np.random.default_rng(seed)
        pairs = pairs_from_labels(rng, Path(from_labels), SHAPES[dim], count, progress, **damage)
    else:
        pairs = (
            random_pair(np.random.default_rng([seed, case]), SHAPES[dim], **damage)
            for case in progress(range(count), "Making pairs")
        )
    with timed(f"Wrote {folder}"):
        write_dataset(
            folder,
            pairs,
            channel="noNorm",
            labels={"background": 0, "vessel": 1},
            validation_cases=max(count // CASES_PER_VALIDATION_CASE, 1),
        )
    return NewDataset.of(folder, dim)
