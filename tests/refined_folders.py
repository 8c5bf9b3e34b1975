"""Refined folders whose changes are drawn by the test, and so depend on no network."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.case import Case
from nnunet_curvi.io.discovery import case_name
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.schema import LabelSchema
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.refiner import Refinement
from nnunet_curvi.pipelines.parts.resuming import run_once
from nnunet_curvi.pipelines.parts.writer import RefinementWriter
from pnp_postprocess import Change


def bridge(start, stop, label=1, confidence=0.9, reason="a gap"):
    """A straight line between two voxels, which it does not write."""
    steps = np.abs(np.subtract(stop, start)).max()
    path = np.rint(np.linspace(start, stop, steps + 1)).astype(int)
    return Change(
        "bridge", path[1:-1], path[steps // 2], path, float(steps), 0.1, label, confidence, reason
    )


def write_refined(file, made=(), proposals=(), *, scan=None, probabilities=None, **options):
    """Write the folder `refined` as if refinement had found these changes in a mask's file."""
    mask, target = read_mask(Path(file)), Path("refined", Path(file).name)
    schema = LabelSchema.of_classes(mask.classes)
    scans = [read_image(Path(scan))] if scan else []
    case = Case(case_name(target), mask.image.geometry, mask.labels, scans, probabilities)

    def with_classes(changes):
        labels = [change.label or mask.labels[tuple(change.position)] for change in changes]
        owners = [schema.structures[mask.classes.index(label)] for label in labels]
        return list(zip(owners, changes, strict=True))

    refinement = Refinement(case, mask.labels, schema, settings="drawn", options={})
    refinement.apply(with_classes(made))
    refinement.proposals += with_classes(proposals)
    writer = RefinementWriter(**{"change_maps": False, "report": False} | options)
    settings = [change.id for change in made], [change.id for change in proposals], writer
    record = run_once(
        target, [Path(file)], settings, lambda: writer.write_case(refinement, target, like=mask)
    )
    writer.write_run({case.name: record}, Destination(target.parent, Path(file)), None)
    return record
