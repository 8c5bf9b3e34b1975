import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import assert_same_points, points_in_seg, points_of, save_series, slice_files
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from refined_folders import bridge, write_refined
from scipy import ndimage
from scipy.spatial.transform import Rotation
from shapes import broken_tree, cut_tube
from test_refine_command import BITMAPS, CUT

from nnunet_curvi.io.changes import bridged_voxels
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.formats.bitmap import write_png
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.history import read_history
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.pipelines import apply, refine
from nnunet_curvi.pipelines.parts.resuming import guarded
from pnp_postprocess import Change, InputError

APPLY = ("apply", "-i", "refined", "--decisions", "decisions.csv", "-o", "final")
ACROSS = bridge((14, 35), (14, 40))  # the gap of CUT


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def table(file):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def decide(*rows, header="case,id,decision"):
    Path("decisions.csv").write_text("\n".join([header, *map(",".join, rows)]), "utf-8")


def decide_all(decision):
    rows = table("refined/changes.csv") + table("refined/proposals.csv")
    assert rows
    decide(*((row["case"], row["id"], decision) for row in rows))


def bridged_in(file):
    return bridged_voxels(Path(file), read_history(Path(file)))


def labels_of(file):
    return read_mask(Path(file)).labels


@pytest.fixture(scope="module")
def two_trees(tmp_path_factory):
    """A real refinement of two tangled classes, with removals and proposals."""
    folder = tmp_path_factory.mktemp("trees")
    one, other = (broken_tree(2, seed).broken > 0.5 for seed in (2, 5))
    write_png(np.uint8(np.where(one, 1, 2 * other)), folder / "a.png")
    refine(folder / "a.png", folder / "refined", labels=["all"], remove_specks=True)
    return folder, read_history(folder / "refined/a.png").entries


@given(data=st.data())
def test_any_decisions_give_the_input_with_exactly_the_recorded_changes(two_trees, data):
    folder, entries = two_trees
    assert {entry.made for entry in entries} == {True, False}
    words = st.sampled_from(["accept", "reject", ""])
    decisions = data.draw(st.lists(words, min_size=len(entries), max_size=len(entries)))
    decide(*(("a", e.change.id, word) for e, word in zip(entries, decisions, strict=True)))
    shutil.rmtree("final", ignore_errors=True)
    review = apply(folder / "refined", "decisions.csv", "final").review

    expected = labels_of(folder / "a.png").copy()
    for entry, decision, row in zip(entries, decisions, review, strict=True):
        wanted = decision == "accept" or (entry.made and not decision)
        assert (row["applied"] == "yes") == (wanted and not row["left_out_because"])
        if row["applied"] == "yes":
            change = entry.change
            assert set(expected[tuple(change.voxels.T)]) <= {0, change.label} or not change.label
            expected[tuple(change.voxels.T)] = change.label
            assert expected[tuple(change.path.T)].all()  # no bridge hangs in the air
    np.testing.assert_array_equal(labels_of("final/a.png"), expected)
    added = np.argwhere((expected != 0) & (expected != labels_of(folder / "a.png")))
    assert set(map(tuple, added)) <= set(map(tuple, bridged_in("final/a.png")))


def test_no_decision_keeps_the_result_and_rejecting_all_gives_the_input(curvi, two_trees):
    shutil.copytree(two_trees[0] / "refined", "refined")
    decide()
    assert "Warning" not in curvi(*APPLY)
    assert Path("final/a.png").read_bytes() == Path("refined/a.png").read_bytes()
    assert table("final/changes.csv") == table("refined/changes.csv")
    decide_all("reject")
    curvi(*APPLY)
    assert Path("final/a.png").read_bytes() == (two_trees[0] / "a.png").read_bytes()
    assert table("final/changes.csv") == []
    assert {row["decision"] for row in table("final/review.csv")} == {"reject"}
    assert len(bridged_in("final/a.png")) == 0
    again = curvi("refine", "-i", "final", "-o", "again", "--label", "all", "--remove-specks")
    assert "stays as it is" in again


@pytest.mark.parametrize("name", BITMAPS)
def test_rejecting_all_restores_a_mask_as_people_save_it(name):
    BITMAPS[name]().save(f"in/{name}")
    whole_class = Change.removal(np.argwhere(CUT), "no example of its colour is left")
    write_refined(f"in/{name}", [whole_class])
    decide_all("reject")
    apply("refined", "decisions.csv", "final")
    given, final = (Image.open(f"{folder}/{name}") for folder in ("in", "final"))
    assert final.mode == given.mode
    np.testing.assert_array_equal(final.convert("RGBA"), given.convert("RGBA"))


def test_rejecting_all_restores_values_that_share_a_label():
    values = np.float32(cut_tube(3) + np.random.default_rng(0).uniform(0, 1e-5, (24, 30, 80)))
    write_nifti(values, Path("in/a.nii"), np.diag([-0.5, 0.7, 2, 1]))
    write_refined("in/a.nii", [bridge((11, 14, 35), (11, 14, 40))])
    decide_all("reject")
    apply("refined/a.nii", "decisions.csv", "b.nii")
    assert Path("b.nii").read_bytes() == Path("in/a.nii").read_bytes()


def applied(*rows):
    decide(*(("a", change.id, word) for change, word in rows))
    shutil.rmtree("final", ignore_errors=True)
    review = apply("refined", "decisions.csv", "final").review
    return [row["left_out_because"] or row["applied"] for row in review]


@pytest.mark.parametrize("vein_ends", [((5, 20), (15, 20)), ((11, 13), (11, 17))])
def test_of_two_proposals_that_would_join_artery_and_vein_only_one_is_applied(vein_ends):
    labels = np.zeros((30, 40), np.uint8)
    labels[10, [8, 30]] = 1
    labels[tuple(np.transpose(vein_ends))] = 2
    write_png(labels, Path("in/a.png"))
    artery, vein = bridge((10, 8), (10, 30)), bridge(*vein_ends, label=2)
    write_refined("in/a.png", proposals=[artery, vein])
    assert applied((artery, "accept"), (vein, "accept")) == [
        "yes",
        f"it conflicts with {artery.id}, which is applied",
    ]
    assert applied((vein, "accept")) == ["no", "yes"]


def test_changes_depend_on_those_of_other_classes():
    labels = np.zeros((30, 40), np.uint8)
    labels[10, [8, 30]] = labels[25, [8, 30]] = 1
    labels[10, 12] = labels[2, 20] = 2
    write_png(labels, Path("in/a.png"))
    speck, tip = (Change.removal(np.array([at]), "small") for at in ((10, 12), (25, 30)))
    over_the_speck = bridge((10, 8), (10, 30))
    onto_the_bridge, to_the_tip = bridge((2, 20), (10, 20), label=2), bridge((25, 8), (25, 30))
    write_refined("in/a.png", [speck, over_the_speck, tip], [onto_the_bridge, to_the_tip])
    proposals = (onto_the_bridge, "accept"), (to_the_tip, "accept")
    assert applied(*proposals) == ["yes"] * 4 + [f"it conflicts with {tip.id}, which is applied"]
    assert applied(*proposals, (speck, "reject"), (tip, "reject")) == [
        "no",
        f"it builds on {speck.id}, which is not applied",
        "no",
        f"it builds on {over_the_speck.id}, which is not applied",
        "yes",
    ]


NAMES = ("01", "Müller, é", "=1+1", "1.50", "Пётр")


@pytest.mark.parametrize(
    ("encoding", "separator", "spell", "names"),
    [
        ("utf-8-sig", ",", str, ("01", "Müller, é", "'=1+1", "1.50", "Пётр")),
        ("cp1252", ";", str.upper, ("1", "Müller, é", "=1+1", "1,5", "????")),
        ("utf-16", "\t", str.title, (" 1 ", "Mu\u0308ller, e\u0301", "=1+1", "1.5", "Пётр")),
        ("utf-16-be", "|", str, NAMES),
        ("cp1251", ";", str, ("1.0", "M?ller, ?", "=1+1", "1.5", "Пётр")),
    ],
)
def test_decisions_that_went_through_a_spreadsheet(encoding, separator, spell, names):
    for name in NAMES:
        write_png(CUT, Path(f"in/{name}.png"))
        run = write_refined(f"in/{name}.png", [ACROSS])["run"]
    rows = [("decision", "note", "id", "case", "run")]
    rows += [("reject", "a; b", ACROSS.id, name, run) for name in names] + [("",) * 5, ()]
    with Path("decisions.csv").open("w", encoding=encoding, newline="") as file:
        file.write(f"sep={separator}\r\n")
        csv.writer(file, delimiter=separator).writerows(map(spell, row) for row in rows)
    for case in apply("refined", "decisions.csv", "final").cases.values():
        np.testing.assert_array_equal(labels_of(case.file), CUT)
    review = apply("refined", "final/review.csv", "replayed").review
    assert [row["decision"] for row in review] == ["reject"] * len(NAMES)


def test_a_name_that_could_be_two_cases_is_named_in_an_error():
    for name in ("1", "01"):
        write_png(CUT, Path(f"in/{name}.png"))
        write_refined(f"in/{name}.png", [ACROSS])
    decide(("1", ACROSS.id, "reject"))
    with pytest.raises(InputError, match="line 2: the case '1' may be '01' or '1'"):
        apply("refined", "decisions.csv", "final")
    decide(("1", ACROSS.id, "reject"), ("01", ACROSS.id, "accept"))
    cases = apply("refined", "decisions.csv", "final").cases
    assert {name: len(case.changes) for name, case in cases.items()} == {"1": 0, "01": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"case,id,decision\nb,{ACROSS.id},reject", "line 2: the refined folder has no case 'b'"),
        ("case,id,decision\n\na,bridge-0123456789ab,reject", "line 3: the decision on 'bridge-"),
        (f"case,id,decision\na,{ACROSS.id},maybe", "'maybe' is no decision"),
        (f"case,id,decision\na,{ACROSS.id},reject\nA,{ACROSS.id},accept", "both accepted and"),
        (f"a,{ACROSS.id},reject", "has no header"),
        ("", "has no header"),
        (f"case,id,decision,Decision\na,{ACROSS.id},reject,", "two columns 'decision'"),
        ("PK\3\4", "Save it as CSV"),
    ],
)
def test_unusable_decisions_are_refused_before_anything_is_written(curvi, content, cause):
    write_png(CUT, Path("in/a.png"))
    write_refined("in/a.png", [ACROSS])
    Path("decisions.csv").write_text(content)
    assert cause in curvi(*APPLY, status=1)
    assert not Path("final").exists()


def test_decisions_are_refused_for_a_run_that_has_the_same_change_among_others(curvi):
    write_png(CUT, Path("in/a.png"))
    run = write_refined("in/a.png", [ACROSS])["run"]
    decide(("a", ACROSS.id, "accept", run), header="case,id,decision,run")
    curvi(*APPLY)
    write_refined("in/a.png", [ACROSS, bridge((13, 35), (13, 40))])
    assert "was made for another run" in curvi(*APPLY, status=1)


def test_nothing_is_lost_and_an_edited_result_fails_alone(curvi):
    for name in "ab":
        write_png(CUT, Path(f"in/{name}.png"))
        write_refined(f"in/{name}.png", [ACROSS])
    decide_all("reject")
    assert "never overwritten" in curvi(*APPLY[:-1], "refined", status=1)
    assert "is not as curvi left it" in curvi(*APPLY[:-1], "in", status=1)
    assert "is not a result of `curvi refine`" in curvi("apply", "-i", "in", *APPLY[3:], status=1)
    write_png(~CUT, Path("refined/a.png"))
    assert "a.png is not as curvi left it" in curvi(*APPLY, status=1)
    assert [row["case"] for row in table("final/review.csv")] == ["b"]


def test_a_later_command_never_brings_back_a_rejected_change_unasked(curvi):
    for name in "ab":
        write_png(CUT, Path(f"in/{name}.png"))
        write_refined(f"in/{name}.png", [ACROSS])
    decide(("a", ACROSS.id, "reject"))
    curvi(*APPLY)
    decide(("b", ACROSS.id, "reject"))
    assert f"the decision to reject {ACROSS.id}" in curvi(*APPLY, status=1)
    with pytest.raises(OSError, match="full"), guarded(Path("final/a.png")):
        raise OSError("The disk is full")
    assert "is a final mask" in curvi("refine", "-i", "in", "-o", "final", status=1)
    for name in "ab":
        np.testing.assert_array_equal(labels_of(f"final/{name}.png"), CUT)
    assert [row["decision"] for row in table("final/review.csv")] == ["reject"] * 2
    decide(("a", ACROSS.id, "accept"), ("b", ACROSS.id, "reject"))
    curvi(*APPLY)
    assert [row["case"] for row in table("final/changes.csv")] == ["a"]


def test_no_other_report_replaces_the_review_page(curvi):
    write_png(CUT, Path("in/a.png"))
    write_refined("in/a.png", [ACROSS], report=True)
    page = Path("refined/report.html").read_bytes()
    for command in (("measure", "-i", "in"), ("evaluate", "-i", "refined", "-ref", "in")):
        assert "would be replaced" in curvi(*command, "-o", "refined", status=1)
        curvi(*command, "-o", "refined", "--no-report")
    assert Path("refined/report.html").read_bytes() == page


def test_the_page_names_a_case_whose_changes_are_lost():
    for name in "ab":
        write_png(CUT, Path(f"in/{name}.png"))
    write_refined("in/a.png", [ACROSS], report=True)
    Path("refined/.curvi/a.png.history.npz").unlink()
    write_refined("in/b.png", [ACROSS], report=True)
    assert '["a.png","Its changes are not stored' in Path("refined/report.html").read_text("utf-8")


@pytest.mark.parametrize("refined_as", [None, "dicom-seg", "seg.nrrd"])
def test_a_review_ends_in_a_dicom_seg_or_a_slicer_file_with_the_class_names(curvi, refined_as):
    vessel, axes = cut_tube(3), Rotation.from_euler("xyz", [0.3, -0.5, 1]).as_matrix()
    save_series(slice_files(np.uint16(100 * vessel), axes), "scans/a")
    write_nifti(3 * np.uint8(vessel), Path("in/a.nii.gz"), read_image(Path("scans/a")).affine)
    Path("in/dataset.json").write_text(json.dumps({"labels": {"background": 0, "Artère": 3}}))
    options = {"accept_proposals": True, "labels": [3], "output_format": refined_as}
    (case,) = refine("in", "refined", images="scans", **options).cases.values()
    added = bridged_in(case.file)
    assert len(added) == sum(row["voxels"] for row in case.changes) > 0
    assert set(added[:, 2]) <= set(range(30, 46))
    assert labels_of(case.file)[tuple(added.T)].all()

    decide_all("reject")
    curvi(*APPLY)
    assert np.count_nonzero(labels_of(f"final/{case.file.name}")) == vessel.sum()
    curvi(*APPLY, "--output-format", "seg.nrrd")
    slicer = read_mask(Path("final/a.seg.nrrd"), read_image(Path("scans/a")))
    np.testing.assert_array_equal(slicer.labels, 3 * vessel)
    assert slicer.meanings == {3: {"Artère"}}
    Path("scans").rename("moved")
    assert "Give the series" in curvi(*APPLY, "--output-format", "dicom-seg", status=1)
    curvi(*APPLY, "--output-format", "dicom-seg", "--images", "moved")
    (points,) = points_in_seg("final/a.dcm").values()
    assert_same_points(points, points_of(vessel, axes))


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("flags", [(), ("--output-format", "seg.nrrd")])
def test_a_result_tells_its_bridged_voxels_until_it_is_edited(curvi, ndim, flags):
    write_nifti(cut_tube(ndim), Path("in/a.nii.gz"))
    curvi("refine", "-i", "in", "-o", "refined", "--accept-proposals", *flags)
    curvi("refine", "-i", "refined", "-o", "twice")
    decide()
    curvi(*APPLY)
    for folder in ("refined", "twice", "final"):
        (file,) = Path(folder).glob("a.*")
        added = np.argwhere(labels_of(file) > cut_tube(ndim))
        assert len(added)
        np.testing.assert_array_equal(bridged_in(file), added)
    file.write_bytes(file.read_bytes() + b"\0")
    assert read_history(file) is None
    assert read_history(Path("in/a.nii.gz")) is None


def test_slicer_gets_a_point_and_a_segment_named_by_each_id():
    labels = np.zeros((6, 20, 30), np.uint8)
    labels[2, 10, [3, 25]] = labels[4, 1, [3, 9]] = 1
    labels[2, [2, 17], 12] = 2
    volume = sitk.GetImageFromArray(labels)
    volume.SetSpacing((0.5, 0.6, 2))
    volume.SetOrigin((-100.3, 20.7, 333.1))
    volume.SetDirection(Rotation.from_euler("xz", [0.3, 1]).as_matrix().ravel())
    sitk.WriteImage(volume, "in/a.mha")
    made = [bridge((4, 1, 3), (4, 1, 9))]
    crossing = [bridge((2, 10, 3), (2, 10, 25)), bridge((2, 2, 12), (2, 17, 12), label=2)]
    write_refined("in/a.mha", made, crossing, change_maps=True)

    (markup,) = json.loads(Path("refined/slicer/a.mrk.json").read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    image = read_image(Path("refined/slicer/a.seg.nrrd"))
    np.testing.assert_allclose(image.affine, read_image(Path("in/a.mha")).affine, atol=1e-6)
    for number, change in enumerate(made + crossing):
        point, segment = markup["controlPoints"][number], image.segments[number]
        assert point["label"] == segment.name == change.id
        assert point["description"].startswith("made" if change in made else "proposed")
        place = volume.TransformIndexToPhysicalPoint(change.position[::-1].tolist())
        np.testing.assert_allclose(point["position"], place, atol=1e-6)
        drawn = image.pixels[..., segment.layer] == segment.value
        np.testing.assert_array_equal(np.argwhere(drawn), change.voxels)
        (box,) = ndimage.find_objects(drawn.T.astype(int))
        extent = " ".join(f"{part.start} {part.stop - 1}" for part in box)
        assert image.header[f"Segment{number}_Extent"] == extent
    write_refined("in/a.mha", made, crossing)
    assert not list(Path("refined/slicer").glob("a.*"))
