import os

import pytest
from hypothesis import HealthCheck, settings

# Two test workers and their child processes share the cores, so waiting threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.update(nnUNet_def_n_proc="1", nnUNet_n_proc_DA="1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# These take minutes each. Started last, one would leave the other worker idle.
SLOWEST_FILES = ("test_workflows", "test_manual", "test_docs", "test_trainers")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Fresh nnU-Net folders, for this process and its children."""
    from nnunet_curvi.nnunet.workspace import Workspace

    work = Workspace(tmp_path_factory.mktemp("nnunet"), workers=1)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in work.variables.items():
            patch.setenv(name, value)
        patch.chdir(work.folder)
        yield work


@pytest.fixture
def curvi(capsys):
    """Run a `curvi` command in this process, check its exit status, and return what it printed."""
    from nnunet_curvi.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = "".join(capsys.readouterr())
        assert stop.value.code == status, printed
        return printed

    return run
