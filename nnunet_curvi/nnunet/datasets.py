"""Writing nnU-Net raw datasets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.safely import replacing, write_json

SUFFIX = ".nii.gz"


def write_dataset(
    folder: Path, cases: Iterable[tuple[np.ndarray, np.ndarray]], *, channel: str, **others: Any
) -> None:
    """Write `(image, label map)` arrays. The other arguments are those of `new_dataset`."""
    with new_dataset(folder, channels=[channel], **others) as draft:
        for number, (image, label_map) in enumerate(cases):
            write_case(draft, number, [image], label_map)


def write_case(
    folder: Path, number: int, channels: Sequence[np.ndarray], label_map: np.ndarray
) -> None:
    """With unit spacing."""
    for channel, image in enumerate(channels):
        write_nifti(image, folder / "imagesTr" / f"case{number:05}_{channel:04}{SUFFIX}")
    write_nifti(label_map, folder / "labelsTr" / f"case{number:05}{SUFFIX}")


@contextmanager
def new_dataset(
    folder: Path,
    *,
    channels: Sequence[str],
    labels: Mapping[str, int | Sequence[int]],
    validation_cases: int,
    **description: object,
) -> Iterator[Path]:
    """A draft for `write_case`, which then becomes `folder`. The first cases validate fold 0."""
    with replacing(folder) as draft:
        yield draft
        names = sorted(file.name.removesuffix(SUFFIX) for file in draft.glob("labelsTr/*"))
        write_json(
            draft / "dataset.json",
            {
                "channel_names": {str(number): name for number, name in enumerate(channels)},
                "labels": labels,
                "numTraining": len(names),
                "file_ending": SUFFIX,
                **description,
            },
        )
        write_json(
            draft / "splits_final.json",
            [{"train": names[validation_cases:], "val": names[:validation_cases]}],
        )
