from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, progress_bar
from nnunet_curvi.io.log import timed
from nnunet_curvi.nnunet.folders import new_dataset_folder

SHAPES = {2: (256, 256), 3: (72, 72, 72)}
CASES = {2: 2000, 3: 600}


def synth(
    dataset: flags.NewDataset,
    dim: Annotated[int, Option(min=2, max=3, help="2 for pictures, 3 for volumes.")] = 2,
    cases: Annotated[int | None, Option(min=2, help="Default: 2000 in 2D, 600 in 3D.")] = None,
    from_labels: Annotated[
        Path | None, Option(help="Break these label maps, not random vessels. They set --dim.")
    ] = None,
    gaps: Annotated[
        bool, Option(help="Without gaps, the reconnector learns only to remove.")
    ] = True,
    clutter: Annotated[bool, Option(help="Without clutter, it learns only to fill.")] = True,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write an nnU-Net dataset of broken and whole vessels, to train a reconnector on.

    Example: curvi synth -d 900 --dim 3
    """
    import numpy as np

    from nnunet_curvi.nnunet.datasets import write_dataset
    from nnunet_curvi.pipelines.own_pairs import dimensions_of, pairs_from_labels
    from pnp_postprocess.reconnector.synth import random_pair

    dim = dimensions_of(from_labels) if from_labels else dim
    count, shape, kinds = cases or CASES[dim], SHAPES[dim], {"gaps": gaps, "clutter": clutter}
    folder = new_dataset_folder(dataset, f"Pairs{dim}D")
    if from_labels:
        pairs = pairs_from_labels(np.random.default_rng(seed), from_labels, shape, count, **kinds)
    else:
        seeds = progress_bar(range(count), "Making pairs")
        pairs = (random_pair(np.random.default_rng([seed, case]), shape, **kinds) for case in seeds)
    with timed(f"Wrote {folder}"):
        write_dataset(
            folder,
            pairs,
            channel="noNorm",
            labels={"background": 0, "vessel": 1},
            validation_cases=max(count // 50, 1),
        )
    configuration = "2d" if dim == 2 else "3d_fullres"
    out.print(
        f"Next:\n  nnUNetv2_plan_and_preprocess -d {dataset} -c {configuration}\n"
        f"  nnUNetv2_train {dataset} {configuration} 0 -tr ReconnectorTrainer\n"
        f"  curvi export-reconnector -d {dataset} -o reconnector.safetensors"
    )
