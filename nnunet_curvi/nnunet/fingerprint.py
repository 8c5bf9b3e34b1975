"""nnU-Net's dataset fingerprint, for CT with an ignore label.

nnU-Net takes the window, mean and deviation for CT from all labelled voxels, and counts ignored
ones, such as the air around the patient, among them. It keeps a fingerprint that it finds.
"""

from pathlib import Path
from typing import Any

import numpy as np

from pnp_postprocess.core.errors import InputError

FINGERPRINT_FILE = "dataset_fingerprint.json"
SAMPLES = 10**7  # of all cases together, which get equal shares as in nnU-Net


class Fingerprint:
    """Collects what nnU-Net's extractor would, with another foreground."""

    def __init__(self, cases: int) -> None:
        self._samples_per_case = SAMPLES // cases
        self._cases: dict[str, dict[str, Any]] = {}

    def add(self, name: str, image_files: list[Path], foreground: np.ndarray) -> None:
        from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
        from scipy import ndimage

        image, properties = SimpleITKIO().read_images(list(map(str, image_files)))
        foreground = foreground.reshape(image.shape[1:])
        # nnU-Net crops to the box around the non-zero voxels.
        (box,) = ndimage.find_objects((image != 0).any(axis=0).view(np.uint8)) or [
            tuple(slice(0, size) for size in foreground.shape)
        ]
        values = np.stack([channel[box][foreground[box]] for channel in image])
        if values.size:
            values = np.random.default_rng(0).choice(values, self._samples_per_case, axis=1)
        self._cases[name] = {
            "spacing": [float(step) for step in properties["spacing"]],
            "shape": foreground[box].shape,
            "share": foreground[box].size / foreground.size,
            "values": values,
        }

    def content(self) -> dict[str, Any]:
        cases = [self._cases[name] for name in sorted(self._cases)]
        channels = np.concatenate([case["values"] for case in cases], axis=1)
        if not channels.size:
            raise InputError("No labelled voxel lies within a field of view. Check --fov.")
        return {
            "spacings": [case["spacing"] for case in cases],
            "shapes_after_crop": [case["shape"] for case in cases],
            "median_relative_size_after_cropping": np.median([case["share"] for case in cases]),
            "foreground_intensity_properties_per_channel": dict(
                enumerate(map(_statistics, channels))
            ),
        }


def _statistics(values: np.ndarray) -> dict[str, float]:
    names = ("min", "percentile_00_5", "median", "percentile_99_5", "max")
    percentiles = np.percentile(values, [0, 0.5, 50, 99.5, 100]).tolist()
    return {
        "mean": float(values.mean(dtype=float)),
        "std": float(values.std(dtype=float)),
        **dict(zip(names, percentiles, strict=True)),
    }
