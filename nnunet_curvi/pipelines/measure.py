"""`curvi measure`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.history import read_history
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.output import geometry_in_slicer
from nnunet_curvi.io.schema import SchemaLookup, Structure
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch
from nnunet_curvi.pipelines.parts.naming import ALL, named_structures
from nnunet_curvi.pipelines.parts.resuming import require_no_review_page
from pnp_postprocess.core.errors import InputError


@dataclass(frozen=True)
class Measurements:
    branches: list[dict[str, Any]]  # as in `branches.csv`
    cases: list[dict[str, Any]]  # as in `cases.csv`
    report: Path | None


def measure(
    source: StrPath,
    output: StrPath,
    *,
    labels: Sequence[int | str] | None = None,
    merge_classes: bool = False,
    dataset_json: StrPath | None = None,
    report: bool = True,
    progress: Progress = no_progress,
) -> Measurements:
    """Measure every branch of segmentation files, and write tables, centerlines and a report.

    Args:
        source: a segmentation, or a folder of them. In results of `refine`, `predict` and `apply`,
            each branch says how much of it was bridged.
        output: the folder for the results.
        labels: the classes to measure, by label or name. Default: all.
        merge_classes: measure those classes as one tree.
        dataset_json: names the classes and regions. Default: the one beside the files or, for
            a result, the one that it was refined with.
        report: write `report.html`.
        progress: as in `refine`.

    Raises:
        FailedCases: if any case failed, once the others are written.
    """
    source = Path(source)
    output = Path(output)
    files = find_cases(source)
    if output.is_file():
        raise InputError(f"{output} is a file. Give -o a folder.")
    if output.resolve() == (source if source.is_dir() else source.parent).resolve():
        raise InputError(
            f"{output} holds the segmentations, whose own report would be replaced. Give -o "
            "another folder."
        )
    if report:
        require_no_review_page(output / "report.html")
    schemas = SchemaLookup.find(optional_path(dataset_json), source)
    masks = MaskSet(files.values(), schemas)
    names = [str(label) for label in labels or [ALL]]

    from nnunet_curvi.io.changes import bridged_voxels
    from nnunet_curvi.measurement.label_maps import measure_structures
    from nnunet_curvi.measurement.writer import MeasurementWriter

    writer = MeasurementWriter(output, report)

    def measure_case(name: str) -> None:
        file = files[name]
        mask = masks.read(file, refuse_inverted=True)
        history = read_history(file)
        schema = masks.schema(mask.classes, file)
        is_named = schemas.described or mask.meanings
        if history and not is_named and set(mask.classes) <= history.schema.meanings.keys():
            schema = history.schema  # `refine` and `apply` leave no dataset.json with their masks
        structures = named_structures(names, schema, name)
        if merge_classes:
            merged = sorted({label for structure in structures for label in structure.labels})
            structures = [Structure("merged", tuple(merged), channel=0)]
        measurement = measure_structures(
            mask.labels,
            structures,
            geometry_in_slicer(mask.image),
            bridged_voxels(file, history) if history else None,
            in_patient=not mask.image.has_only_spacing,
        )
        writer.write_case(name, measurement)

    batch = Batch(progress)
    with timed("Measuring"):
        measured = batch.each(files, "Measuring", measure_case)
    page = writer.write_run(source, batch.failed) if measured else None
    return batch.finish(Measurements(writer.branches, writer.cases, page))
