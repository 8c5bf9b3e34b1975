"""`curvi determine`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.placement import on_grid
from nnunet_curvi.io.probabilities import aligned, find_probabilities, read_probabilities
from nnunet_curvi.io.safely import digest, keep_earlier, read_json, write_json
from nnunet_curvi.io.scans import scans_of
from nnunet_curvi.io.schema import SchemaLookup
from nnunet_curvi.nnunet.folders import chosen_folds, dataset_folder, model_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.parts.arguments import (
    Progress,
    StrPath,
    no_progress,
    optional_path,
)
from nnunet_curvi.pipelines.parts.batch import Batch
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import as_triple
from pnp_postprocess.rules import require_method

STEPS_FILE = "postprocessing.pkl"
# Of the folders in a model: where nnU-Net keeps the file, and where `predict` keeps its own choice.
FOLDER_PREFIXES = ("crossval_results", "curvi_choice")


@dataclass(frozen=True)
class Postprocessing:
    file: Path  # the `postprocessing.pkl`
    chosen: dict[str, str]  # the best candidate of each class
    comparison: dict[str, list[dict[str, Any]]]  # for each class, a row of scores per candidate


def determine(
    dataset: int | str | None = None,
    *,
    configuration: str | None = None,
    trainer: str | None = None,
    plans: str | None = None,
    folds: Sequence[int | str] | None = None,
    source: StrPath | None = None,
    references: StrPath | None = None,
    images: StrPath | None = None,
    output: StrPath | None = None,
    method: str = "paths",
    max_length: float | None = None,
    reconnector: StrPath | None = None,
    dataset_json: StrPath | None = None,
    progress: Progress = no_progress,
) -> Postprocessing:
    """Choose each class's postprocessing on held-out predictions, and write `postprocessing.pkl`.

    Args:
        dataset, configuration, trainer, plans, folds: a trained model, as in `predict`. Its
            validation predictions are used.
        source: in place of a model, a folder of predictions. It needs `references`.
        references: the true label maps. Default: those of the model's dataset.
        images: the scans. Default: those of the model's raw dataset, if it is at hand.
        output: a folder. Default: where nnU-Net keeps the file, or `source`.
        method, max_length, reconnector, dataset_json, progress: as in `refine`.

    Raises:
        FailedCases: if any case failed. Nothing is written then.
    """
    require_supported_nnunet()
    require_method(method)
    references = optional_path(references)
    if dataset is not None and source is None:
        origin = model_folder(dataset, trainer, plans, configuration)
        files, default_output = _cross_validation(origin, folds)
        if references is None:
            references = dataset_folder("nnUNet_preprocessed", dataset) / "gt_segmentations"
    elif dataset is None and source is not None and references is not None:
        origin = Path(source)
        files = find_cases(origin)
        default_output = origin if origin.is_dir() else origin.parent
    else:
        raise InputError(
            "Name a trained model with -d, or predictions with -i and their labels with -ref."
        )
    target = (optional_path(output) or default_output) / STEPS_FILE
    if images is None and dataset is not None:
        scans = _training_scans(files, dataset)
    else:
        scans = scans_of(files, optional_path(images))
    return _compare(
        files,
        scans,
        references,
        target,
        origin,
        progress,
        dataset_json=dataset_json,
        method=method,
        max_length=max_length,
        reconnector=reconnector,
    )


def choice_for_model(model: Path, folds: Sequence[str], progress: Progress) -> Path | None:
    """The `postprocessing.pkl` that `determine` chose for a trained model, if it can have one.

    Where the folds have held-out predictions and no choice yet, it is made now. It then goes into
    a folder of its own, so that nnU-Net's file stays as it is. Nobody has seen that choice, so it
    is never the largest component, which would delete all that lies beyond an occlusion.
    """
    predictions = [file for fold in folds for file in (model / f"fold_{fold}").glob("validation/*")]
    theirs, ours = (_choice_folder(model, folds, prefix) / STEPS_FILE for prefix in FOLDER_PREFIXES)
    for file in (theirs, ours):
        summary_file = file.with_suffix(".json")
        summary = read_json(summary_file) if file.exists() and summary_file.exists() else {}
        if "comparison" not in summary:
            continue
        judged = summary.get("predictions", {})
        if all(judged[one.name] == digest(one) for one in predictions if one.name in judged):
            return file
        log.warning(f"{file} was chosen on other validation predictions, and is left out.")
    if "all" in folds or not predictions:
        return None
    try:
        if not os.access(model, os.W_OK):
            raise InputError(
                f"{model} is read-only. Run `curvi determine -o`, and give -pp_pkl_file."
            )
        references = dataset_folder("nnUNet_preprocessed", model.parent.name) / "gt_segmentations"
        files, _ = _cross_validation(model, folds)
        log.info("Choosing the postprocessing on the validation predictions, once for this model.")
        scans = _training_scans(files, model.parent.name)
        return _compare(files, scans, references, ours, model, progress, tries_largest=False).file
    except InputError as error:
        log.warning(f"The postprocessing could not be chosen, so the defaults apply. {error}")
        return None


def _training_scans(files: dict[str, Path], dataset: int | str) -> dict[str, list[Path]]:
    try:
        return scans_of(files, dataset_folder("nnUNet_raw", dataset) / "imagesTr")
    except InputError as error:
        log.info(f"The choice is made without the images. {error}")
        return scans_of(files, None)


def _compare(
    files: dict[str, Path],
    scans: dict[str, list[Path]],
    references: Path,
    target: Path,
    origin: Path,
    progress: Progress,
    *,
    dataset_json: StrPath | None = None,
    method: str = "paths",
    max_length: float | None = None,
    reconnector: StrPath | None = None,
    tries_largest: bool = True,
) -> Postprocessing:
    truths = partners(files, references)
    schemas = SchemaLookup.find(optional_path(dataset_json), origin, references)
    batch = Batch(progress)
    masks = MaskSet([*files.values(), *truths.values()], schemas)
    spacing, present = _survey(files, masks, batch, reorients=_reader_reorients(origin))
    schema = masks.schema(present, origin)
    archives = {name: found for name, file in files.items() if (found := find_probabilities(file))}
    if len(archives) < len(files):
        archives = {}
        log.info(
            "Not every case has probabilities, so the choice is made without them. nnU-Net saves "
            "them with --npz in validation, and with --save_probabilities in prediction."
        )

    from nnunet_curvi.evaluation.reference import Reference
    from nnunet_curvi.evaluation.selection import Candidates, Trial
    from nnunet_curvi.postprocessing import write_steps
    from pnp_postprocess import Reconnector

    weights = None if reconnector is None else Reconnector.open(reconnector).content
    per_class = [
        Candidates(
            structure,
            spacing,
            method,
            tries_largest=tries_largest,
            max_length=max_length,
            reconnector=weights,
        )
        for structure in schema.structures
    ]

    def score_case(name: str) -> dict[Candidates, dict[str, Trial]]:
        reference = Reference(truths[name], masks, files[name], ignore=schema.ignore)
        mask = masks.read(files[name], reference.mask.image)
        probabilities = None
        if archive := archives.get(name):
            probabilities = aligned(read_probabilities(archive), mask, schema, archive)
        image = [on_grid(read_image(scan), reference.mask.image) for scan in scans[name]]
        case = Case(name, reference.mask.image.geometry, mask.labels, image, probabilities)
        return {candidates: candidates.score(case, reference) for candidates in per_class}

    with timed(f"Comparing on {len(files)} cases"):
        scored = batch.all(files, "Comparing", score_case).values()
    choices = {c.structure.name: c.choose([case[c] for case in scored]) for c in per_class}
    steps = [choice.step for choice in choices.values() if choice.step]
    comparison = {name: choice.comparison for name, choice in choices.items()}

    for copy in keep_earlier(target, target.with_suffix(".json")):
        log.info(f"The earlier file is kept as {copy}")
    write_steps(target, steps)
    write_json(
        target.with_suffix(".json"),
        {
            "postprocessing_fns": [step[0].__name__ for step in steps],
            "comparison": comparison,
            "predictions": {file.name: digest(file) for file in files.values()},
        },
    )
    return Postprocessing(target, {name: c.name for name, c in choices.items()}, comparison)


def _cross_validation(
    model: Path, wanted: Sequence[int | str] | None
) -> tuple[dict[str, Path], Path]:
    """The folds' validation predictions, and the folder where nnU-Net keeps their choice."""
    folds = chosen_folds(model, wanted, "validation")
    if "all" in folds:
        log.warning(
            "Fold `all` was trained on the cases that it is judged on, so expect lower scores on "
            "new ones."
        )
    files = {
        name: file
        for fold in folds
        for name, file in find_cases(model / f"fold_{fold}" / "validation").items()
    }
    return files, _choice_folder(model, folds, FOLDER_PREFIXES[0])


def _choice_folder(model: Path, folds: Sequence[str], prefix: str) -> Path:
    return model / f"{prefix}_folds_{'_'.join(folds)}"


def _reader_reorients(origin: Path) -> bool:
    """Whether nnU-Net turns these cases to RAS before it hands them to a stored step."""
    folder = origin.resolve() if origin.is_dir() else origin.resolve().parent
    plans = (folder.parents[1] if folder.name == "validation" else folder) / "plans.json"
    return plans.exists() and read_json(plans).get("image_reader_writer", "").endswith("Reorient")


def _survey(
    files: dict[str, Path], masks: MaskSet, batch: Batch, *, reorients: bool
) -> tuple[list[float], set[int]]:
    """The cases' median spacing in the axis order of nnU-Net's reader, and every label."""

    def read(name: str) -> tuple[np.ndarray, list[int]]:
        mask = masks.read(files[name])
        spacing = as_triple(mask.image.spacing, 1.0)
        if reorients and mask.image.affine is not None:
            from nibabel.orientations import io_orientation

            world_axes = io_orientation(mask.image.affine)[:, 0]  # of the file's x, y and z
            spacing = spacing[::-1][np.argsort(world_axes)][::-1]
        return spacing, mask.classes

    spacings, classes = zip(*batch.all(files, "Reading", read).values(), strict=True)
    return np.median(spacings, axis=0).tolist(), set().union(*classes)
