"""Each way of installing, into an environment where nnU-Net is a checkout beside it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LOOK_UP = """
import pickle
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name as find
ours = find("SSLHTCTrainer")
from nnunet_curvi.planning.presets import read_preset
from nnunet_curvi.trainers import SSLHTCTrainer
from pnp_postprocess import Reconnector
assert pickle.loads(pickle.dumps(ours)) is SSLHTCTrainer
assert find("Mine").__name__ == "Mine"
import importlib.resources, nnunet_curvi
assert nnunet_curvi.pipelines.refine.__doc__
assert (importlib.resources.files("nnunet_curvi.report") / "page.html").is_file()
assert read_preset("cpu") and Reconnector.shipped(2) and Reconnector.shipped(3)
"""


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("install")
    shutil.copytree(
        ROOT,
        place / "source",
        ignore=shutil.ignore_patterns(
            ".*", "build", "dist", "*.egg-info", "__pycache__", "curvi-demo", "venv"
        ),
    )
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "all"]):
        run("git", *words, cwd=place / "source")

    venv.create(place / "env", symlinks=True)
    (place / "libraries").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name == "nnunetv2":
            shutil.copytree(entry, place / "checkout/nnunetv2")
        elif "curvi" not in entry.name and entry.name != "pnp_postprocess":
            (place / "libraries" / entry.name).symlink_to(entry)
    (next(place.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        f"{place / 'checkout'}\n{place / 'libraries'}\n"
    )
    (place / "mine").mkdir()
    (place / "mine/mine.py").write_text(
        "from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer\n"
        "class Mine(nnUNetTrainer): pass\n"
    )
    return place


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_trainers_are_found_after_install_and_nothing_stays_after_uninstall(place, way):
    def python(*words):
        return run(
            place / "env/bin/python",
            *words,
            cwd=place,
            env=os.environ | {"nnUNet_extTrainer": str(place / "mine")},
        )

    def files():
        return {
            f: f.read_bytes()
            for part in ("checkout", "env/lib")
            for f in (place / part).rglob("*.p[yt]*")
            if f.suffix != ".pyc"
        }

    before, offline = files(), ("--no-deps", "--no-build-isolation", "--no-index")
    source = {"git": [f"git+{(place / 'source').as_uri()}"], "editable": ["-e", "./source"]}.get(
        way
    )
    if way == "wheel":
        python("-m", "pip", "wheel", *offline, "-w", "dist", "./source")
        source = list(place.glob("dist/*.whl"))
    python("-m", "pip", "install", *offline, *source)
    python("-c", LOOK_UP)
    python(
        "-c",
        "import importlib.util as u, sys; assert 'nnunet_curvi' not in sys.modules and not "
        "u.find_spec('trainers') and not u.find_spec('plans')",
    )
    python("-m", "pip", "uninstall", "-y", "nnunet-curvi")
    assert python("-c", "import os; print(os.environ['nnUNet_extTrainer'])").strip() == str(
        place / "mine"
    )
    assert files() == before


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import nnunet_curvi.cli", "numpy"),
        ("from nnunet_curvi import HTCLoss, SSLConv2d, SSLConv3d, use_ssl_convs", "nnunetv2"),
        ("from pnp_postprocess import refine, segment", "nnunet_curvi"),
        ("import nnunet_curvi.pipelines.parts.writer", "nnunetv2"),
    ],
)
def test_imports_run_one_way(code, unwanted, tmp_path):
    assert (
        run(
            sys.executable,
            "-c",
            f"import sys; {code}; print({unwanted!r} in sys.modules)",
            cwd=tmp_path,
        )
        == "False\n"
    )


def test_an_unsupported_nnunet_is_named(tmp_path):
    (tmp_path / "nnunetv2-2.6.2.dist-info").mkdir()
    (tmp_path / "nnunetv2-2.6.2.dist-info/METADATA").write_text("Name: nnunetv2\nVersion: 2.6.2\n")
    code = "from nnunet_curvi.cli import main; main(['plan', '-d', '1'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.startswith("Error: nnunet-curvi works with nnU-Net 2.8, and this is 2.6.2.")
