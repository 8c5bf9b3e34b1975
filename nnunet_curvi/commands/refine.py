from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.batch import Batch, Destination, Record, share_of
from nnunet_curvi.commands import flags
from nnunet_curvi.console import stage
from nnunet_curvi.io.cases import ending_of, find_cases
from nnunet_curvi.io.safely import copy_file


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

    from nnunet_curvi.io.formats import spacing_file
    from nnunet_curvi.io.masks import read_mask
    from nnunet_curvi.io.probabilities import aligned, read_probabilities
    from nnunet_curvi.io.schema import Scheme
    from nnunet_curvi.refining import Refiner

    refiner = Refiner(
        strength, max_length, reconnector, postprocessing, labels or [], change_maps, report, device
    )
    described = Scheme.read(dataset_json) if dataset_json else Scheme.near(source)

    def refine_case(name: str) -> Record:
        path = cases[name]
        stem = path.name[: -len(ending_of(path))]
        result = destination.image(stem, path.name.removeprefix(stem), [path])
        archives = (
            []
            if masks_only
            else [f for e in (".npz", ".NPZ") if (f := path.with_name(stem + e)).exists()]
        )

        def work() -> Record:
            mask = read_mask(path)
            scheme = described or Scheme.of_classes(mask.classes)
            probabilities = (
                aligned(read_probabilities(archives[0]), mask, scheme, archives[0])
                if archives
                else None
            )
            if ending_of(path).startswith(".tif") and spacing_file(path).exists():
                copy_file(spacing_file(path), spacing_file(result))
            return refiner.refine(name, mask, scheme, probabilities, result)

        return destination.once(result, [path, *archives], (refiner.fingerprint, described), work)

    batch = Batch()
    with stage("Refinement"):
        refiner.conclude(
            batch.each(cases, "Refining", refine_case), destination, f".{part_id}" * (num_parts > 1)
        )
    batch.finish()
