"""What `pyproject.toml` has no setting for: the `.pth` file, and packages that move on install."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithStartupFile(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is assembled in `install_lib`, and ignores `build_lib`.
        root = (
            self.get_finalized_command("install").install_lib
            if self.editable_mode
            else self.build_lib
        )
        self.copy_file("nnunet_curvi.pth", str(Path(root, "nnunet_curvi.pth")))


setup(
    cmdclass={"build_py": BuildWithStartupFile},
    packages=[
        *find_packages(include=["nnunet_curvi*", "pnp_postprocess*"]),
        "nnunet_curvi.plans",
        "nnunet_curvi.trainers",
    ],
)
