"""`curvi import`."""

from pathlib import Path

from nnunet_curvi.io.discovery import find_cases, find_channels, first_channels, partners
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.safely import replacing, write_json
from nnunet_curvi.nnunet.folders import new_dataset_folder
from nnunet_curvi.nnunet.importing import CaseFiles, DatasetLayout, plain_names
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
from nnunet_curvi.pipelines.parts.results import NewDataset


def import_dataset(
    images: StrPath,
    references: StrPath,
    dataset: int,
    *,
    name: str = "Vessels",
    fov: StrPath | None = None,
    modality: str = "image",
    progress: Progress = no_progress,
) -> NewDataset:
    """Turn folders of images and masks into a dataset under `nnUNet_raw`.

    Args:
        images: the folder of images. Files named `CASE_0000`, `CASE_0001` are channels.
        references: the folder of their masks.
        dataset: an unused dataset number.
        name: as in `Dataset001_NAME`.
        fov: masks of the field of view. What is outside gets the ignore label.
        modality: the channels' name. "CT" selects nnU-Net's normalization for CT.
        progress: as in `refine`.

    Raises:
        FailedCases: if any case failed. Nothing is written then, since a dataset that lacks
            cases could be trained on for days before anyone noticed.
    """
    folder = new_dataset_folder(dataset, name)
    files = _pair_files(Path(images), Path(references), optional_path(fov))
    batch = Batch(progress)
    with timed(f"Checked {len(files)} cases"):
        surveys = batch.all(files, "Checking", lambda case: files[case].survey())
    layout = DatasetLayout(files, surveys, modality)
    names = plain_names(files)
    with timed(f"Wrote {folder}"), replacing(folder) as draft:
        batch.all(files, "Writing", lambda case: layout.write(files[case].read(names[case]), draft))
        write_json(draft / "dataset.json", layout.dataset_json(names))
    if layout.classes != list(range(1, len(layout.classes) + 1)):
        log.info(
            f"nnU-Net counts classes from 1, so the values {layout.classes} became 1 to "
            f"{len(layout.classes)}."
        )
    return NewDataset.of(folder, layout.ndim)


def _pair_files(images: Path, references: Path, fov: Path | None) -> dict[str, CaseFiles]:
    channels = find_channels(images)
    if len(channels) == 1 < len(find_cases(references)):  # numbered cases, and not channels
        channels = {case: [file] for case, file in find_cases(images).items()}
    labels = partners(first_channels(channels), references)
    fields = partners(first_channels(channels), fov)
    return {case: CaseFiles(channels[case], labels[case], fields.get(case)) for case in channels}
