"""A trained reconnector: its file format, and its use as the solver's prior."""

import itertools
import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.grid import bounding_box
from pnp_postprocess.reconnector.network import ReconnectorNet

FORMAT, VERSION = "nnunet-curvi reconnector", 1
# A picture's tile stays near the cache's size. A volume's takes about 1 GB with its margin.
TILE_VOXELS = {2: 2**19, 3: 2**21}
FAINTEST = 0.02  # the network runs only within its reach of evidence above this


def to_bytes(network: ReconnectorNet, notes: Mapping[str, str] | None = None) -> bytes:
    """A safetensors file of a network whose normalization is not yet folded."""
    header = {
        "format": FORMAT,
        "version": str(VERSION),
        "ndim": str(network.ndim),
        "features": json.dumps(network.features),
    }
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    return safetensors.torch.save(weights, {**(notes or {}), **header})


class Reconnector:
    """Maps evidence in [0, 1] to the belief that each voxel belongs to the whole structure.

    >>> Reconnector.shipped(2)(np.zeros((40, 50))).shape
    (40, 50)
    """

    def __init__(self, content: bytes, name: str = "The reconnector") -> None:
        """Open the content of a reconnector file. Nothing in it is executed."""
        mend = "Make one with `curvi export-reconnector`."
        try:
            weights = safetensors.torch.load(content)
            # The library reads the metadata of files only; it is the JSON after the first 8 bytes.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])[
                "__metadata__"
            ]
            version, known = int(header["version"]), header["format"] == FORMAT
            if known and version <= VERSION:
                with torch.device("meta"):
                    network = ReconnectorNet(int(header["ndim"]), json.loads(header["features"]))
                network.load_state_dict(weights, assign=True)
        except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not a reconnector file, or is damaged. {mend}") from error
        if not known:
            raise InputError(f"{name} holds another kind of model. {mend}")
        if version > VERSION:
            raise InputError(
                f"{name} has format version {version}. Upgrade nnunet-curvi to open it."
            )
        self.content, self.name, self.ndim = content, name, network.ndim
        layout = torch.channels_last if self.ndim == 2 else torch.channels_last_3d
        self.network = network.float().fold_normalization().to(memory_format=layout)

    @staticmethod
    def open(path: str | PathLike[str]) -> "Reconnector":
        try:
            return Reconnector(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot read the reconnector {path}: {error.strerror}.") from error

    @staticmethod
    @cache
    def shipped(ndim: int) -> "Reconnector":
        folder = resources.files("pnp_postprocess.reconnector") / "weights"
        return Reconnector((folder / f"reconnector{ndim}d.safetensors").read_bytes())

    @staticmethod
    def choose(wanted: "Reconnector | str | PathLike[str] | None", ndim: int) -> "Reconnector":
        if wanted is None:
            return Reconnector.shipped(ndim)
        chosen = wanted if isinstance(wanted, Reconnector) else Reconnector.open(wanted)
        if chosen.ndim != ndim:
            raise InputError(
                f"{chosen.name} is for {chosen.ndim}D data, and this is {ndim}D. "
                f"Train one with `curvi synth --dim {ndim}`."
            )
        return chosen

    def __call__(self, evidence: np.ndarray, *, device: str | torch.device = "cpu") -> np.ndarray:
        belief = np.zeros(evidence.shape, np.float32)
        network = self.network.to(device)
        for core, window in self._tiles(evidence):
            with torch.inference_mode():
                x = torch.from_numpy(np.array(evidence[window], np.float32)).to(device)
                inner = tuple(
                    slice(c.start - w.start, c.stop - w.start)
                    for c, w in zip(core, window, strict=True)
                )
                belief[core] = network(x[None, None])[0, 0][inner].sigmoid().cpu().numpy()
        return belief

    def _tiles(self, evidence: np.ndarray) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Blocks that have evidence within reach, each with the window that determines it."""
        stride = self.network.stride
        margin = -(-self.network.reach // stride) * stride

        def widened(box: tuple[slice, ...], by: int) -> tuple[slice, ...]:
            return tuple(
                slice(
                    max(s.start // stride * stride - by, 0),
                    min(-(-s.stop // stride) * stride + by, size),
                )
                for s, size in zip(box, evidence.shape, strict=True)
            )

        shape, counts = np.array(evidence.shape), np.ones(self.ndim, int)
        while (shape / counts).prod() > TILE_VOXELS[self.ndim]:
            counts[(shape / counts).argmax()] += 1
        edges = -(-shape // (stride * counts)) * stride
        starts = (range(0, size, edge) for size, edge in zip(evidence.shape, edges, strict=True))
        for corner in itertools.product(*starts):
            core = widened(
                tuple(slice(at, at + edge) for at, edge in zip(corner, edges, strict=True)), 0
            )
            window = widened(core, margin)
            if (present := evidence[window] > FAINTEST).any():
                box = bounding_box(present, margin)
                core = widened(
                    tuple(
                        slice(max(c.start, w.start + b.start), min(c.stop, w.start + b.stop))
                        for c, w, b in zip(core, window, box, strict=True)
                    ),
                    0,
                )
                yield core, widened(core, margin)
