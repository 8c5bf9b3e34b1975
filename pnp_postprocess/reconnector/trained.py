"""A trained reconnector: its file format, and its use as the solver's prior."""

import copy
import json
from collections.abc import Mapping
from functools import cache
from importlib import resources
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from pnp_postprocess.core.compiled import match_torch_threads
from pnp_postprocess.core.errors import InputError
from pnp_postprocess.reconnector.network import ReconnectorNet
from pnp_postprocess.reconnector.tiles import find_tiles

FORMAT = "nnunet-curvi reconnector"
VERSION = 2
OF_VERSION_1 = {"sees_scan": "false", "is_stable": "false"}
SIZE_BYTES = 8  # a safetensors file starts with the size of its JSON header


def to_bytes(
    network: ReconnectorNet, *, is_stable: bool, notes: Mapping[str, str] | None = None
) -> bytes:
    """A safetensors file of a network whose normalization is not yet folded."""
    header = {
        "format": FORMAT,
        "version": str(VERSION),
        "ndim": str(network.ndim),
        "features": json.dumps(network.features),
        "sees_scan": json.dumps(network.sees_scan),
        "is_stable": json.dumps(is_stable),
    }
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    return safetensors.torch.save(weights, {**(notes or {}), **header})


class Reconnector:
    """Maps an input probability to the probability of the whole, unbroken structure.

    >>> Reconnector.shipped(2)(np.zeros((40, 50))).shape
    (40, 50)

    Attributes:
        sees_scan: whether it was trained with scans.
        is_stable: whether it was trained on the solver's iterates. Any other gets a single pass.
    """

    def __init__(self, content: bytes, name: str = "The reconnector") -> None:
        """Open the content of a reconnector file. Nothing in it is executed."""
        advice = "Make one with `curvi export-reconnector`."
        try:
            weights = safetensors.torch.load(content)
            header = OF_VERSION_1 | _read_metadata(content)
            version = int(header["version"])
            known = header["format"] == FORMAT
            if known and version <= VERSION:
                ndim, features, sees_scan, is_stable = (
                    json.loads(header[key]) for key in ("ndim", "features", *OF_VERSION_1)
                )
                with torch.device("meta"):
                    network = ReconnectorNet(ndim, features, sees_scan=sees_scan)
                network.load_state_dict(weights, assign=True)
        except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} is not a reconnector file, or is damaged. {advice}"
            ) from error
        if not known:
            raise InputError(f"{name} holds another kind of model. {advice}")
        if version > VERSION:
            raise InputError(
                f"{name} has format version {version}. Upgrade nnunet-curvi to open it."
            )
        self.content = content
        self.name = name
        self.ndim = network.ndim
        self.sees_scan = network.sees_scan
        self.is_stable = bool(is_stable)
        match_torch_threads()  # folding starts torch's threads, and a later fork must know of that
        layout = torch.channels_last if self.ndim == 2 else torch.channels_last_3d
        self.network = network.float().fold_normalization().to(memory_format=layout)
        self._copies: dict[tuple[torch.device, bool], ReconnectorNet] = {}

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
        """The reconnector or file that the caller gave, or else the shipped one."""
        if wanted is None:
            return Reconnector.shipped(ndim)
        chosen = wanted if isinstance(wanted, Reconnector) else Reconnector.open(wanted)
        if chosen.ndim != ndim:
            raise InputError(
                f"{chosen.name} is for {chosen.ndim}D data, and this is {ndim}D. "
                f"Train one with `curvi synth --dim {ndim}`."
            )
        return chosen

    def __call__(
        self,
        probability: np.ndarray,
        scan: np.ndarray | None = None,
        *,
        device: str | torch.device = "cpu",
        half: bool = False,
    ) -> np.ndarray:
        """One pass. `scan` is from `as_channel`, and `half` allows 16 bits for speed."""
        channels = [probability]
        if self.sees_scan:
            channels.append(np.broadcast_to(0, probability.shape) if scan is None else scan)
        refined = np.zeros(probability.shape, np.float32)
        network = self._network_on(torch.device(device), half)
        tiles = find_tiles(
            probability, stride=network.stride, receptive_radius=network.receptive_radius
        )
        for tile in tiles:
            with torch.inference_mode():
                window = np.array([channel[tile.window] for channel in channels], np.float32)
                logits = network(torch.from_numpy(window).to(device)[None])[0, 0]
                refined[tile.core] = logits[tile.core_in_window].float().sigmoid().cpu().numpy()
        return refined

    def _network_on(self, device: torch.device, half: bool) -> ReconnectorNet:
        """Converting the weights takes as long as a small tile does, so each form is kept."""
        if (device, half) not in self._copies:
            dtype = torch.float32
            if half and device.type == "cuda":
                dtype = torch.float16
            elif half and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
                dtype = torch.bfloat16
            self._copies[device, half] = copy.deepcopy(self.network).to(device, dtype)
        return self._copies[device, half]


def _read_metadata(content: bytes) -> dict[str, str]:
    """safetensors itself reads the metadata only of a file on disk."""
    header_size = int.from_bytes(content[:SIZE_BYTES], "little")
    return json.loads(content[SIZE_BYTES : SIZE_BYTES + header_size])["__metadata__"]
