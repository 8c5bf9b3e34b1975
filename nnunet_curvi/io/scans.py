"""The scans that belong to masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnunet_curvi.io.discovery import find_channels, first_channels, paired
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.mask_set import MaskSet
from nnunet_curvi.io.masks import Mask
from nnunet_curvi.io.placement import on_grid


def scans_of(cases: Mapping[str, Path], source: Path | None) -> dict[str, list[Path]]:
    """Each case's channels in `source`, as files or DICOM folders. Without a source, none."""
    if source is None:
        return {name: [] for name in cases}
    channels = find_channels(source)
    by_first = {files[0]: files for files in channels.values()}
    firsts = paired(cases, first_channels(channels), source)
    return {name: by_first[first] for name, first in firsts.items()}


def read_with_scans(masks: MaskSet, file: Path, scans: Sequence[Path]) -> tuple[Mask, list[Image]]:
    """A mask and its scans on one grid: the mask's, or the scans' for a cropped segmentation."""
    images = [read_image(scan) for scan in scans]
    mask = masks.read(file)
    if images and mask.image.segments:
        mask = masks.read(file, images[0])
    return mask, [on_grid(image, mask.image) for image in images]
