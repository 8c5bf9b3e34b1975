"""What a result was made from: the labels before it, and every change and proposal, with voxels.

It lies in `.curvi/` beside the result, and lets any other choice of the changes be made later.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.safely import digest, reading, replacing
from nnunet_curvi.io.schema import LabelSchema, Structure
from pnp_postprocess import Change

NOTES_FOLDER = ".curvi"
INDEX_FIELDS = ("voxels", "path", "position")  # of a `Change`; its others are stored as JSON
RUN_BYTES = 5


def flat_indices(indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From `(..., ndim)` to one axis. An index just outside the array counts as its border's."""
    return np.ravel_multi_index(tuple(indices.T), shape, mode="clip").ravel()


@dataclass(frozen=True)
class Entry:
    change: Change
    made: bool  # whether it is in the result
    conflicts: Sequence[str] = ()  # the ids of the earlier changes that rule it out


@dataclass(frozen=True)
class History:
    """All indices are into `labels`.

    Attributes:
        labels: before any of the changes.
        entries: in the order in which they apply.
        inherited: the indices that an earlier refinement had added to `labels`.
        pixels: what the input held at `edited`. None if the result has another format.
        series: the DICOM series of the case, if it was given.
    """

    geometry: Geometry
    schema: LabelSchema
    labels: np.ndarray
    entries: Sequence[Entry]
    inherited: np.ndarray
    pixels: np.ndarray | None = None
    series: str | None = None

    @property
    def made(self) -> list[Change]:
        return [entry.change for entry in self.entries if entry.made]

    @property
    def edited(self) -> tuple[np.ndarray, ...]:
        """An index of all voxels that a change or proposal writes."""
        voxels = [entry.change.voxels for entry in self.entries]
        return tuple(np.concatenate([self.inherited[:0], *voxels]).T)

    @property
    def added(self) -> np.ndarray:
        """The indices `(n, ndim)` of the result's voxels that a bridge or an extension made."""
        voxels = np.concatenate([self.inherited, *(change.voxels for change in self.made)])
        is_added = np.repeat(
            [True, *(change.kind != "removal" for change in self.made)],
            [len(self.inherited), *(len(change.voxels) for change in self.made)],
        )
        flat = flat_indices(voxels, self.labels.shape)
        last = len(flat) - 1 - np.unique(flat[::-1], return_index=True)[1]
        return voxels[last[is_added[last]]]

    @cached_property
    def run_lengths(self) -> tuple[np.ndarray, np.ndarray]:
        """`labels` as values and their repeats, which is far quicker than compressing a volume."""
        flat = self.labels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        return flat[starts], np.diff(starts, append=flat.size)

    @property
    def run(self) -> str:
        """The same for two results only if they have the same input, changes and proposals."""
        states = [(entry.change.id, entry.made) for entry in self.entries]
        content = np.concatenate(self.run_lengths).astype("<i8").tobytes() + repr(states).encode()
        # The prefix keeps a spreadsheet from reading it as a number.
        return f"run-{hashlib.blake2b(content, digest_size=RUN_BYTES).hexdigest()}"


def history_file(mask_file: Path) -> Path:
    return mask_file.parent / NOTES_FOLDER / f"{mask_file.name}.history.npz"


def write_history(history: History, mask_file: Path) -> None:
    """Store the history of a mask that has just been written."""
    plain = [f.name for f in fields(Change) if f.init and f.name not in INDEX_FIELDS]
    changes = [entry.change for entry in history.entries]
    indices = [np.atleast_2d(getattr(change, name)) for change in changes for name in INDEX_FIELDS]
    affine = history.geometry.affine
    description = {
        "digest": digest(mask_file),
        "shape": history.labels.shape,
        "affine": None if affine is None else affine.tolist(),
        "structures": list(map(asdict, history.schema.structures)),
        "series": history.series,
        "entries": [
            ({name: getattr(entry.change, name) for name in plain}, entry.made, entry.conflicts)
            for entry in history.entries
        ],
    }
    arrays = {
        "description": np.bytes_(json.dumps(description, default=np.generic.item)),
        "values": history.run_lengths[0],
        "repeats": history.run_lengths[1],
        "indices": np.concatenate([*indices, history.inherited]).astype(np.uint32),
        "counts": np.array(list(map(len, indices)), int),
    }
    if history.pixels is not None:
        arrays["pixels"] = history.pixels
    with replacing(history_file(mask_file)) as draft:
        np.savez_compressed(draft, **arrays)


def read_history(mask_file: Path) -> History | None:
    """None unless the file is a result of ours that nobody has edited."""
    file = history_file(mask_file)
    if not file.is_file():
        return None
    with reading(file, "the history of a result"), np.load(file, allow_pickle=False) as arrays:
        description = json.loads(arrays["description"].item())
        if description["digest"] != digest(mask_file):
            return None
        indices = iter(np.split(arrays["indices"].astype(int), np.cumsum(arrays["counts"])))
        entries = []
        for plain, made, conflicts in description["entries"]:
            voxels, path, (position,) = (next(indices) for _ in INDEX_FIELDS)
            plain["needs"] = tuple(plain["needs"])
            change = Change(voxels=voxels, path=path, position=position, **plain)
            entries.append(Entry(change, made, conflicts))
        shape, affine = tuple(description["shape"]), description["affine"]
        structures = [
            Structure(one["name"], tuple(one["labels"]), one["channel"])
            for one in description["structures"]
        ]
        return History(
            Geometry(shape, affine and np.array(affine)),
            LabelSchema(structures),
            np.repeat(arrays["values"], arrays["repeats"]).reshape(shape),
            entries,
            inherited=next(indices),
            pixels=arrays.get("pixels"),
            series=description["series"],
        )
