"""The demo's data, scores and picture."""

from pathlib import Path

import matplotlib.colors
import numpy as np
import skimage.data
from matplotlib.figure import Figure
from scipy import ndimage

from nnunet_curvi.evaluation.metrics import evaluate, mean_metrics
from nnunet_curvi.io.discovery import find_cases
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.datasets import write_dataset
from nnunet_curvi.report.figures import PIECES, piece_codes
from pnp_postprocess.reconnector.synth import random_image

SHAPE = (192, 192)
TRAINING_CASES, VALIDATION_CASES, TEST_CASES = 20, 6, 6
RESULTS = {
    "predicted": "nnUNetv2_predict",
    "postprocessed": "then nnUNetv2_apply_postprocessing",
    "refined": "or then curvi refine",
}


def write_data(folder: Path) -> None:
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
    write_png(retina, folder / "retina.png")
    write_png(ndimage.minimum_filter(retina.max(axis=2) > 30, 15), folder / "retina_fov.png")


def _masks(folder: Path) -> list[np.ndarray]:
    return [read_mask(path).labels for path in find_cases(folder).values()]


def scores(folder: Path) -> list[dict[str, object]]:
    truths, rows = _masks(folder / "labels"), []
    for part, title in RESULTS.items():
        mean = mean_metrics(
            [evaluate(*pair) for pair in zip(_masks(folder / part), truths, strict=True)]
        )
        counts = {"pieces": mean["b0"], "true pieces": mean["b0_reference"]}
        rows.append({"result": title, "Dice": mean["dice"], **counts, "connected %": mean["reach"]})
    return rows


def draw(folder: Path, path: Path) -> None:
    """The test image that refinement connected most, and the retina."""
    before, after = (
        [piece_codes(mask) for mask in _masks(folder / part)] for part in ("predicted", "refined")
    )
    cases = zip(before, after, _masks(folder / "labels"), strict=True)
    gains = [
        evaluate(new, truth)["reach"] - evaluate(old, truth)["reach"]
        for (old, _), (new, _), truth in cases
    ]
    shown = int(np.argmax(gains))
    pieces = {
        "cmap": matplotlib.colors.ListedColormap(PIECES),
        "vmin": 0,
        "vmax": len(PIECES) - 1,
        "interpolation": "nearest",
    }
    panels: list[tuple[str, np.ndarray, dict]] = [
        (
            "Synthetic image",
            read_image(folder / "images" / f"test{shown}_0000.nii.gz").pixels,
            {"cmap": "gray"},
        ),
        (f"Predicted: {before[shown][1]} pieces", before[shown][0], pieces),
        (f"Reconnected: {after[shown][1]}", after[shown][0], pieces),
        ("A real retina", read_image(folder / "retina.png").pixels, {}),
        (
            "Segmented without labels",
            read_mask(folder / "retina_vessels.png").labels,
            {"cmap": "gray"},
        ),
    ]
    figure = Figure(figsize=(15, 3.3), layout="constrained")
    for axes, (title, pixels, style) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(pixels, **style)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
