from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.io.discovery import find_cases, suffix_of
from nnunet_curvi.io.log import timed
from nnunet_curvi.pipelines.shared.batch import Batch, Destination, Record, share_of


def refine(
    source: Annotated[Path, Option("-i", help="A segmentation, or a folder of them.")],
    output: flags.Output,
    strength: flags.Strength = None,
    max_length: flags.MaxLength = None,
    labels: flags.OnlyLabels = None,
    reconnector: flags.ReconnectorFile = None,
    postprocessing: flags.Postprocessing = None,
    masks_only: Annotated[bool, Option("--masks-only", help="Ignore .npz probabilities.")] = False,
    change_maps: flags.ChangeMaps = False,
    report: flags.Report = False,
    dataset_json: flags.DatasetJson = None,
    device: flags.Device = "cpu",
    num_parts: flags.NumParts = 1,
    part_id: flags.PartId = 0,
) -> None:
    """Reconnect segmentations, with each case's .npz probabilities where present.

    Example: curvi refine -i predictions -o refined --report
    """
    cases = share_of(find_cases(source), num_parts, part_id)
    destination = Destination(output, source)

    from nnunet_curvi.io.formats.tiff import copy_spacing_file
    from nnunet_curvi.io.masks import read_mask
    from nnunet_curvi.io.probabilities import aligned, read_probabilities
    from nnunet_curvi.io.schema import LabelSchema
    from nnunet_curvi.pipelines.shared.refiner import Refiner

    refiner = Refiner(
        strength, max_length, reconnector, postprocessing, labels or [], change_maps, report, device
    )
    described = LabelSchema.read(dataset_json) if dataset_json else LabelSchema.near(source)

    def refine_case(name: str) -> Record:
        path = cases[name]
        stem = path.name[: -len(suffix_of(path))]
        result = destination.image(stem, path.name.removeprefix(stem), [path])
        archives = (
            []
            if masks_only
            else [f for e in (".npz", ".NPZ") if (f := path.with_name(stem + e)).exists()]
        )

        def work() -> Record:
            mask = read_mask(path)
            schema = described or LabelSchema.of_classes(mask.classes)
            probabilities = (
                aligned(read_probabilities(archives[0]), mask, schema, archives[0])
                if archives
                else None
            )
            copy_spacing_file(path, result)
            return refiner.refine(name, mask, schema, probabilities, result)

        return destination.once(result, [path, *archives], (refiner.fingerprint, described), work)

    batch = Batch()
    with timed("Refinement"):
        refiner.conclude(
            batch.each(cases, "Refining", refine_case), destination, f".{part_id}" * (num_parts > 1)
        )
    batch.finish()
