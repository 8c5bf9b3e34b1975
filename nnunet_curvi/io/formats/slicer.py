"""3D Slicer's segmentations: NRRD files whose header describes each segment."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnunet_curvi.io.formats.itk import read_itk, write_itk
from nnunet_curvi.io.image import DicomSource, Image
from nnunet_curvi.io.segments import Segment, default_colour


def read_itk_or_slicer(path: Path) -> Image:
    """A segmentation is known by its header, whether or not its name ends in `.seg.nrrd`."""
    image = read_itk(path)
    layers = image.pixels if image.coloured else image.pixels[..., None]
    # A plain label map may have kept some keys of a segmentation, which then describe no layer.
    segments = _segments_in(image.header) if path.suffix.lower() == ".nrrd" else []
    if not segments or any(segment.layer >= layers.shape[-1] for segment in segments):
        return image
    return segmentation_image(path, layers, image.affine, segments, header=image.header)


def _segments_in(header: Mapping[str, str]) -> list[Segment]:
    """Before Slicer 4.11, each segment had the value 1 in a layer of its own."""
    numbers = {int(found[1]) for key in header if (found := re.match(r"Segment(\d+)_", key))}
    segments = []
    for number in sorted(numbers):
        value = int(header.get(f"Segment{number}_LabelValue", 1))
        layer = int(header.get(f"Segment{number}_Layer", number))
        colour = header.get(f"Segment{number}_Color")
        red, green, blue = map(float, colour.split()) if colour else default_colour(number + 1)
        name = header.get(f"Segment{number}_Name") or f"Segment_{number + 1}"
        segments.append(Segment(name, value, layer, (red, green, blue)))
    return segments


def segmentation_image(
    path: Path,
    layers: np.ndarray,
    affine: np.ndarray | None,
    segments: Sequence[Segment],
    dicom: DicomSource | None = None,
    header: Mapping[str, str] | None = None,
) -> Image:
    """An image of layers, which is written as a `.seg.nrrd` with the other keys of `header`."""
    kept = dict(header or {})

    def encode(pixels: np.ndarray, to: Path) -> None:
        volume = pixels.reshape(-1, *pixels.shape[-3:])  # Slicer's segmentations are always 3D
        keys = _with_segments(kept, volume, segments)
        write_itk(volume if volume.shape[-1] > 1 else volume[..., 0], 3, affine, keys, to)

    return Image(
        path, layers, encode, True, affine=affine, segments=segments, dicom=dicom, header=kept
    )


def _with_segments(
    header: Mapping[str, str], layers: np.ndarray, segments: Sequence[Segment]
) -> dict[str, str]:
    keys = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        **{f"Segment{number}_ID": f"Segment_{number + 1}" for number in range(len(segments))},
        **header,
    }
    for number, segment in enumerate(segments):
        keys |= {
            f"Segment{number}_Name": segment.name,
            f"Segment{number}_LabelValue": str(segment.value),
            f"Segment{number}_Layer": str(segment.layer),
            f"Segment{number}_Color": " ".join(f"{share:g}" for share in segment.colour),
            f"Segment{number}_Extent": _extent(layers[..., segment.layer] == segment.value),
        }
    return keys


def _extent(mask: np.ndarray) -> str:
    """The first and last index along x, y and z. Slicer may drop whatever lies outside."""
    if not mask.any():
        return "0 -1 0 -1 0 -1"
    filled = (np.flatnonzero(mask.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2)))
    return " ".join(f"{indices[0]} {indices[-1]}" for indices in filled)
