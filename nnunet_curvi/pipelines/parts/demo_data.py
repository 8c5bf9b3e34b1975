"""The demo's inputs, and what it shows of its results."""

from pathlib import Path

import numpy as np
import skimage.data
from scipy import ndimage

from nnunet_curvi.evaluation.metrics import Metrics, evaluate, mean_metrics
from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.datasets import write_dataset
from nnunet_curvi.report.demo import write_demo_figure
from pnp_postprocess.reconnector.synth import random_image

SHAPE = (192, 192)
TRAINING_CASES = 20
VALIDATION_CASES = 6
TEST_CASES = 6
RETINA_SURROUND = 30  # the brightest value outside the field of view
RETINA_RIM = 15  # the width in pixels of the filter that erodes the field of view
RESULT_TITLES = {
    "predicted": "nnUNetv2_predict",
    "postprocessed": "then nnUNetv2_apply_postprocessing",
    "refined": "or then curvi refine",
}


def write_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    write_dataset(
        folder / "raw" / "Dataset001_Demo",
        (random_image(rng, SHAPE) for _ in range(TRAINING_CASES + VALIDATION_CASES)),
        channel="image",
        labels={"background": 0, "vessel": 1},
        validation_cases=VALIDATION_CASES,
    )
    for number in range(TEST_CASES):
        image, vessels = random_image(rng, SHAPE)
        write_nifti(image, folder / "images" / f"test{number}_0000.nii.gz")
        write_nifti(vessels, folder / "labels" / f"test{number}.nii.gz")
    retina = skimage.data.retina()
    fov = ndimage.minimum_filter(retina.max(axis=2) > RETINA_SURROUND, RETINA_RIM)
    write_png(retina, folder / "retina.png")
    write_png(fov, folder / "retina_fov.png")


def _scores(folder: Path, result: str) -> dict[str, Metrics]:
    return {
        name: evaluate(read_mask(folder / result / file.name).labels, read_mask(file).labels)
        for name, file in find_cases(folder / "labels").items()
    }


def mean_scores(folder: Path) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for result, title in RESULT_TITLES.items():
        mean = mean_metrics(list(_scores(folder, result).values()))
        rows.append(
            {
                "result": title,
                "Dice": mean["dice"],
                "components": mean["b0"],
                "true components": mean["b0_reference"],
                "connected %": mean["reach"],
            }
        )
    return rows


def draw(folder: Path, path: Path) -> None:
    """Show the test image that refinement connected most, and the retina."""
    before = _scores(folder, "predicted")
    after = _scores(folder, "refined")
    best = max(before, key=lambda name: after[name]["reach"] - before[name]["reach"])
    write_demo_figure(
        path,
        image=read_image(folder / "images" / f"{best}_0000.nii.gz").pixels,
        predicted=read_mask(folder / "predicted" / f"{best}.nii.gz").labels,
        refined=read_mask(folder / "refined" / f"{best}.nii.gz").labels,
        retina=read_image(folder / "retina.png").pixels,
        retina_vessels=read_mask(folder / "retina_vessels.png").labels,
    )
