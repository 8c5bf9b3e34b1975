"""Make review.jpg from a synthetic volume. It needs Playwright, and chromium on the PATH.

python docs/review_screenshot.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from scipy import ndimage, special

from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.pipelines import refine
from pnp_postprocess.reconnector.synth import random_image

SHAPE = (80, 112, 112)
AFFINE = np.diag([-0.5, -0.5, 0.5, 1])
MARGIN = 16  # voxels from the border, so that the shown change fills its views


def write_case(folder: Path, name: str, rng: np.random.Generator) -> None:
    """A threshold stands in for a model, and breaks the vessels where they fade."""
    image = random_image(rng, SHAPE)[0]
    contrast = ndimage.gaussian_filter(image, 0.6) - ndimage.gaussian_filter(image, 8)
    vessel = special.expit((contrast - 0.35) / 0.08)
    write_nifti(np.int16(100 + 300 * image), folder / "images" / f"{name}.nii.gz", AFFINE)
    write_nifti(vessel > 0.5, folder / "predictions" / f"{name}.nii.gz", AFFINE)
    np.savez(folder / "predictions" / name, probabilities=np.stack([1 - vessel, vessel]))


def is_central(row: dict) -> bool:
    return all(MARGIN <= row[axis] < size - MARGIN for axis, size in zip("zyx", SHAPE, strict=True))


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    folder, rng = Path(name), np.random.default_rng(0)
    for number in (1, 2):
        write_case(folder, f"synthetic_{number}", rng)
    (folder / "predictions/dataset.json").write_text('{"labels": {"background": 0, "vessel": 1}}')
    result = refine(
        folder / "predictions", folder / "refined", images=folder / "images", report=True
    )
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1400, "height": 820})
    rows = [row for case in result.cases.values() for row in case.changes + case.proposals]
    shown = max(filter(is_central, rows), key=lambda row: row["voxels"])
    page.goto(f"{result.report.as_uri()}#case={shown['case']}&id={shown['id']}")
    page.wait_for_selector("#panes[aria-busy=false]")
    page.screenshot(path=Path(__file__).with_name("review.jpg"), quality=80)
