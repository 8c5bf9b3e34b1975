from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import print_next, progress_bar


def import_dataset(
    images: Annotated[Path, Option("-i", help="The folder of images.")],
    references: Annotated[Path, Option("-ref", help="The folder of their masks.")],
    dataset: flags.NewDataset,
    name: Annotated[str, Option(help="As in Dataset001_NAME.")] = "Vessels",
    fov: Annotated[
        Path | None,
        Option(help="Masks of the field of view. What is outside gets the ignore label."),
    ] = None,
    modality: Annotated[str, Option(help="CT gets nnU-Net's normalization for CT.")] = "image",
) -> None:
    """Turn folders of images and masks into an nnU-Net dataset.

    Example: curvi import -i training/images -ref training/1st_manual -d 1
    """
    from nnunet_curvi import pipelines

    made = pipelines.import_dataset(
        images, references, dataset, name=name, fov=fov, modality=modality, progress=progress_bar
    )
    print_next(f"nnUNetv2_plan_and_preprocess -d {dataset} -c {made.configuration}")
