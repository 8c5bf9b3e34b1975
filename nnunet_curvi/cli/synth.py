from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import print_next, progress_bar


def synth(
    dataset: flags.NewDataset,
    dim: Annotated[int, Option(min=2, max=3, help="2 for 2D images, 3 for volumes.")] = 2,
    cases: Annotated[int | None, Option(min=2, help="Default: 2000 in 2D, 600 in 3D.")] = None,
    from_labels: Annotated[
        Path | None, Option(help="Break these label maps, not random vessels. They set --dim.")
    ] = None,
    gaps: Annotated[
        bool, Option(help="Without gaps, the reconnector learns only to remove.")
    ] = True,
    clutter: Annotated[bool, Option(help="Without clutter, it learns only to fill.")] = True,
    seed: Annotated[int, Option(min=0)] = 0,
    processes: Annotated[int, Option("-np", min=1, help="That make random vessels.")] = 1,
) -> None:
    """Write an nnU-Net dataset of broken and whole vessels, to train a reconnector on.

    Example: curvi synth -d 900 --dim 3
    """
    from nnunet_curvi import pipelines

    made = pipelines.synth(
        dataset,
        dim=dim,
        cases=cases,
        from_labels=from_labels,
        gaps=gaps,
        clutter=clutter,
        seed=seed,
        processes=processes,
        progress=progress_bar,
    )
    print_next(
        f"nnUNetv2_plan_and_preprocess -d {dataset} -c {made.configuration}",
        f"nnUNetv2_train {dataset} {made.configuration} 0 -tr ReconnectorTrainer",
        f"curvi export-reconnector -d {dataset} -o reconnector.safetensors",
    )
