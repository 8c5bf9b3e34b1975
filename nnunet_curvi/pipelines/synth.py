"""`curvi synth`."""

from functools import partial
from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.datasets import new_dataset, write_case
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
    processes: int = 1,
    progress: Progress = no_progress,
) -> NewDataset:
    """Write a dataset of predictions, scans and true vessels, to train a reconnector on.

    Args:
        dataset: an unused dataset number.
        dim: 2 or 3.
        cases: default: 2000 in 2D, 600 in 3D.
        from_labels: label maps to break, in place of random vessels. They set `dim`.
        gaps: without gaps, the reconnector learns only to remove.
        clutter: without clutter, it learns only to fill.
        seed: the same seed gives the same dataset.
        processes: that make random vessels. They do not change the result.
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

    from joblib import Parallel, delayed

    from nnunet_curvi.pipelines.parts.label_pairs import pairs_from_labels

    damage = {"gaps": gaps, "clutter": clutter}
    with (
        timed(f"Wrote {folder}"),
        new_dataset(
            folder,
            channels=["noNorm", "noNorm"],
            labels={"background": 0, "vessel": 1},
            validation_cases=max(count // CASES_PER_VALIDATION_CASE, 1),
        ) as draft,
    ):
        if from_labels is not None:
            rng = np.random.default_rng(seed)
            made = pairs_from_labels(rng, Path(from_labels), SHAPES[dim], count, progress, **damage)
            for case, (*channels, whole) in enumerate(made):
                write_case(draft, case, channels, whole)
        else:
            job = delayed(partial(_write_random_case, draft, SHAPES[dim], seed, damage))
            done = Parallel(processes, return_as="generator")(map(job, range(count)))
            for _ in zip(progress(range(count), "Making pairs"), done, strict=True):
                pass
    return NewDataset.of(folder, dim)


def _write_random_case(
    folder: Path, shape: tuple[int, ...], seed: int, damage: dict[str, bool], case: int
) -> None:
    from pnp_postprocess.reconnector.synth.examples import random_example

    *channels, whole = random_example(np.random.default_rng([seed, case]), shape, **damage)
    write_case(folder, case, channels, whole)
