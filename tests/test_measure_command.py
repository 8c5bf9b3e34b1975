import base64
import csv
import json
import tracemalloc
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from shapes import cut_tube, tube

from nnunet_curvi import measure, pipelines
from nnunet_curvi.io.tables import write_csv


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def vtp_array(path, name, dtype):
    content = base64.b64decode(ElementTree.parse(path).find(f".//*[@Name='{name}']").text)
    assert int.from_bytes(content[:4], "little") == len(content) - 4
    return np.frombuffer(content[4:], dtype)


def save(mask, path):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(mask).save(path)


def test_an_oblique_volume_is_measured_in_its_place(curvi, tmp_path):
    labels = cut_tube(3, gap=0, radius=4) + 2 * tube((24, 30, 80), (4, 24), 10, 50, 2)
    image = sitk.GetImageFromArray(labels.astype(np.uint8))
    image.SetSpacing((0.5, 0.5, 0.5))
    image.SetOrigin((10, -20, 30))
    image.SetDirection((0, -1, 0, 0.8, 0, 0.6, -0.6, 0, 0.8))
    (tmp_path / "in").mkdir()
    sitk.WriteImage(image, tmp_path / "in/a.nii.gz")
    (tmp_path / "in/a.nii.gz").rename(tmp_path / "in/René 1.NII.GZ")
    names = {"background": 0, "=aorta<b>": 1, "veine é": 2, "absent": 3}
    (tmp_path / "in/dataset.json").write_text(json.dumps({"labels": names}))
    out = tmp_path / "out"
    assert "veine é" in curvi("measure", "-i", tmp_path / "in", "-o", out)

    aorta, vein = table(out / "branches.csv")
    assert (aorta["case"], aorta["class"], aorta["unit"]) == ("René 1", "'=aorta<b>", "mm")
    assert float(aorta["length"]) == pytest.approx(35.5, rel=0.02)
    assert float(aorta["mean_radius"]) == pytest.approx(2, abs=0.1)
    assert aorta["bridged"] == vein["stenosis"] == ""
    left, posterior, superior = image.TransformContinuousIndexToPhysicalPoint((39, 14, 11))
    place = [float(aorta[f"{side}_mm"]) for side in ("right", "anterior", "superior")]
    assert place == pytest.approx([-left, -posterior, superior], abs=0.3)
    assert [row["branches"] for row in table(out / "cases.csv")] == ["1", "1", "0"]

    vtp = out / "centerlines/René 1.vtp"
    count = vtp_array(vtp, "offsets", "<i4")[0]
    points = vtp_array(vtp, "Points", "<f8").reshape(-1, 3)[:count]
    indices = np.array([image.TransformPhysicalPointToContinuousIndex(point) for point in points])
    assert np.abs(indices[:, 1:] - (14, 11)).max() < 0.1
    assert vtp_array(vtp, "Radius", "<f8")[:count] == pytest.approx(2, abs=0.1)
    assert vtp_array(vtp, "class", "u1").tobytes().decode() == "=aorta<b>\0veine é\0"

    graph = nx.read_graphml(out / "graphs/René 1.graphml")
    edge = graph.edges[aorta["start_node"], aorta["end_node"]]
    assert edge["length"] == pytest.approx(float(aorta["length"]), abs=1e-3)
    assert graph.nodes[vein["end_node"]]["class"] == "veine é"
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "Radius in mm" in page
    assert "<b>" not in page


def test_classes_can_be_chosen_or_merged(tmp_path):
    labels = tube((30, 80), 14, 4, 40, 4) + 2 * tube((30, 80), 14, 40, 75, 4)
    labels[:4] = 3
    save(labels.astype(np.uint8), tmp_path / "in/a.png")

    def lengths(**options):
        result = pipelines.measure(tmp_path / "in", tmp_path / "out", report=False, **options)
        return {row["class"]: round(row["length"]) for row in result.cases}

    assert lengths(labels=[2]) == {"2": 35}
    assert lengths(labels=[1, 2], merge_classes=True) == {"merged": 71}


def test_a_refined_folder_tells_its_bridges(curvi, tmp_path):
    save(cut_tube(2, gap=4, radius=3), tmp_path / "in/a.png")
    refined = pipelines.refine(tmp_path / "in", tmp_path / "refined", accept_proposals=True)
    assert refined.cases["a"].components_after == 1
    curvi("measure", "-i", tmp_path / "refined", "-o", tmp_path / "out")
    (row,) = table(tmp_path / "out/branches.csv")
    assert float(row["bridged"]) == pytest.approx(100 * 4 / 71, abs=1.5)
    assert float(row["stenosis"]) < 2


def test_a_result_keeps_the_regions_that_it_was_refined_with(tmp_path):
    labels = tube((30, 80), 14, 4, 40, 4) + 2 * tube((30, 80), 14, 40, 75, 4)
    save(labels.astype(np.uint8), tmp_path / "in/a.png")
    regions = {"background": 0, "vessel": [1, 2], "artery": 2}
    (tmp_path / "in/dataset.json").write_text(json.dumps({"labels": regions}))
    pipelines.refine(tmp_path / "in", tmp_path / "refined")
    rows = pipelines.measure(tmp_path / "refined", tmp_path / "out", report=False).cases
    assert {row["class"]: round(row["length"]) for row in rows} == {"vessel": 71, "artery": 35}


def test_small_numbers_keep_their_digits_and_rounding_errors_do_not(tmp_path):
    row = {"radius": 0.00081254, "length": 1234.56789, "stenosis": 3e-15, "right_mm": 3e-6}
    write_csv(tmp_path / "a.csv", list(row), [row])
    assert list(table(tmp_path / "a.csv")[0].values()) == ["0.0008125", "1234.5679", "0.0", "0.0"]
    measure(cut_tube(2, radius=3), spacing=(0.004, 0.004)).save(tmp_path)
    assert ">0.014</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_picture_of_a_wide_image_takes_little_memory(tmp_path):
    measure(cut_tube(2)).save(tmp_path)  # what it imports is not counted
    result = measure(tube((24, 4000), 11, 0, 4000, 3))
    tracemalloc.start()
    result.save(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_a_bad_file_costs_no_other_case(curvi, tmp_path):
    save(cut_tube(2), tmp_path / "in/good.png")
    save(np.zeros((9, 9), bool), tmp_path / "in/empty.png")
    save(~cut_tube(2), tmp_path / "in/inverted.png")
    (tmp_path / "in/damaged.png").write_text("not an image")
    printed = curvi("measure", "-i", tmp_path / "in", "-o", tmp_path / "out", status=1)
    assert "damaged.png" in printed
    assert "black on white" in printed
    rows = table(tmp_path / "out/cases.csv")
    assert [(row["case"], row["branches"]) for row in rows] == [("empty", "0"), ("good", "2")]
    assert "damaged is not measured" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_no_table_or_report_is_lost(curvi, tmp_path):
    out = tmp_path / "out"
    for name in "aab":
        save(cut_tube(2), tmp_path / f"in/{name}.png")
        curvi("measure", "-i", tmp_path / f"in/{name}.png", "-o", out, "--no-report")
    cases = {file.name: table(file)[0]["case"] for file in out.glob("branches*")}
    assert cases == {"branches.csv": "b", "branches.1.csv": "a"}
    for source in ("in", "in/a.png"):
        printed = curvi("measure", "-i", tmp_path / source, "-o", tmp_path / "in", status=1)
        assert "another folder" in printed


def test_arrays_give_the_same_files(tmp_path):
    save(cut_tube(2, radius=3), tmp_path / "in/a.png")
    pipelines.measure(tmp_path / "in", tmp_path / "files")
    measure(cut_tube(2, radius=3)).save(tmp_path / "arrays", "a")
    for name in ("branches.csv", "cases.csv", "centerlines/a.vtp", "graphs/a.graphml"):
        assert (tmp_path / "arrays" / name).read_bytes() == (tmp_path / "files" / name).read_bytes()
    assert (tmp_path / "arrays/report.html").exists()
