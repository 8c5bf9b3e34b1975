import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import print_next, print_table, progress_bar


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
    images: flags.Images = None,
    output: Annotated[
        Path | None, Option("-o", help="A folder. Default: where nnU-Net keeps the file.")
    ] = None,
    method: flags.Method = None,
    max_length: flags.MaxLength = None,
    reconnector: flags.ReconnectorFile = None,
    dataset_json: flags.DatasetJson = None,
) -> None:
    """Choose each class's postprocessing on cross-validation, and write postprocessing.pkl.

    Example: curvi determine -d 1 -c 2d -tr SSLHTCTrainer
    """
    from nnunet_curvi import pipelines

    result = pipelines.determine(
        dataset,
        configuration=configuration,
        trainer=trainer,
        plans=plans,
        folds=folds,
        source=source,
        references=references,
        images=images,
        output=output,
        method=method or "paths",
        max_length=max_length,
        reconnector=reconnector,
        dataset_json=dataset_json,
        progress=progress_bar,
    )
    for name, rows in result.comparison.items():
        print_table(f"Class {name}", rows)
    file = shlex.quote(str(result.file))
    print_next(f"nnUNetv2_apply_postprocessing -i PREDICTIONS -o REFINED -pp_pkl_file {file}")
