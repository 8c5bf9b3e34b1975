"""Whether resampling to the planned spacing would break the labels' vessels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.schema import LabelSchema
from pnp_postprocess.core.grid import as_triple
from pnp_postprocess.morphology.shape import centerline_radii

SAMPLED_CASES = 8
TOLERATED_SHARE = 0.1


def thinning_warnings(plans: dict[str, Any], labels: Path, schema: LabelSchema) -> Iterator[str]:
    files = list(find_cases(labels).values())
    cases = []
    for file in files[:: -(-len(files) // SAMPLED_CASES)]:
        mask = read_mask(file)
        vessels = (mask.labels != 0) & (mask.labels != (schema.ignore or 0))
        radii = centerline_radii(vessels, mask.image.spacing)[1]
        cases.append((2 * radii, as_triple(mask.image.spacing, np.inf)[plans["transpose_forward"]]))
    for name, configuration in plans["configurations"].items():
        target = np.array(configuration.get("spacing", []))
        thin = [
            diameters < target[target > 1.05 * native[3 - len(target) :]].max(initial=0)
            for diameters, native in cases
        ]
        share = sum(map(np.sum, thin)) / max(sum(map(len, thin)), 1)
        if share > TOLERATED_SHARE:
            yield (
                f"{name}: at the spacing {target.round(3).tolist()}, {share:.0%} of the labelled "
                "centerline is thinner "
                "than a voxel, and will break. Train a finer configuration, or plan with "
                "-overwrite_target_spacing."
            )
