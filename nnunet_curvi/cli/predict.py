from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.io.discovery import find_channels, partners
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import copy_file
from nnunet_curvi.nnunet.folders import chosen_folds, model_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.shared.batch import Batch, Destination, Record, guarded, share_of
from pnp_postprocess.core.errors import InputError


def predict(
    source: Annotated[Path, Option("-i", help="An image, or a folder of them.")],
    output: flags.Output,
    dataset: flags.Dataset,
    configuration: flags.Configuration = None,
    trainer: flags.Trainer = None,
    plans: flags.Plans = None,
    folds: flags.Folds = None,
    checkpoint: Annotated[str, Option("-chk")] = "checkpoint_final.pth",
    step_size: Annotated[float, Option("-step_size", min=0.01, max=1)] = 0.5,
    disable_tta: Annotated[
        bool, Option("--disable_tta", help="Predict without mirroring.")
    ] = False,
    previous_stage: Annotated[
        Path | None, Option("-prev_stage_predictions", help="For a cascade.")
    ] = None,
    strength: flags.Strength = None,
    max_length: flags.MaxLength = None,
    labels: flags.OnlyLabels = None,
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
    require_supported_nnunet()
    cases = share_of(find_channels(source), num_parts, part_id)
    destination = Destination(output, source, previous_stage)
    folder = model_folder(dataset, trainer, plans, configuration)
    folds = chosen_folds(folder, folds, checkpoint)
    coarse = (
        partners({name: files[0] for name, files in cases.items()}, previous_stage)
        if previous_stage
        else {}
    )

    with timed("Loading the model"):
        import torch

        from nnunet_curvi.io.probabilities import aligned
        from nnunet_curvi.io.schema import LabelSchema
        from nnunet_curvi.nnunet.model import Model
        from nnunet_curvi.pipelines.shared.refiner import Refiner

        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        refiner = Refiner(
            strength,
            max_length,
            reconnector,
            postprocessing,
            labels or [],
            change_maps,
            report,
            device,
        )
        model = Model(
            folder, folds, checkpoint, device=device, mirroring=not disable_tta, step_size=step_size
        )
        schema = LabelSchema.read(folder / "dataset.json")
    if model.is_cascade != bool(previous_stage):
        raise InputError("A cascade needs -prev_stage_predictions, and no other model takes them.")
    weights = [folder / f"fold_{fold}" / checkpoint for fold in folds]

    def predict_case(name: str) -> Record:
        result = destination.image(name, model.suffix, cases[name])

        def work() -> Record:
            mask, probabilities = model.predict(cases[name], coarse.get(name))
            with guarded(destination.folder / "unrefined" / result.name) as file:
                mask.write(mask.labels, file)
            return refiner.refine(
                name, mask, schema, aligned(probabilities, mask, schema, cases[name][0]), result
            )

        inputs = [*cases[name], *weights, *filter(None, [coarse.get(name)])]
        return destination.once(result, inputs, (refiner.fingerprint, step_size, disable_tta), work)

    batch = Batch()
    with timed("Prediction and refinement"):
        refiner.conclude(
            batch.each(cases, "Predicting", predict_case),
            destination,
            f".{part_id}" * (num_parts > 1),
        )
    if not destination.file:
        for name in ("dataset.json", "plans.json"):  # as nnU-Net leaves them, for later commands
            copy_file(folder / name, destination.folder / "unrefined" / name)
    batch.finish()
