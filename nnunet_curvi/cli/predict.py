from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import progress_bar
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT

NAMES_MODELS = "Needed if several were trained. Repeat it for an ensemble."


def predict(
    source: Annotated[Path, Option("-i", help="An image or DICOM series, or a folder of them.")],
    output: flags.Output,
    dataset: flags.ModelDataset = None,
    model: Annotated[
        list[Path] | None, Option("-m", help="Or a model's folder. Repeat it for an ensemble.")
    ] = None,
    configuration: Annotated[list[str] | None, Option("-c", help=NAMES_MODELS)] = None,
    trainer: Annotated[list[str] | None, Option("-tr", help=NAMES_MODELS)] = None,
    plans: Annotated[list[str] | None, Option("-p", help=NAMES_MODELS)] = None,
    folds: flags.Folds = None,
    checkpoint: Annotated[str, Option("-chk")] = FINAL_CHECKPOINT,
    step_size: Annotated[float, Option("-step_size", min=0.01, max=1)] = 0.5,
    disable_tta: Annotated[
        bool, Option("--disable_tta", help="Predict without mirroring.")
    ] = False,
    save_probabilities: Annotated[
        bool, Option("--save_probabilities", help="Also write nnU-Net's .npz files to `unrefined`.")
    ] = False,
    previous_stage: Annotated[
        Path | None, Option("-prev_stage_predictions", help="For a cascade.")
    ] = None,
    output_format: flags.OutputFormat = None,
    method: flags.Method = None,
    strength: flags.Strength = None,
    max_length: flags.MaxLength = None,
    min_confidence: flags.MinConfidence = None,
    remove_specks: flags.RemoveSpecks = False,
    accept_proposals: flags.AcceptProposals = False,
    labels: flags.OnlyLabels = None,
    fov: flags.FieldOfView = None,
    reconnector: flags.ReconnectorFile = None,
    postprocessing: flags.Postprocessing = None,
    change_maps: flags.ChangeMaps = False,
    report: flags.Report = False,
    device: Annotated[
        flags.DeviceName | None, Option("-device", help="Default: cuda if there is one.")
    ] = None,
    num_parts: flags.NumParts = 1,
    part_id: flags.PartId = 0,
) -> None:
    """Predict with a trained nnU-Net model, and reconnect the result with its probabilities.

    The predictions before refinement go to the subfolder `unrefined`.

    Example: curvi predict -i images -o refined -d 1 --report
    """
    from nnunet_curvi import pipelines

    pipelines.predict(
        source,
        output,
        dataset,
        model=model,
        configuration=configuration,
        trainer=trainer,
        plans=plans,
        folds=folds,
        checkpoint=checkpoint,
        step_size=step_size,
        disable_tta=disable_tta,
        save_probabilities=save_probabilities,
        previous_stage=previous_stage,
        output_format=output_format,
        method=method,
        strength=strength,
        max_length=max_length,
        min_confidence=min_confidence,
        remove_specks=remove_specks,
        accept_proposals=accept_proposals,
        labels=labels,
        fov=fov,
        reconnector=reconnector,
        postprocessing=postprocessing,
        change_maps=change_maps,
        report=report,
        device=device,
        num_parts=num_parts,
        part_id=part_id,
        progress=progress_bar,
    )
