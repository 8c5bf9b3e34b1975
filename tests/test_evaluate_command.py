import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import stats
from shapes import cut_tube

from nnunet_curvi import evaluate
from nnunet_curvi.io.formats.nifti import write_nifti

GAPS = {"=1+1": 2, "<script>document.title='run'<": 9, "plain": 4}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("cut", "truth"):
        Path(folder).mkdir()
    for name, gap in GAPS.items():
        Image.fromarray(cut_tube(2, gap).astype(np.uint8)).save(f"cut/{name}.png")
        Image.fromarray(cut_tube(2, 0) * np.uint8(255)).save(f"truth/{name}_manual1.gif")


def results():
    return json.loads(Path("out/metrics.json").read_text())


def test_files_hold_the_functions_values_and_names_stay_text(curvi):
    curvi("evaluate", "-i", "cut", "-ref", "truth", "-o", "out")
    for row in results()["cases"]:
        assert row.items() >= evaluate(cut_tube(2, GAPS[row["case"]]), cut_tube(2, 0)).items()
    rows = list(csv.DictReader(Path("out/metrics.csv").read_text("utf-8-sig").splitlines()))
    assert "'=1+1" in [row["case"] for row in rows]
    assert float(rows[0]["dice"]) == pytest.approx(results()["cases"][0]["dice"], abs=1e-4)


def test_folders_are_compared_by_paired_intervals(curvi):
    curvi("evaluate", "-i", "cut", "-i", "truth", "-ref", "truth", "-o", "out")
    before = [row["dice"] for row in results()["cases"] if row["prediction"] == "cut"]
    (row,) = (row for row in results()["comparisons"] if row["metric"] == "dice")
    assert (row["low"], row["high"]) == pytest.approx(
        stats.ttest_rel([100] * 3, before).confidence_interval()
    )


def test_regions_the_ignore_label_and_grids(curvi):
    truth = cut_tube(3, gap=0) * np.where(np.arange(80) < 60, 1, 2).astype(np.uint8)
    predicted = truth * cut_tube(3)
    truth[..., 34:42] = 3
    write_nifti(truth, Path("labels/a.nii.gz"))
    write_nifti(predicted.clip(0, 1), Path("volumes/a.nii.gz"))
    Path("labels/dataset.json").write_text(
        json.dumps({"labels": {"background": 0, "all": [1, 2], "tip": 2, "ignore": 3}})
    )
    curvi("evaluate", "-i", "volumes", "-ref", "labels", "-o", "out")
    assert {row["class"]: row["dice"] for row in results()["mean"]} == {"all": 100, "tip": 0}
    write_nifti(predicted, Path("volumes/a.nii.gz"), np.diag([-1.0, 1, 1, 1]))
    assert "differ in origin, spacing or direction" in curvi(
        "evaluate", "-i", "volumes", "-ref", "labels", "-o", "out", status=1
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_report_in_a_browser(curvi):
    curvi("refine", "-i", "cut", "-o", "mended", "--report")
    curvi("evaluate", "-i", "cut", "-ref", "truth", "-o", "out")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path("out/report.html").resolve().as_uri())
        names, worst_first = (
            page.locator("#cases td:first-child"),
            sorted(GAPS, key=GAPS.get, reverse=True),
        )
        assert names.all_inner_texts() == worst_first
        assert page.locator("#case h2").first.inner_text() == worst_first[0]
        for _ in range(2):
            page.get_by_role("button", name="dice", exact=True).click()
        assert names.all_inner_texts() == worst_first[::-1]
        assert page.title() == "Evaluation report"

        page.goto(Path("mended/report.html").resolve().as_uri())
        page.get_by_role("button", name="plain").click()
        assert page.locator("#case h2").first.inner_text() == "plain"
        assert page.locator(".close-ups figcaption").inner_text().startswith("bridge of 1 at (3")
        page.wait_for_function(
            "() => document.images.length == 4 && [...document.images].every(i => i.naturalWidth)"
        )
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)
