import doctest
import importlib
import re
import shlex
from pathlib import Path

import pytest
import typer
from nnunet_curvi.trainers.options import Options
from PIL import Image

from nnunet_curvi.cli import _repeat_fold_flag, app

ROOT = Path(__file__).parents[1]
PAGES = "\n".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
COMMANDS = typer.main.get_command(app).commands
WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("nnunet_curvi", "pnp_postprocess")
    for file in sorted((ROOT / package).rglob("*.py"))
    if ">>>" in file.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed


def test_python_in_the_manual_runs():
    # The snippets of python.md need files and a model, so test_manual.py runs them.
    others = PAGES.replace((ROOT / "docs/python.md").read_text(), "")
    blocks = re.findall(r"```python\n(.*?)```", others, re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})


def test_the_example_in_each_commands_help_parses():
    examples = [re.search(r"Example: (.*)", command.help)[1] for command in COMMANDS.values()]
    for line in examples:
        _, name, *arguments = _repeat_fold_flag(shlex.split(line, comments=True))
        assert COMMANDS[name].make_context(name, arguments).params


def test_each_option_is_documented():
    assert [name for name in Options.model_fields if f"`{name}`" not in PAGES] == []


def test_demo_trains_and_reconnects(curvi, tmp_path, monkeypatch):
    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.delenv(variable, raising=False)
    printed = curvi("demo", "-o", tmp_path / "démo folder")
    (dice, before), (_, after) = (
        map(float, re.search(rf"{title} +([\d.]+) +([\d.]+)", printed).groups())
        for title in ("nnUNetv2_predict", "curvi refine")
    )
    assert dice > 60
    assert after < before
    assert Image.open(tmp_path / "démo folder/demo.png").width > 1000
