import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations
from playwright.sync_api import expect, sync_playwright
from refined_folders import bridge, write_refined
from shapes import cut_tube

from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.io.history import Entry
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.pipelines import apply
from nnunet_curvi.report.review import page as review_page
from nnunet_curvi.report.review.importance import connected_lengths
from nnunet_curvi.report.review.orientation import Orientation
from pnp_postprocess import Change

expect.set_options(timeout=30_000)  # a busy machine must not fail a test
OWN_COLOUR = [255, 225, 26]
# How many pixels of each pane have a colour.
COUNT_COLOUR = """colour => [...document.querySelectorAll("canvas")].map(canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let i = 0; i < data.length; i += 4) count += colour.every((c, k) => c == data[i + k]);
    return count;
})"""
MIDDLE_SHADE = """() => {
    const canvas = document.querySelector("canvas");
    return canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data[0];
}"""


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tab():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 768, "height": 600})


@pytest.fixture
def page(tab):
    """It fails its test by any error, and by any request to the network."""
    faults = []
    tab.on("pageerror", lambda error: faults.append(error.stack))
    tab.on("request", lambda r: r.url.startswith(("file:", "blob:")) or faults.append(r.url))
    yield tab
    tab.evaluate("localStorage.clear()")
    assert not faults


def settle(page):
    page.wait_for_selector("#panes:not([aria-busy=true])", state="attached")
    page.evaluate("() => new Promise(requestAnimationFrame)")


def visit(page, address="", file="refined/report.html"):
    page.goto(Path(file).resolve().as_uri() + address)
    settle(page)


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def download(page):
    with page.expect_download() as event:
        page.get_by_role("button", name="Download decisions").click()
    event.value.save_as("decisions.csv")
    return list(csv.DictReader(Path("decisions.csv").read_text("utf-8-sig").splitlines()))


def listed_ids(page):
    return page.locator("#list td:last-child").all_text_contents()


def test_a_bridge_in_a_volume_is_rejected_by_keyboard_and_is_gone(curvi, page):
    cut, affine = cut_tube(3), np.diag([0.5, 0.5, 0.5, 1])
    write_nifti(cut, Path("in/01.nii.gz"), affine)
    write_nifti(np.int16(300 * cut - 100), Path("scans/01.nii.gz"), affine)
    vessel = 0.9 * cut + 0.09 * cut_tube(3, gap=0)
    np.savez("in/01.npz", probabilities=np.stack([1 - vessel, vessel]))
    curvi(
        "refine", "-i", "in", "--images", "scans", "-o", "refined", "--report", "--accept-proposals"
    )
    assert read_mask(Path("refined/01.nii.gz")).labels.sum() > cut.sum()
    visit(page)
    assert page.title().startswith("Review of refined, 20")
    assert page.title().endswith("--accept-proposals")
    expect(page.locator("header")).to_contain_text("Contains patient images")
    captions = page.locator("figcaption")
    starts = [text.split()[0] for text in captions.all_inner_texts()]
    assert starts == ["Axial,", "Coronal,", "Sagittal,", "Along", "Across", "Overview"]
    assert all(page.evaluate(COUNT_COLOUR, OWN_COLOUR))
    press(page, "o")
    assert not any(page.evaluate(COUNT_COLOUR, OWN_COLOUR)[:5])
    assert page.evaluate(MIDDLE_SHADE) == 0  # the image shows no vessel in the gap
    press(page, "p")
    assert page.evaluate(MIDDLE_SHADE) == pytest.approx(255 * 0.09**0.5, abs=2)
    press(page, "p")
    page.get_by_label("Window").fill("400")
    page.get_by_label("Level").fill("0")
    press(page, ["Enter"])
    assert page.evaluate(MIDDLE_SHADE) == pytest.approx(255 / 4, abs=1)
    assert captions.first.inner_text() == "Axial, z = 11"
    page.locator("canvas").first.hover()
    page.mouse.wheel(0, 100)
    expect(captions.first).to_have_text("Axial, z = 10")

    press(page, "r")
    page.reload()
    expect(page.locator("#outcome")).to_contain_text("Rejected: not applied")
    assert [(row["case"], row["decision"]) for row in download(page)] == [("01", "reject")]
    curvi("apply", "-i", "refined", "--decisions", "decisions.csv", "-o", "final")
    np.testing.assert_array_equal(read_mask(Path("final/01.nii.gz")).labels, cut)


def write_rows_of_gaps(name, count, **options):
    """Bridges that get longer and less confident, and connect ever more. The first is a finding."""
    labels = np.zeros((3 * count, 2 * count + 40), np.uint8)
    changes = []
    for row in range(count):
        label, end = 1 + row % 2, row + 8
        labels[3 * row, :end] = labels[3 * row, end + 3 + row % 7 :] = label
        reason = "a gap" if row else "possible finding: it is abrupt"
        ends = (3 * row, end - 1), (3 * row, end + 3 + row % 7)
        changes.append(bridge(*ends, label, 1 - row / count, reason))
    write_png(labels, Path(f"in/{name}.png"))
    write_refined(f"in/{name}.png", changes[2:], changes[:2], report=True, **options)
    return [change.id for change in changes]


def test_a_long_list_is_ordered_filtered_sorted_and_printed_whole(page):
    ids = write_rows_of_gaps("a", 200)
    by_importance = [ids[0], *ids[:0:-1]]
    visit(page)
    assert listed_ids(page)[:20] == by_importance[:20]
    assert page.evaluate("document.documentElement.scrollWidth") <= 768
    assert page.locator("#list th").evaluate_all(
        "all => all.every(th => th.scrollWidth <= th.clientWidth)"
    )
    page.locator("#scroller").evaluate("list => list.scrollTop = list.scrollHeight")
    expect(page.locator("#list td:last-child").last).to_have_text(by_importance[-1])
    page.emulate_media(media="print")
    expect(page.locator("#list td:last-child")).to_have_text(by_importance)
    page.emulate_media(media="screen")

    page.locator("#list").get_by_role("button", name="Confidence").click()
    assert listed_ids(page)[:20] == ids[:20]
    assert page.locator("#scroller").evaluate("list => list.scrollTop") == 0
    page.locator("[name=class]").select_option("2")
    page.get_by_label("Confidence from").fill("0.9")
    page.get_by_label("Length to").fill("6")
    assert listed_ids(page) == [ids[row] for row in (1, 7, 9, 15)]
    page.locator("[name=status]").select_option("made")
    page.get_by_role("button", name="Reject undecided").click()
    assert [row["id"] for row in download(page)] == [ids[row] for row in (7, 9, 15)]
    press(page, "u")
    assert download(page) == []


def test_the_page_foretells_what_apply_does_with_needs_and_conflicts(page):
    labels = np.zeros((40, 40), np.uint8)
    labels[10, [8, 30]] = labels[30, [8, 30]] = labels[2, 20] = 1
    labels[[25, 35], 20] = 2
    write_png(labels, Path("in/a.png"))
    made = [bridge((10, 8), (10, 30)), bridge((2, 20), (10, 20))]
    crossing = [bridge((30, 8), (30, 30)), bridge((25, 20), (35, 20), label=2)]
    write_refined("in/a.png", made, crossing, report=True)
    for change, key in zip([made[0], *crossing], "raa", strict=True):
        visit(page, f"#case=a&id={change.id}")
        expect(page.locator("#facts")).to_contain_text(change.id)
        press(page, key)
    expect(page.locator("#outcome")).to_contain_text("as it conflicts with")
    shown = dict(
        zip(
            listed_ids(page),
            page.locator("#list td:nth-last-child(2)").all_text_contents(),
            strict=True,
        )
    )
    download(page)
    review = apply("refined", "decisions.csv", "final").review
    assert shown == {row["id"]: row["applied"] for row in review}
    assert [row["applied"] for row in review] == ["no", "no", "yes", "no"]

    page.get_by_role("button", name="Clear").click()
    page.locator("#file").set_input_files("decisions.csv")
    expect(page.locator("#progress")).to_have_text("3 of 4 decided")
    write_refined("in/a.png", made, report=True)
    page.reload()
    expect(page.locator("#progress")).to_have_text("0 of 2 decided")
    page.locator("#file").set_input_files("decisions.csv")
    expect(page.locator("#message")).to_contain_text("another run's")


def test_names_stay_text_and_large_images_load_from_their_folder(page, monkeypatch):
    monkeypatch.setattr(review_page, "MOST_INLINED_BYTES", 0)
    name = '=<img src=x onerror=alert(1)><!--<script> "é", #1 & 50%'
    write_rows_of_gaps("plain", 5)
    ids = write_rows_of_gaps(name, 3)
    visit(page)
    page.get_by_role("button", name="2 cases").click()
    page.get_by_role("link", name=name).click()
    expect(page.locator("#title")).to_contain_text(name)
    visit(page, "#" + page.url.split("#")[1])
    page.reload()
    settle(page)
    assert sorted(listed_ids(page)) == sorted(ids)
    assert all(page.evaluate(COUNT_COLOUR, OWN_COLOUR)[::2])
    expect(page.locator("#case-notes")).to_contain_text("No image")
    press(page, "a")
    assert [row["case"] for row in download(page)] == [f"'{name}"]
    assert len(apply("refined", "decisions.csv", "final").cases[name].changes) == 2

    shutil.rmtree("refined/report_images")
    page.reload()
    expect(page.locator("#panes")).to_contain_text("images of this case are missing")
    monkeypatch.setattr(review_page, "MOST_INLINED_BYTES", 10**6)
    write_rows_of_gaps(name, 3)
    visit(page, file=shutil.copy("refined/report.html", "alone.html"))
    page.locator("[name=case]").select_option(name)
    expect(page.locator("canvas")).to_have_count(3)


def test_failed_cases_and_unchanged_classes_are_named_with_their_cause(curvi, page):
    whole = np.uint8(cut_tube(2, gap=0))
    write_png(np.concatenate([whole, 2 * whole]), Path("in/two.png"))
    Path("in/broken.png").write_text("no image")
    run = ("refine", "-i", "in", "-o", "refined", "--report")
    for flags, cause in (((), "name the vessels with --label"), (("--label", 1), "class 2")):
        curvi(*run, *flags, status=1)
        visit(page)
        expect(page.get_by_role("row", name="broken")).to_contain_text("cannot be read")
        expect(page.get_by_role("row", name="two")).to_contain_text(cause)
    page.get_by_role("button", name="0 changes").click()
    press(page, "arnbuop")
    expect(page.locator("#panes")).to_have_text("Nothing was changed or proposed.")


def test_a_change_without_a_path_that_is_scattered_beyond_the_views(page):
    labels = np.zeros((8, 8, 300), np.uint8)
    labels[4, 4] = 1
    slivers = np.argwhere(labels)[::2] + [0, 1, 0]
    walls = Change("extension", slivers, slivers[75], slivers[:0], None, None, 1)
    write_nifti(labels, Path("in/a.nii"))
    write_refined("in/a.nii", [walls], report=True, change_maps=True)
    visit(page)
    assert np.count_nonzero(page.evaluate(COUNT_COLOUR, OWN_COLOUR)) == 4
    expect(page.locator("#case-notes")).to_contain_text(
        "38 of this change's 150 voxels lie outside"
    )


@pytest.mark.parametrize(("dtype", "span"), [(np.int16, 60000), (np.float32, 3)])
def test_the_page_has_the_scans_own_values_in_the_patients_directions(page, dtype, span):
    shape, rng = (23, 47, 90), np.random.default_rng(0)
    scan = (span * (rng.random(shape) - 0.5)).astype(dtype)
    labels = np.zeros(shape, np.uint8)
    labels[3, 40, [70, 80]] = 1
    # The file's x runs to the feet, its y to the right, and its z to the back.
    affine = np.array([[0, 1.0, 0, 0], [0, 0, -2, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
    write_nifti(labels, Path("in/a.nii"), affine)
    write_nifti(scan, Path("scan.nii"), affine)
    removal = Change.removal(np.argwhere(labels), "small")
    write_refined("in/a.nii", [removal], scan="scan.nii", report=True)
    visit(page)
    captions = page.locator("figcaption").all_inner_texts()
    assert captions[:3] == ["Axial, x = 80", "Coronal, z = 3", "Sagittal, y = 40"]
    start, stop, values = page.evaluate(
        "() => [view.scene.start, view.scene.stop, view.scene.channels[0].planes[0].join()]"
    )
    expected = scan.transpose(2, 0, 1)[:, :, ::-1][tuple(map(slice, start, stop))]
    tolerance = span / 4095 if dtype == np.float32 else 0
    np.testing.assert_allclose(np.array(values.split(","), float), expected.ravel(), atol=tolerance)


@given(axes=st.permutations(range(3)), signs=st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_any_orientation_is_shown_as_a_radiologist_expects(axes, signs):
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, axes] * signs * [0.5, 1, 2]
    array = np.arange(24).reshape(2, 3, 4)
    view = Orientation(Geometry(array.shape, affine), in_patient=True)
    to_ipl = orientations.ornt_transform(
        orientations.io_orientation(affine), orientations.axcodes2ornt("IPL")
    )
    np.testing.assert_array_equal(
        view.array(array), orientations.apply_orientation(array.T, to_ipl)
    )
    assert view.array(array)[tuple(view.indices(np.array([1, 2, 0])))] == array[1, 2, 0]
    assert view.spacing.tolist() == np.abs(affine[2::-1, :3]).sum(axis=1).tolist()


def test_a_bridge_counts_all_that_hangs_on_it():
    labels = np.zeros((30, 300), np.uint8)
    labels[5, :200] = labels[5, 205:215] = labels[5, 220:250] = labels[20, 100:160] = 1
    inner, outer = bridge((5, 199), (5, 205)), bridge((5, 214), (5, 220))
    branch, loop = bridge((5, 120), (20, 120)), bridge((5, 198), (5, 230))
    entries = [Entry(outer, True), Entry(inner, True), Entry(branch, False), Entry(loop, False)]
    tip = Change.removal(np.argwhere(labels)[:8], "a part of a component")
    expected = {inner.id: 20, outer.id: 15, branch.id: 30, loop.id: 0, tip.id: 4}
    entries.append(Entry(tip, True))
    assert connected_lengths(labels, entries, np.array([1, 0.5])) == expected
    entries[0] = Entry(replace(outer, path=outer.path[:0], length=None), True)
    assert connected_lengths(labels, entries, np.array([1, 0.5])) == expected
