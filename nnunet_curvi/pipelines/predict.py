"""`curvi predict`."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.discovery import case_name, find_channels, first_channels, partners
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.masks import field_of_view
from nnunet_curvi.io.output import OutputFormat
from nnunet_curvi.io.probabilities import aligned
from nnunet_curvi.io.safely import copy_file
from nnunet_curvi.io.schema import LabelSchema
from nnunet_curvi.io.stamps import stamp_of
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT, chosen_folds, model_folders
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.determine import choice_for_model
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch, share_of
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.results import RefinedCases
from nnunet_curvi.pipelines.parts.resuming import Record, guarded, run_once
from pnp_postprocess.core.errors import InputError


def predict(
    source: StrPath,
    output: StrPath,
    dataset: int | str | None = None,
    *,
    model: StrPath | Sequence[StrPath] | None = None,
    configuration: str | Sequence[str] | None = None,
    trainer: str | Sequence[str] | None = None,
    plans: str | Sequence[str] | None = None,
    folds: Sequence[int | str] | None = None,
    checkpoint: str = FINAL_CHECKPOINT,
    step_size: float = 0.5,
    disable_tta: bool = False,
    save_probabilities: bool = False,
    previous_stage: StrPath | None = None,
    output_format: str | None = None,
    method: str | None = None,
    strength: str | None = None,
    max_length: float | None = None,
    min_confidence: float | None = None,
    remove_specks: bool = False,
    accept_proposals: bool = False,
    labels: Sequence[int | str] | None = None,
    fov: StrPath | None = None,
    reconnector: StrPath | None = None,
    postprocessing: StrPath | None = None,
    change_maps: bool = False,
    report: bool = False,
    device: str | None = None,
    num_parts: int = 1,
    part_id: int = 0,
    progress: Progress = no_progress,
) -> RefinedCases:
    """Predict with a trained nnU-Net model, and reconnect the result with its probabilities.

    A single model is refined as `determine` chose for it, unless an argument says how to refine.
    If it has held-out validation predictions and no such choice yet, that is made first.

    The predictions before refinement go to the subfolder `unrefined`. The arguments that are not
    listed here are those of `refine`.

    Args:
        source: an image or a DICOM series, or a folder of them.
        output: a folder or, if `source` is a file, a file in the model's format.
        dataset: the number or name of the dataset that the model was trained on.
        model: a model's folder in place of `dataset`, or several for an ensemble.
        configuration, trainer, plans: needed where several models were trained. Lists name an
            ensemble, model by model; a single name holds for all its models.
        folds: such as `[0, 1]` or `["all"]`. Default: those trained.
        checkpoint: the name of the weights' file in each fold.
        step_size: of the sliding window, as a share of the patch.
        disable_tta: predict without mirroring.
        save_probabilities: write nnU-Net's `.npz` and `.pkl` beside each unrefined prediction.
        previous_stage: for a cascade, the predictions of its first stage.
        device: "cpu", "cuda" or "mps". Default: cuda if there is one.

    Raises:
        FailedCases: if any case failed, once the others are written.
    """
    require_supported_nnunet()
    if not 0 < step_size <= 1:
        raise InputError(f"The step size must be above 0 and at most 1, not {step_size}.")
    source = Path(source)
    previous_stage = optional_path(previous_stage)
    channels = share_of(find_channels(source), num_parts, part_id)
    fov = optional_path(fov)
    fov_files = partners(first_channels(channels), fov)
    result_format = OutputFormat(output_format)
    destination = Destination(Path(output), source, previous_stage, fov)
    unrefined = destination.folder / "unrefined"
    folders = model_folders(model, dataset, trainer, plans, configuration)
    members = {folder: chosen_folds(folder, folds, checkpoint) for folder in folders}
    coarse = partners(first_channels(channels), previous_stage)

    own_settings = (method, strength, min_confidence, labels, reconnector, postprocessing)
    if len(members) == 1 and not accept_proposals and all(value is None for value in own_settings):
        postprocessing = choice_for_model(folders[0], members[folders[0]], progress)
        if postprocessing:
            log.info(f"Refining as {postprocessing} says.")

    with timed("Loading the model"):
        import torch

        from nnunet_curvi.nnunet.model import Model
        from nnunet_curvi.pipelines.parts.refiner import Refiner
        from nnunet_curvi.pipelines.parts.writer import RefinementWriter

        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        refiner = Refiner(
            method=method,
            strength=strength,
            max_length=max_length,
            min_confidence=min_confidence,
            remove_specks=remove_specks,
            accept_proposals=accept_proposals,
            labels=labels,
            reconnector=reconnector,
            postprocessing=postprocessing,
            device=device,
        )
        ensemble = Model(
            members,
            checkpoint,
            device=device,
            mirroring=not disable_tta,
            step_size=step_size,
        )
    if ensemble.is_cascade != bool(previous_stage):
        raise InputError("A cascade needs -prev_stage_predictions, and no other model takes them.")
    schema = LabelSchema.read(folders[0] / "dataset.json")
    writer = RefinementWriter(change_maps=change_maps, report=report)
    weights = [
        folder / f"fold_{fold}" / checkpoint for folder in members for fold in members[folder]
    ]
    settings = (
        refiner.fingerprint,
        writer,
        output_format,
        step_size,
        disable_tta,
        save_probabilities,
    )

    def predict_case(name: str) -> Record:
        suffix = result_format.suffix(ensemble.suffix, channels[name])
        target = destination.image(name, suffix, channels[name])

        def work() -> Record:
            prediction = ensemble.predict(channels[name], coarse.get(name))
            mask = prediction.mask
            with guarded(unrefined / (case_name(target) + ensemble.suffix)) as file:
                mask.write(mask.labels, file)
            for suffix, write in (
                (".npz", prediction.write_probabilities),
                (".pkl", prediction.write_properties),
            ):
                file = unrefined / (case_name(target) + suffix)
                if save_probabilities or file.exists():  # an earlier one would not match the mask
                    with guarded(file):
                        write(file)
            probabilities = aligned(prediction.probabilities, mask, schema, channels[name][0])
            inside = field_of_view(fov_files.get(name), mask.image)
            case = Case(
                name, mask.image.geometry, mask.labels, prediction.scans, probabilities, inside
            )
            like = result_format.applied_to(mask, schema, prediction.scans)
            return writer.write_case(refiner.refine(case, schema), target, like=like)

        scans = stamp_of([*channels[name], coarse.get(name), fov_files.get(name)])
        return run_once(target, weights, (settings, scans), work)

    batch = Batch(progress)
    with timed("Prediction and refinement"):
        records = batch.each(channels, "Predicting", predict_case)
        part = part_id if num_parts > 1 else None
        result = writer.write_run(records, destination, part, batch.failed)
    if not destination.file:
        for name in ("dataset.json", "plans.json"):  # as nnU-Net leaves them, for later commands
            copy_file(folders[0] / name, unrefined / name)
    return batch.finish(result)
