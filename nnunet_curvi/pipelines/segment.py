"""`curvi segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

import pnp_postprocess
from nnunet_curvi.io.conversion import lossless_suffix, write_lossless
from nnunet_curvi.io.discovery import BITMAP_SUFFIXES, find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.log import log, timed
from nnunet_curvi.io.masks import labels_on_grid
from nnunet_curvi.io.stamps import stamp_of
from nnunet_curvi.pipelines.parts.arguments import (
    Progress,
    StrPath,
    no_progress,
    optional_path,
    require_device,
)
from nnunet_curvi.pipelines.parts.batch import Batch, share_of
from nnunet_curvi.pipelines.parts.destination import Destination
from nnunet_curvi.pipelines.parts.resuming import Record, run_once
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from pnp_postprocess.unsupervised.polarity import Polarity

WHITE = 255
NEARLY_EMPTY = 1e-4  # of the image. A wrong polarity is the usual cause.


def segment(
    source: StrPath,
    output: StrPath,
    *,
    fov: StrPath | None = None,
    structures: Literal["auto", "bright", "dark"] = "auto",
    tv_only: bool = False,
    reconnector: StrPath | None = None,
    device: str = "cpu",
    num_parts: int = 1,
    part_id: int = 0,
    progress: Progress = no_progress,
) -> dict[str, Path]:
    """Segment thin structures in image files, without labels. Returns each case's mask file.

    Args:
        source: an image or a DICOM series, or a folder of them.
        output: a folder or, if `source` is a file, a file.
        fov: masks of the field of view. Nothing outside is looked at or marked.
        structures: whether they are brighter or darker than their background.
        tv_only: total variation alone, without reconnecting.
        reconnector, device, num_parts, part_id, progress: as in `refine`.

    Raises:
        FailedCases: if any case failed, once the others are written.
    """
    source = Path(source)
    fov = optional_path(fov)
    weights = optional_path(reconnector)
    files = share_of(find_cases(source, scans=True), num_parts, part_id)
    destination = Destination(Path(output), source, fov)
    fov_files = partners(files, fov)
    require_device(device)
    prior = pnp_postprocess.Reconnector.open(weights) if weights else None

    guesses: dict[str, list[str]] = {}  # the cases by their guessed polarity

    def segment_case(name: str) -> Path:
        image = read_image(files[name])
        if image.multichannel:
            raise InputError(
                f"{image.path} has {image.pixels.shape[-1]} channels. Save the one that shows the "
                "structures as a file of its own."
            )
        suffix = lossless_suffix(image)
        inputs = [file for file in (files[name], fov_files.get(name), weights) if file]
        target = destination.image(name, suffix, inputs)

        def work() -> Record:
            record = {}

            def tell(polarity: "Polarity") -> None:
                _log_polarity(target.name, polarity)
                if polarity.guessed:
                    record["guess"] = polarity.structures

            with timed(target.name):
                mask = pnp_postprocess.segment(
                    image.intensities(),
                    labels_on_grid(fov_files[name], image) if fov else np.ones(image.shape, bool),
                    structures=structures,
                    spacing=image.spacing,
                    tv_only=tv_only,
                    reconnector=prior,
                    device=device,
                    on_polarity=tell,
                )
                if mask.mean() < NEARLY_EMPTY:
                    log.warning(
                        f"{target.name} is empty or nearly so. If the image shows vessels, say "
                        "whether they are bright or dark with --structures."
                    )
                # White shows in an image viewer; volumes open as label maps.
                is_bitmap = suffix in BITMAP_SUFFIXES and mask.ndim == 2
                write_lossless(mask * np.uint8(WHITE if is_bitmap else 1), image, target)
            return record

        done = run_once(target, [], (structures, tv_only, stamp_of(inputs)), work)
        if "guess" in done:
            guesses.setdefault(done["guess"], []).append(name)
        return target

    batch = Batch(progress)
    masks = batch.each(files, "Segmenting", segment_case)
    if len(guesses) > 1:
        (rare, few), (usual, _) = sorted(guesses.items(), key=lambda guess: len(guess[1]))
        log.warning(
            f"The structures were taken to be {rare} in {', '.join(few)}, and {usual} in the rest. "
            "If all images are of one kind, say which with --structures."
        )
    return batch.finish(masks)


def _log_polarity(name: str, polarity: "Polarity") -> None:
    """Every guess is told: even a clear one is wrong if the stronger lines are not those wanted."""
    advice = f"For the {polarity.opposite} ones, pass --structures {polarity.opposite}."
    if polarity.doubt:
        log.warning(f"{name}: {polarity.doubt} {advice}")
    elif polarity.guessed:
        log.info(f"{name}: marking the {polarity.structures} lines, which are stronger. {advice}")
