import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import stats
from shapes import cut_tube

from nnunet_curvi import evaluate
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.report.colours import CODE_COLOURS, class_colours
from nnunet_curvi.report.views import View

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
    assert Path("out/comparisons.csv").exists()
    curvi("evaluate", "-i", "cut", "-ref", "truth", "-o", "out", "--no-report")
    assert not Path("out/comparisons.csv").exists()


def test_edited_tables_are_kept(curvi):
    curvi("evaluate", "-i", "cut", "-i", "truth", "-ref", "truth", "-o", "out", "--no-report")
    for name in ("metrics", "comparisons"):
        Path(f"out/{name}.csv").write_text(f"notes on {name}")
    curvi("evaluate", "-i", "cut", "-ref", "truth", "-o", "out", "--no-report")
    kept = {file.name: file.read_text() for file in Path("out").glob("edited-*")}
    assert kept == {f"edited-1.{n}.csv": f"notes on {n}" for n in ("metrics", "comparisons")}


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
    assert {row["class"]: row["dice"] for row in results()["mean"]} == {
        "all classes": 100,
        "all": 100,
        "tip": 0,
    }
    write_nifti(predicted, Path("volumes/a.nii.gz"), np.diag([-1.0, 1, 1, 1]))
    assert "differ in origin, spacing or direction" in curvi(
        "evaluate", "-i", "volumes", "-ref", "labels", "-o", "out", status=1
    )


def arteries(folder, *, detached=False, affine=None):
    """A trunk of class 1 and its branch of class 2, which may have come off it."""
    labels = cut_tube(3, gap=0) * np.where(np.arange(80) < 50, 1, 2).astype(np.uint8)
    labels[..., 50 : 50 + 2 * detached] = 0
    write_nifti(labels, Path(folder, "a.nii.gz"), affine)
    return labels


def test_a_detached_artery_shows_in_the_row_of_all_classes_alone(curvi):
    arteries("labels")
    arteries("volumes", detached=True)
    curvi("evaluate", "-i", "volumes", "-ref", "labels", "-o", "out")
    rows = {row["class"]: (row["b0_error"], row["breaks"]) for row in results()["mean"]}
    assert rows == {"all classes": (1, 1), "1": (0, 0), "2": (0, 0)}
    assert "Break between 1 and 2 that cuts off 207 voxels" in Path("out/report.html").read_text()
    curvi("evaluate", "-i", "volumes", "-ref", "labels", "-o", "out", "--label", 2)
    assert [row["class"] for row in results()["mean"]] == ["2"]


def test_detection_of_a_class_over_cases(curvi):
    # Class 2 is found, missed, invented, and rightly absent.
    for name, (true, predicted) in enumerate([(4, 1), (5, 1), (0, 3), (0, 0)]):
        for folder, width in (("labels", true), ("volumes", predicted)):
            labels = np.zeros((4, 9, 9), np.uint8)
            labels[0], labels[2, :width] = 1, 2
            write_nifti(labels, Path(folder, f"{name}.nii.gz"))
    curvi("evaluate", "-i", "volumes", "-ref", "labels", "-o", "out", "--no-report")
    rows = {row["class"]: row for row in results()["mean"]}
    assert rows["1"]["detection_f1"] == 100
    rates = [rows["2"][f"detection_{rate}"] for rate in ("precision", "recall", "f1")]
    assert rates == pytest.approx([50] * 3)
    assert rows["all classes"]["cases"] == 4


@given(st.permutations(range(3)), st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3))
def test_views_show_the_patient_alike_however_the_file_is_turned(order, signs):
    ras = np.zeros((4, 5, 6), np.uint8)
    ras[3, 4, 5] = 1  # right, anterior and superior
    stored = ras.transpose(order)[tuple(np.s_[::sign] for sign in signs)].T
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, order] * signs
    for view in View.all_of(Geometry(stored.shape, affine), in_patient=True):
        left, _, top, _ = view.sides
        assert {left, top} <= set("RAS")
        assert np.argwhere(view.nearest(stored)[0]).tolist() == [[0, 0]]
        ((_, x, y),) = view.markers({"corner": np.argwhere(stored)[0]})
        assert max(x, y) <= 1 / 8


def test_no_colour_has_two_meanings():
    colours = np.r_[CODE_COLOURS, class_colours(255)[1:]]
    assert len(np.unique(colours, axis=0)) == len(colours)


def test_a_page_leaves_out_pictures_past_its_limit_and_no_row(curvi, monkeypatch):
    monkeypatch.setattr("nnunet_curvi.report.page.MOST_PICTURE_BYTES", 1)
    curvi("evaluate", "-i", "cut", "-ref", "truth", "-o", "out")
    page = Path("out/report.html").read_text()
    assert (page.count('id="pictures-'), page.count("<tr data-case")) == (1, 3)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 768, "height": 900})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_report_sorts_and_links_its_cases_and_keeps_names_as_text(curvi, page):
    curvi("evaluate", "-i", "cut", "-ref", "truth", "--before", "cut", "-o", "out")
    page.goto(Path("out/report.html").resolve().as_uri())
    names, shown = page.locator("#cases td:first-child"), page.locator("#case h2")
    worst_first = sorted(GAPS, key=GAPS.get, reverse=True)
    assert names.all_inner_texts() == worst_first
    assert shown.inner_text() == worst_first[0]
    assert page.title().startswith("Scores of cut, 20")
    assert "the same as before refinement" in page.locator(".notice").inner_text()
    for _ in range(2):
        page.locator("#cases").get_by_role("button", name=re.compile("^Dice")).click()
    assert names.all_inner_texts() == worst_first[::-1]
    page.get_by_role("link", name="=1+1").click()
    expect(shown).to_have_text("=1+1")
    page.keyboard.press("n")
    expect(shown).to_have_text("plain")
    page.reload()
    expect(shown).to_have_text("plain")


def test_report_of_classes_folders_images_and_a_failed_case(curvi, page):
    scan = arteries("labels")
    arteries("mended")
    arteries("broken", detached=True)
    write_nifti(scan * np.float32(300), Path("scans/a.nii.gz"))
    for folder in ("labels", "mended", "broken", "scans"):
        Path(folder, "b.nii.gz").write_text("damaged")
    Path("labels/dataset.json").write_text(
        json.dumps({"labels": {"background": 0, "trunk": 1, "<branch>": 2}})
    )
    folders = "-i mended -i broken --before broken -ref labels --images scans -o out"
    curvi("evaluate", *folders.split(), status=1)
    page.goto(Path("out/report.html").resolve().as_uri())
    failed, unchanged = page.locator(".notice").all_inner_texts()
    assert failed.startswith("b failed")
    assert unchanged.startswith("Unchanged in every case: trunk.")
    assert "was 1" in page.locator("#cases tbody tr").first.inner_text()
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth == e.clientWidth)"
    )
    page.select_option("#filter", "<branch>")
    assert page.locator("#cases tbody tr:visible").count() == 2
    assert "Break between trunk and <branch>" in page.locator("#strip-B1").inner_text()
    titles = page.locator("#strip-C1 figcaption").all_inner_texts()
    assert titles == ["Image", "Reference", "Before", "mended", "broken"]
    page.get_by_role("button", name="C1").click()
    expect(page.locator("#strip-C1")).to_be_focused()
    page.keyboard.press("h")
    page.get_by_label("View").select_option("slice with the most errors")
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    assert page.locator(".overlay:visible").count() == 0 < page.locator(".background").count()


def test_a_long_heading_stays_within_its_column(curvi, page):
    curvi("measure", "-i", "cut/plain.png", "-o", "out")
    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(Path("out/report.html").resolve().as_uri())
    heading = page.locator("#cases th", has_text="Components")
    cell, text = heading.bounding_box(), heading.locator("button").bounding_box()
    assert text["x"] + text["width"] < cell["x"] + cell["width"]
