"""Writing nnU-Net raw datasets."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.safely import replacing, write_json


def write_dataset(
    folder: Path,
    cases: Iterable[tuple[np.ndarray, np.ndarray]],
    *,
    channel: str,
    labels: Mapping[str, int | Sequence[int]],
    validation_cases: int,
    **description: object,
) -> None:
    """Write `(image, label map)` arrays with unit spacing. The first cases validate fold 0."""
    names = []
    with replacing(folder) as draft:
        for number, (image, label_map) in enumerate(cases):
            names.append(name := f"case{number:05}")
            write_nifti(image, draft / "imagesTr" / f"{name}_0000.nii.gz")
            write_nifti(label_map, draft / "labelsTr" / f"{name}.nii.gz")
        write_json(
            draft / "dataset.json",
            {
                "channel_names": {"0": channel},
                "labels": labels,
                "numTraining": len(names),
                "file_ending": ".nii.gz",
                **description,
            },
        )
        write_json(
            draft / "splits_final.json",
            [{"train": names[validation_cases:], "val": names[:validation_cases]}],
        )
