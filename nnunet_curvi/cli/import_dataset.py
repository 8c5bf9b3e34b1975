from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out
from nnunet_curvi.io.discovery import find_cases, find_channels, partners
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import replacing, write_json
from nnunet_curvi.nnunet.folders import new_dataset_folder
from nnunet_curvi.pipelines.shared.batch import Batch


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
    folder, channels = new_dataset_folder(dataset, name), find_channels(images)
    if len(channels) == 1 < len(find_cases(references)):  # numbered cases, and not channels
        channels = {case: [file] for case, file in find_cases(images).items()}
    firsts = {case: files[0] for case, files in channels.items()}
    labels, fields = partners(firsts, references), partners(firsts, fov) if fov else {}

    from nnunet_curvi.nnunet.importing import Layout, Source, plain_names

    sources = {
        case: Source(files, labels[case], fields.get(case)) for case, files in channels.items()
    }
    batch = Batch()
    with timed(f"Checked {len(sources)} cases"):
        surveys = batch.each(sources, "Checking", lambda case: sources[case].survey())
    batch.finish()  # a dataset that silently lacks cases would be trained on for days
    layout, names = Layout(sources, surveys, modality), plain_names(sources)
    with timed(f"Wrote {folder}"), replacing(folder) as draft:
        batch.each(
            sources, "Writing", lambda case: layout.write_case(sources[case], draft, names[case])
        )
        batch.finish()
        write_json(draft / "dataset.json", layout.dataset_json(names))
    if layout.classes != list(range(1, len(layout.classes) + 1)):
        out.print(
            f"nnU-Net counts classes from 1, so the values {layout.classes} became 1 to "
            f"{len(layout.classes)}."
        )
    configuration = "2d" if layout.ndim == 2 else "3d_fullres"
    out.print(f"Next:\n  nnUNetv2_plan_and_preprocess -d {dataset} -c {configuration}")
