from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import print_next, progress_bar


def _parsed(classes: list[str]) -> dict[str, list[str]]:
    parsed: dict[str, list[str]] = {}
    for text in classes:
        name, _, members = (part.strip() for part in text.partition("="))
        if not name or not members:
            raise BadParameter(f"Write it as artery=1, not as {text!r}.", param_hint="--class")
        parsed.setdefault(name, []).extend(member.strip() for member in members.split(","))
    return parsed


def import_dataset(
    images: Annotated[
        Path,
        Option(
            "-i", help="A folder with an image or a subfolder per case, or 'cases/*/ct.nii.gz'."
        ),
    ],
    references: Annotated[
        Path, Option("-ref", help="Their masks or segmentations, given likewise.")
    ],
    dataset: flags.NewDataset,
    name: Annotated[str, Option(help="As in Dataset001_NAME.")] = "Vessels",
    fov: Annotated[
        Path | None,
        Option(help="Masks of the field of view. What is outside gets the ignore label."),
    ] = None,
    modality: Annotated[
        str | None, Option(help="CT gets nnU-Net's normalization for CT. Default: from DICOM.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME=VALUES",
            help="Such as artery=1 or vein=2,3, by value or segment. Repeat it for each class. "
            "Names that share a value become regions.",
        ),
    ] = None,
) -> None:
    """Turn folders of images and masks into an nnU-Net dataset.

    Example: curvi import -i training/images -ref training/1st_manual -d 1
    """
    from nnunet_curvi import pipelines

    made = pipelines.import_dataset(
        images,
        references,
        dataset,
        name=name,
        fov=fov,
        modality=modality,
        classes=_parsed(classes or []),
        progress=progress_bar,
    )
    print_next(f"nnUNetv2_plan_and_preprocess -d {dataset} -c {made.configuration}")
