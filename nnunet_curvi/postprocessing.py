"""The step that `postprocessing.pkl` names, and the file itself.

Stored files refer to `reconnect_labels` by this module path and by its keyword arguments.
"""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nnunet_curvi.io.safely import reading, replacing
from pnp_postprocess.changes import apply_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.label_maps import assess_labels
from pnp_postprocess.reconnector.trained import Reconnector

Step = tuple[Callable[..., np.ndarray], dict[str, Any]]
NNUNET_WORKERS = 8

open_embedded = lru_cache(maxsize=1)(Reconnector)


def reconnect_labels(
    segmentation: np.ndarray,
    *,
    labels: Sequence[int],
    spacing: Sequence[float],
    **arguments: Any,
) -> np.ndarray:
    """Reconnect one class or region of a label map `(z, y, x)`, or `(1, y, x)` for a 2D image.

    Args:
        spacing: the dataset's median, as nnU-Net passes no geometry.
        arguments: `method`, `strength`, `max_length`, `min_confidence`, `calibration` and
            `remove_specks`, as for `assess`. `reconnector` is the content of a reconnector file,
            and not its path, so that it travels in an exported model. `with_probabilities` has the
            options that replace these where probabilities are at hand, or is None if they were
            not compared. `with_image` is the same for the image, together with any probabilities
            that were compared.
    """
    if multiprocessing.parent_process() is not None:  # one of nnU-Net's workers
        fair_share = max((os.cpu_count() or 1) // NNUNET_WORKERS, 1)
        torch.set_num_threads(min(torch.get_num_threads(), fair_share))
    options = stored_options(arguments, has_probabilities=False, has_image=False).options
    edges = np.array(spacing[-segmentation.ndim :], float)
    found = assess_labels(segmentation, labels, spacing=edges, **options)
    return apply_changes(segmentation, found.changes)


class StoredOptions(NamedTuple):
    options: dict[str, Any]  # for `assess_labels`
    uses_probabilities: bool
    uses_image: bool


def stored_options(
    arguments: dict[str, Any], *, has_probabilities: bool, has_image: bool
) -> StoredOptions:
    """What a stored step says for the inputs at hand. It uses only those that it was chosen on."""
    options = {key: value for key, value in arguments.items() if key not in ("labels", "spacing")}
    if options.get("reconnector"):
        options["reconnector"] = open_embedded(options["reconnector"])
    with_probabilities = options.pop("with_probabilities", {})
    with_image = options.pop("with_image", None)
    wants_probabilities = with_probabilities is not None
    if has_image and with_image is not None and (has_probabilities or not wants_probabilities):
        return StoredOptions(options | with_image, wants_probabilities, True)
    if has_probabilities and wants_probabilities:
        return StoredOptions(options | with_probabilities, True, False)
    return StoredOptions(options, False, False)


def read_steps(path: Path) -> list[Step]:
    """Open a `postprocessing.pkl`. As in nnU-Net, this runs whatever the file says."""
    with reading(path, "a postprocessing.pkl"):
        content = pickle.loads(path.read_bytes())
        if isinstance(content, dict):
            raise InputError(
                f"{path} holds the properties of one case. -pp_pkl_file takes the "
                "postprocessing.pkl that `curvi determine` or nnU-Net's own search wrote."
            )
        return list(zip(*content, strict=True))


def write_steps(path: Path, steps: list[Step]) -> None:
    with replacing(path) as draft:
        draft.write_bytes(pickle.dumps(([step[0] for step in steps], [step[1] for step in steps])))
