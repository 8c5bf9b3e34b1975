import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import out, print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import keep_earlier, write_json
from nnunet_curvi.nnunet.folders import chosen_folds, dataset_folder, model_folder
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.pipelines.shared.batch import Batch
from pnp_postprocess.core.errors import InputError

SHOWN = ("dice", "cldice", "reach", "b0_error", "new_right", "lost")


def _cross_validation(model: Path, wanted: list[str] | None) -> tuple[dict[str, Path], Path]:
    """The folds' validation predictions, and the folder where nnU-Net keeps their choice."""
    folds = chosen_folds(model, wanted, "validation")
    if "all" in folds:
        out.print(
            "Fold `all` was trained on the cases that it is judged on, so expect lower scores on "
            "new ones."
        )
    cases = {
        name: path
        for fold in folds
        for name, path in find_cases(model / f"fold_{fold}" / "validation").items()
    }
    return cases, model / f"crossval_results_folds_{'_'.join(folds)}"


def determine(
    dataset: Annotated[str | None, Option("-d", help="The dataset of a trained model.")] = None,
    configuration: flags.Configuration = None,
    trainer: flags.Trainer = None,
    plans: flags.Plans = None,
    folds: flags.Folds = None,
    source: Annotated[
        Path | None, Option("-i", help="Or a folder of predictions, with -ref.")
    ] = None,
    references: Annotated[Path | None, Option("-ref", help="The reference label maps.")] = None,
    output: Annotated[
        Path | None, Option("-o", help="A folder. Default: where nnU-Net keeps the file.")
    ] = None,
    max_length: flags.MaxLength = None,
    reconnector: flags.ReconnectorFile = None,
    dataset_json: flags.DatasetJson = None,
) -> None:
    """Choose each class's postprocessing on cross-validation, and write postprocessing.pkl.

    Example: curvi determine -d 1 -c 2d -tr SSLHTCTrainer
    """
    require_supported_nnunet()
    if dataset and not source:
        home = model_folder(dataset, trainer, plans, configuration)
        cases, usual = _cross_validation(home, folds)
        references = (
            references or dataset_folder("nnUNet_preprocessed", dataset) / "gt_segmentations"
        )
    elif source and references and not dataset:
        home, cases, usual = (
            source,
            find_cases(source),
            source if source.is_dir() else source.parent,
        )
    else:
        raise InputError(
            "Name a trained model with -d, or predictions with -i and their labels with -ref."
        )
    truths, target = partners(cases, references), (output or usual) / "postprocessing.pkl"

    import numpy as np

    from nnunet_curvi.evaluation import selection as choosing
    from nnunet_curvi.evaluation.metrics import Metrics, mean_metrics
    from nnunet_curvi.evaluation.reference import Reference
    from nnunet_curvi.io.masks import labels_on_grid, read_mask
    from nnunet_curvi.io.schema import LabelSchema
    from nnunet_curvi.postprocessing import Step, write_steps
    from pnp_postprocess.core.grid import as_triple
    from pnp_postprocess.reconnector.trained import Reconnector

    def survey(name: str) -> tuple[np.ndarray, list[int]]:
        mask = read_mask(cases[name])
        return as_triple(mask.image.spacing, 1.0), mask.classes

    batch = Batch()
    surveyed = batch.each(cases, "Reading", survey).values()
    batch.finish()
    spacing = np.median([edges for edges, _ in surveyed], axis=0).tolist()
    schema = LabelSchema.read(dataset_json) if dataset_json else LabelSchema.near(home, references)
    schema = schema or LabelSchema.of_classes(
        {label for _, classes in surveyed for label in classes}
    )
    settings = {
        "max_length": max_length,
        "reconnector": reconnector and Reconnector.open(reconnector).content,
    }
    candidates = {s: choosing.candidates(s, spacing, **settings) for s in schema.structures}

    def try_case(name: str) -> dict[Any, dict[str, Metrics]]:
        reference = Reference(truths[name], ignore=schema.ignore)
        labels = labels_on_grid(cases[name], reference.mask.image)
        return {
            s: dict(choosing.try_each(steps, s, labels, reference))
            for s, steps in candidates.items()
        }

    with timed(f"Comparing on {len(cases)} cases"):
        tried = batch.each(cases, "Comparing", try_case).values()
    batch.finish()
    chosen: list[Step] = []
    comparison: dict[str, list[dict[str, Any]]] = {}
    for structure, steps in candidates.items():
        scores = {name: mean_metrics([case[structure][name] for case in tried]) for name in steps}
        best = choosing.choose(scores)
        chosen += filter(None, [steps[best]])
        rows = comparison[structure.name] = []
        for name, score in scores.items():
            verdict = steps[name] and choosing.objection(score, scores[choosing.NOTHING])
            rows.append(
                {
                    "candidate": name,
                    **{key: score[key] for key in SHOWN},
                    "verdict": "CHOSEN" if name == best else verdict or "",
                }
            )
        print_table(f"Class {structure.name}", rows)
    for copy in keep_earlier(target, target.with_suffix(".json")):
        out.print(f"The earlier file is kept as {copy}")
    write_steps(target, chosen)
    write_json(
        target.with_suffix(".json"),
        {"postprocessing_fns": [step[0].__name__ for step in chosen], "comparison": comparison},
    )
    out.print(
        "Next:\n  nnUNetv2_apply_postprocessing -i PREDICTIONS -o REFINED -pp_pkl_file "
        f"{shlex.quote(str(target))}"
    )
