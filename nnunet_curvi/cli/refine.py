from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.cli.console import progress_bar


def refine(
    source: Annotated[Path, Option("-i", help="A segmentation, or a folder of them.")],
    output: flags.Output,
    images: flags.Images = None,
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
    from nnunet_curvi import pipelines

    pipelines.refine(
        source,
        output,
        images=images,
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
        masks_only=masks_only,
        change_maps=change_maps,
        report=report,
        dataset_json=dataset_json,
        device=device,
        num_parts=num_parts,
        part_id=part_id,
        progress=progress_bar,
    )
