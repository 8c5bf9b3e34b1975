"""The step that `postprocessing.pkl` names, and the file itself.

Stored files refer to `reconnect_labels` by this module path and by its keyword arguments.
"""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nnunet_curvi.io.safely import reading, replacing
from pnp_postprocess.changes import apply_changes
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.label_maps import find_label_changes
from pnp_postprocess.reconnector.trained import Reconnector

Step = tuple[Callable[..., np.ndarray], dict[str, Any]]
NNUNET_WORKERS = 8

open_embedded = lru_cache(maxsize=1)(Reconnector)


def reconnect_labels(
    segmentation: np.ndarray,
    *,
    labels: Sequence[int],
    spacing: Sequence[float],
    strength: str = "normal",
    max_length: float | None = None,
    reconnector: bytes | None = None,
) -> np.ndarray:
    """Reconnect one class or region of a label map `(z, y, x)`, or `(1, y, x)` for a 2D image.

    nnU-Net passes no geometry, so `spacing` is the dataset's median. `reconnector` is the content
    of a reconnector file, and not its path, so that it travels in an exported model.
    """
    if multiprocessing.parent_process() is not None:  # one of nnU-Net's workers
        fair_share = max((os.cpu_count() or 1) // NNUNET_WORKERS, 1)
        torch.set_num_threads(min(torch.get_num_threads(), fair_share))
    changes = find_label_changes(
        segmentation,
        labels,
        spacing=np.array(spacing[-segmentation.ndim :], float),
        strength=strength,
        max_length=max_length,
        reconnector=reconnector and open_embedded(reconnector),
    )
    return apply_changes(segmentation, changes or [])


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
