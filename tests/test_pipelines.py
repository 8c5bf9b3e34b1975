"""What the Python functions promise beyond their commands."""

import json
import logging
import pickle
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from shapes import cut_tube

from nnunet_curvi import pipelines
from nnunet_curvi.cli import app
from pnp_postprocess import InputError


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{variable}", variable)
    for folder, gap in (("cut", 4), ("whole", 0)):
        Path(folder).mkdir()
        for name in "ab":
            Image.fromarray(cut_tube(2, gap).astype(np.uint8)).save(f"{folder}/{name}.png")


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_every_command_has_a_documented_function():
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    for command in typer.main.get_command(app).commands.values():
        name = command.callback.__name__
        assert getattr(pipelines, name).__doc__
        assert f"`{name}(" in manual


def test_refine_returns_what_it_wrote_also_when_it_resumes():
    result = pipelines.refine("cut", Path("out"), report=True)
    case = result.cases["a"]
    assert (case.file, case.components_before, case.components_after) == (Path("out/a.png"), 2, 1)
    (change,) = case.changes
    assert change["voxels"] == np.sum(Image.open(case.file)) - cut_tube(2).sum()
    assert len(result.changes_csv.read_text().splitlines()) == 3
    assert change["id"] in result.report.read_text()
    written = case.file.stat().st_mtime_ns
    assert pipelines.refine(Path("cut"), "out", report=True) == result
    assert case.file.stat().st_mtime_ns == written


def test_evaluate_and_determine_return_what_they_wrote():
    scores = pipelines.evaluate("cut", "whole", "scores", report=False)
    stored = json.loads(Path("scores/metrics.json").read_text())
    assert (scores.cases, scores.mean, scores.report) == (stored["cases"], stored["mean"], None)
    assert scores.mean[0]["b0_error"] == 1
    best = pipelines.determine(source="cut", references="whole")
    (step,) = pickle.loads(best.file.read_bytes())[1]
    assert best.chosen == {"1": f"confidence {step['min_confidence']:.3g}"}


def test_failed_cases_come_with_the_result_of_the_others():
    Path("cut/b.png").write_text("not an image")
    with pytest.raises(pipelines.FailedCases, match="b.png cannot be read") as caught:
        pipelines.refine("cut", "out")
    failure = pickle.loads(pickle.dumps(caught.value))  # as a worker process hands it back
    assert (list(failure.causes), list(failure.result.cases)) == (["b"], ["a"])
    with pytest.raises(pipelines.FailedCases) as caught:
        pipelines.determine(source="cut", references="whole")
    assert caught.value.result is None
    assert not Path("cut/postprocessing.pkl").exists()


def test_messages_go_to_the_logger_and_progress_to_the_callback(caplog, monkeypatch):
    seen = []

    def progress(items, title):
        seen.append((title, list(items)))
        return items

    monkeypatch.setattr(logging.getLogger("nnunet_curvi"), "propagate", True)
    with caplog.at_level(logging.INFO, "nnunet_curvi"):
        pipelines.refine("cut", "out", progress=progress)
    assert seen == [("Refining", ["a", "b"])]
    assert "a.png: 2 -> 1 components" in caplog.text


def test_nothing_is_printed_even_for_a_failed_case():
    code = """
import contextlib, pathlib
from nnunet_curvi import pipelines
pipelines.determine(source="cut", references="whole")
pipelines.evaluate(["cut", "whole"], "whole", "scores")
pipelines.import_dataset("cut", "whole", 1)
pipelines.segment("cut", "segmented")
pipelines.synth(2, cases=2)
pathlib.Path("cut/b.png").write_text("not an image")
with contextlib.suppress(pipelines.FailedCases):
    pipelines.refine("cut", "out", report=True)
"""
    assert python(code) == ""
    assert Path("out/a.png").exists()


def test_a_wrong_path_is_reported_before_torch_is_imported():
    code = """
import contextlib, sys
from nnunet_curvi.cli import main
for line in (
    "refine -i none -o out", "refine -i cut -o cut", "predict -i cut -o out -d 1", "plan -d 1",
    "determine -i cut -ref none", "evaluate -i cut -ref none -o out", "segment -i none -o out",
    "import -i cut -ref none -d 1", "synth -d 1 --from-labels none", "demo -o cut",
    "export-reconnector -d 1 -o own.safetensors",
):
    with contextlib.suppress(SystemExit):
        main(line.split())
assert not {"torch", "numba"} & set(sys.modules)
"""
    assert python(code).count("Error: ") == 11


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pipelines.refine("cut", "out", device="gpu"), "cpu, cuda, mps"),
        (lambda: pipelines.refine("cut", "out", strength="mild"), "gentle, normal, strong"),
        (lambda: pipelines.predict("cut", "out", 1, step_size=0), "step size"),
        (lambda: pipelines.evaluate([], "whole", "out"), "at least one folder"),
        (lambda: pipelines.import_dataset("cut", "whole", 1000), "from 0 to 999"),
        (lambda: pipelines.synth(1, dim=4), "2 or 3"),
        (lambda: pipelines.synth(1, cases=1), "at least 2"),
    ],
)
def test_values_that_the_flags_would_refuse_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    "command", ["refine -o out", "evaluate -ref whole -o out", "determine -ref whole"]
)
def test_a_label_that_dataset_json_lacks_is_named(curvi, command):
    Path("cut/dataset.json").write_text(json.dumps({"labels": {"background": 0, "vessel": 1}}))
    Image.fromarray(cut_tube(2) * np.uint8(2)).save("cut/b.png")
    assert "holds the label 2" in curvi(*command.split(), "-i", "cut", status=1)


def test_version(curvi):
    assert curvi("--version") == f"nnunet-curvi {version('nnunet-curvi')}\n"
