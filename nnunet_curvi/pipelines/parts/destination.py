"""Where a run's files go. An input is never among them."""

from collections.abc import Iterable
from pathlib import Path

from nnunet_curvi.io.discovery import SLICER_SUFFIX, is_one_case, suffix_of
from pnp_postprocess.core.errors import InputError


def _require_not_an_input(path: Path, inputs: Iterable[Path | None]) -> None:
    if any(path.resolve() == given.resolve() for given in inputs if given):
        raise InputError(
            f"{path} is also an input, which is never overwritten. Give -o another place."
        )


class Destination:
    """A folder or, for a single case, one file."""

    def __init__(self, output: Path, source: Path, *other_inputs: Path | None) -> None:
        is_one_file = suffix_of(output) and not output.is_dir() and is_one_case(source)
        self.file = output if is_one_file else None
        self.folder = output.parent if is_one_file else output
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Give -o a folder.")
        _require_not_an_input(output, (source, *other_inputs))

    def image(self, name: str, suffix: str, inputs: Iterable[Path]) -> Path:
        """The place for one case's image."""
        path = self.file or self.folder / (name + suffix)
        # A Slicer segmentation is one by its header, so it may end in a plain `.nrrd`.
        if not path.name.lower().endswith(suffix.lower().replace(SLICER_SUFFIX, ".nrrd")):
            raise InputError(f"{path} must end in {suffix.lower()}, or be a folder.")
        _require_not_an_input(path, inputs)
        return path

    def extra(self, name: str) -> Path:
        """The place for a file that describes the whole run."""
        return self.folder / (f"{self.file.name}.{name}" if self.file else name)
