"""The mask that a result was made from, ready to be written with other changes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.history import History
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.output import OutputFormat
from nnunet_curvi.io.placement import on_grid


def unrefined_mask(
    file: Path, history: History, result_format: OutputFormat, series: Sequence[Path]
) -> Mask:
    """Its `write` gives `result_format` or, by default, the format and header of `file`."""
    image = read_image(file)
    if history.pixels is not None:
        pixels = image.reshaped(history.labels.shape).pixels.copy()
        pixels[history.edited] = history.pixels
        image = replace(image, pixels=pixels)
    else:  # the result was converted from the input's format, and so is this one
        result_format = OutputFormat(
            result_format.name or ("dicom-seg" if image.dicom else "seg.nrrd")
        )
        image = replace(
            image,
            pixels=history.labels,
            coloured=False,
            affine=history.geometry.affine if image.dicom else image.affine,  # a SEG is cropped
            segments=image.segments if result_format.name == "dicom-seg" else (),
        )
    as_dicom = result_format.name == "dicom-seg"
    scans = [on_grid(read_image(series[0]), image)] if as_dicom else []
    classes = sorted(set(history.run_lengths[0].tolist()) - {0})
    return result_format.applied_to(Mask(image, history.labels, classes), history.schema, scans)
