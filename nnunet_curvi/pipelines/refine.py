"""`curvi refine`."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.discovery import find_cases, partners, without_suffix
from nnunet_curvi.io.formats.tiff import copy_spacing_file
from nnunet_curvi.io.log import timed
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.masks import field_of_view
from nnunet_curvi.io.output import OutputFormat, own_suffix
from nnunet_curvi.io.probabilities import aligned, find_probabilities, read_probabilities
from nnunet_curvi.io.scans import read_with_scans, scans_of
from nnunet_curvi.io.schema import SchemaLookup
from nnunet_curvi.io.stamps import stamp_of
from nnunet_curvi.pipelines.parts.arguments import Progress, StrPath, no_progress, optional_path
from nnunet_curvi.pipelines.parts.batch import Batch, share_of
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.results import RefinedCases
from nnunet_curvi.pipelines.parts.resuming import Record, record_of, run_once


def refine(
    source: StrPath,
    output: StrPath,
    *,
    images: StrPath | None = None,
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
    masks_only: bool = False,
    change_maps: bool = False,
    report: bool = False,
    dataset_json: StrPath | None = None,
    device: str = "cpu",
    num_parts: int = 1,
    part_id: int = 0,
    progress: Progress = no_progress,
) -> RefinedCases:
    """Reconnect segmentation files, and list all in `changes.csv` and `proposals.csv`.

    A case that an earlier call finished with the same inputs and settings is not redone.

    Args:
        source: a segmentation, or a folder of them. A case's `.npz` probabilities are used.
        output: a folder or, if `source` is a file, a file of the same format.
        images: the scans, as files or a folder of DICOM files per case. They are evidence for
            each bridge and the report's background, and a DICOM SEG needs them.
        output_format: "dicom-seg" or "seg.nrrd". Default: that of each segmentation.
        method: "paths" (the default), or "fbpd" for the paper's, whose result is the solver's own.
        strength: "gentle", "normal" (the default) or "strong".
        max_length: of a bridge, in mm, or pixels without a spacing. Default: 20 typical radii.
        min_confidence: below which an addition is only proposed. Default: the strength's.
        remove_specks: also delete the small components that nothing could join to a vessel.
        accept_proposals: also make the proposals within each class, possible findings included.
        labels: the vessel classes, by label or name, or `["all"]`. Needed if there are several.
        fov: masks of the field of view, outside which nothing changes.
        reconnector: a file from `export_reconnector`, in place of the shipped one.
        postprocessing: a `postprocessing.pkl` whose steps to run. `strength`, `max_length` and
            `reconnector` override what it stores.
        masks_only: ignore the probabilities.
        change_maps: also write a label map of the changes for each case.
        report: also write `report.html`.
        dataset_json: names the classes and regions. Default: the one beside the files.
        device: "cpu", "cuda" or "mps".
        num_parts, part_id: do one share of the cases, counted from 0.
        progress: wraps the loop over cases, as `tqdm.tqdm` does.

    Raises:
        FailedCases: if any case failed, once the others are written.
    """
    source = Path(source)
    images = optional_path(images)
    all_files = find_cases(source)
    files = share_of(all_files, num_parts, part_id)
    scans = scans_of(all_files, images)
    fov = optional_path(fov)
    fov_files = partners(all_files, fov)
    result_format = OutputFormat(output_format)
    destination = Destination(Path(output), source, images, fov)
    schemas = SchemaLookup.find(optional_path(dataset_json), source)
    masks = MaskSet(all_files.values(), schemas)

    from nnunet_curvi.pipelines.parts.refiner import Refiner
    from nnunet_curvi.pipelines.parts.writer import RefinementWriter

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
    writer = RefinementWriter(change_maps=change_maps, report=report)

    def refine_case(name: str) -> Record:
        file = files[name]
        suffix = result_format.suffix(own_suffix(file), scans[name])
        target = destination.image(without_suffix(file), suffix, [file, *scans[name]])
        archive = None if masks_only else find_probabilities(file)

        def work() -> Record:
            mask, channels = read_with_scans(masks, file, scans[name])
            schema = masks.schema(mask.classes, file)
            probabilities = None
            if archive:
                probabilities = aligned(read_probabilities(archive), mask, schema, archive)
            inside = field_of_view(fov_files.get(name), mask.image)
            case = Case(name, mask.image.geometry, mask.labels, channels, probabilities, inside)
            # Its mask alone must not overrule what was decided with the probabilities.
            is_final = record_of(file).get("settings") == refiner.fingerprint
            refinement = refiner.refine(case, schema, is_final=is_final)
            copy_spacing_file(file, target)
            like = result_format.applied_to(mask, schema, channels)
            return writer.write_case(refinement, target, like=like)

        inputs = [file, archive] if archive else [file]
        stamp = stamp_of([file, *scans[name], fov_files.get(name)])
        settings = (refiner.fingerprint, writer, output_format, schemas, stamp)
        return run_once(target, inputs, settings, work)

    batch = Batch(progress)
    with timed("Refinement"):
        records = batch.each(files, "Refining", refine_case)
        part = part_id if num_parts > 1 else None
        result = writer.write_run(records, destination, part, batch.failed)
    return batch.finish(result)
