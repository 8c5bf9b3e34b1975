from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from nnunet_curvi.cli import flags
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.log import timed
from nnunet_curvi.pipelines.shared.batch import Batch, Destination, Record, share_of


def segment(
    source: Annotated[Path, Option("-i", help="An image, or a folder of them.")],
    output: flags.Output,
    fov: flags.FieldOfView = None,
    structures: Annotated[
        Literal["auto", "bright", "dark"], Option(help="Against their background.")
    ] = "auto",
    tv_only: Annotated[
        bool, Option("--tv-only", help="Total variation alone, without reconnecting.")
    ] = False,
    reconnector: flags.ReconnectorFile = None,
    device: flags.Device = "cpu",
    num_parts: flags.NumParts = 1,
    part_id: flags.PartId = 0,
) -> None:
    """Segment thin structures without labels or training.

    Example: curvi segment -i images -o masks --fov fields_of_view
    """
    cases = share_of(find_cases(source), num_parts, part_id)
    destination, fields = Destination(output, source, fov), partners(cases, fov) if fov else {}

    import numpy as np

    import pnp_postprocess
    from nnunet_curvi.io.conversion import lossless_suffix, write_lossless
    from nnunet_curvi.io.formats import read_image
    from nnunet_curvi.io.masks import labels_on_grid
    from nnunet_curvi.pipelines.shared.devices import require_device

    require_device(device)
    prior = pnp_postprocess.Reconnector.open(reconnector) if reconnector else None

    def segment_case(name: str) -> Record:
        image, inputs = (
            read_image(cases[name]),
            list(filter(None, (cases[name], fields.get(name), reconnector))),
        )
        result = destination.image(name, lossless_suffix(image), inputs)

        def work() -> Record:
            with timed(result.name):
                field = (
                    labels_on_grid(fields[name], image) if fields else np.ones(image.shape, bool)
                )
                mask = pnp_postprocess.segment(
                    image.intensities(),
                    field,
                    structures=structures,
                    spacing=image.spacing,
                    tv_only=tv_only,
                    reconnector=prior,
                    device=device,
                )
                # White shows in a picture viewer; volumes open as label maps.
                write_lossless(
                    mask * np.uint8(255 if lossless_suffix(image) == ".png" else 1), image, result
                )
            return {}

        return destination.once(result, inputs, (structures, tv_only), work)

    batch = Batch()
    batch.each(cases, "Segmenting", segment_case)
    batch.finish()
