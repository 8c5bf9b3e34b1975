"""`curvi import`."""

from pathlib import Path

from nnunet_curvi.io.discovery import case_name, first_channels, paired
from nnunet_curvi.io.layouts import find_training_masks, find_training_scans
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.safely import replacing, write_json
from nnunet_curvi.nnunet.fingerprint import FINGERPRINT_FILE
from nnunet_curvi.nnunet.folders import new_dataset_folder, root
from nnunet_curvi.nnunet.importing import CaseFiles, DatasetLayout, plain_names
from nnunet_curvi.nnunet.labelling import Classes, Labelling
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
from nnunet_curvi.pipelines.parts.results import NewDataset
from pnp_postprocess.core.errors import InputError


def import_dataset(
    images: StrPath,
    references: StrPath,
    dataset: int,
    *,
    name: str = "Vessels",
    fov: StrPath | None = None,
    modality: str | None = None,
    classes: Classes | None = None,
    progress: Progress = no_progress,
) -> NewDataset:
    """Turn folders of images and masks into a dataset under `nnUNet_raw`.

    Args:
        images: a folder with a file or a subfolder per case, or a pattern such as
            "cases/*/ct.nii.gz". Files named `CASE_0000`, `CASE_0001` are channels.
        references: their masks or segmentations, given likewise.
        dataset: an unused dataset number.
        name: as in `Dataset001_NAME`.
        fov: masks of the field of view. What is outside gets the ignore label.
        modality: the channels' name. "CT" selects nnU-Net's normalization for CT, and is the
            default if every scan is a DICOM CT.
        classes: for each name, its values in the masks or its segments, as in
            `{"artery": 1, "vein": [2, 3]}`. Names that share one become regions. "background" and
            "ignore" mean what they do in nnU-Net. Default: a class per value or segment.
        progress: as in `refine`.

    Raises:
        FailedCases: if any case failed. Nothing is written then, since a dataset that lacks
            cases could be trained on for days before anyone noticed.
    """
    folder = new_dataset_folder(dataset, name)
    channels, labels, fields = _pair_files(Path(images), Path(references), optional_path(fov))
    masks = MaskSet(labels.values())
    files = {c: CaseFiles(channels[c], labels[c], fields.get(c), masks) for c in channels}
    batch = Batch(progress)
    with timed(f"Checked {len(files)} cases"):
        surveys = batch.all(files, "Checking", lambda case: files[case].survey())
    present = {label for survey in surveys.values() for label in survey.classes}
    if not present:
        raise InputError(f"Every mask in {references} is empty. Check -ref.")
    labelling = Labelling(masks.schema(present, Path(references)), present, classes, bool(fields))
    layout = DatasetLayout(files, surveys, labelling, modality)
    names = plain_names(files)
    description = layout.dataset_json(names)
    preprocessed = layout.fingerprint and root("nnUNet_preprocessed") / folder.name
    with timed(f"Wrote {folder}"), replacing(folder) as draft:
        batch.all(files, "Writing", lambda case: layout.write(files[case].read(names[case]), draft))
        write_json(draft / "dataset.json", description)
        if layout.fingerprint and preprocessed:
            write_json(preprocessed / FINGERPRINT_FILE, layout.fingerprint.content())
            log.info(
                "nnU-Net would take CT's normalization from ignored voxels too, so its fingerprint "
                f"is already in {preprocessed}. Preprocess without --clean, which replaces it."
            )
    log.info("Labels: " + ", ".join(f"{name} {own}" for name, own in description["labels"].items()))
    values = sorted(labelling.labels)
    if values != (renumbered := [labelling.labels[value] for value in values]):
        log.info(f"nnU-Net counts classes from 1, so the values {values} became {renumbered}.")
    return NewDataset.of(folder, layout.ndim)


def _pair_files(
    images: Path, references: Path, fov: Path | None
) -> tuple[dict[str, list[Path]], dict[str, Path], dict[str, Path]]:
    """Each case's channels, labels and field of view."""
    channels = find_training_scans(images)
    masks = find_training_masks(references)
    if len(channels) == 1 < len(masks):
        (files,) = channels.values()
        if len(files) > 1:  # numbered cases, and not channels
            channels = {case_name(file): [file] for file in files}
    cases = first_channels(channels)
    fields = paired(cases, find_training_masks(fov), fov) if fov else {}
    return channels, paired(cases, masks, references), fields
