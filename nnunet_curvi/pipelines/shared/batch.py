"""Work through many cases so that one bad file, or a killed run, costs no other case."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from nnunet_curvi.cli.console import err, out, progress_bar
from nnunet_curvi.io.discovery import suffix_of
from nnunet_curvi.io.safely import digest, read_json, write_json
from pnp_postprocess.core.errors import InputError

Result = TypeVar("Result")
Record = dict[str, Any]


class Batch:
    """Collects the cases that failed, to be named again at the end."""

    def __init__(self) -> None:
        self.failed: list[str] = []

    def each(
        self, names: Iterable[str], title: str, work: Callable[[str], Result]
    ) -> dict[str, Result]:
        results = {}
        for name in progress_bar(list(names), title):
            try:
                results[name] = work(name)
            except (InputError, MemoryError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and "memory" not in str(error):
                    raise  # torch reports a lack of memory as a RuntimeError; any other is ours
                cause = (
                    error
                    if isinstance(error, InputError)
                    else "Out of memory. Crop it, or use a larger machine."
                )
                err.print(f"Error in case {name}: {cause}", style="red")
                self.failed.append(name)
        return results

    def finish(self) -> None:
        if self.failed:
            raise InputError(
                f"{len(self.failed)} of the cases failed: {', '.join(self.failed)}. The causes are "
                "above."
            )


def share_of(cases: Mapping[str, Result], num_parts: int, part_id: int) -> dict[str, Result]:
    if not 0 <= part_id < num_parts:
        raise InputError(
            f"With -num_parts {num_parts}, -part_id must be from 0 to {num_parts - 1}."
        )
    return dict(list(cases.items())[part_id::num_parts])


class Destination:
    """Where a command's images go: a folder or, for a single input file, one file."""

    def __init__(self, output: Path, source: Path, *other_inputs: Path | None) -> None:
        self.file = (
            output if source.is_file() and suffix_of(output) and not output.is_dir() else None
        )
        self.folder = output.parent if self.file else output
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Give -o a folder.")
        for given in filter(None, (source, *other_inputs)):
            if given.resolve() == output.resolve():
                raise InputError(
                    f"{output} is also an input, which is never overwritten. Give -o another place."
                )

    def image(self, name: str, suffix: str, inputs: Iterable[Path]) -> Path:
        path = self.file or self.folder / (name + suffix)
        if suffix_of(path) != suffix.lower():
            raise InputError(f"{path} must end in {suffix.lower()}, or be a folder.")
        if any(path.resolve() == given.resolve() for given in inputs):
            raise InputError(
                f"{path} is also an input, which is never overwritten. Give -o another place."
            )
        return path

    def extra(self, name: str) -> Path:
        """A file that describes the whole run."""
        return self.folder / (f"{self.file.name}.{name}" if self.file else name)

    def once(
        self, result: Path, inputs: Iterable[Path], settings: object, work: Callable[[], Record]
    ) -> Record:
        """Do the work that writes `result`, unless the same was done before."""
        files = [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns)
            for file in inputs
            if file.exists()
        ]
        stamp = repr((version("nnunet-curvi"), settings, files))
        if (earlier := _our_note(result)).get("stamp") == stamp:
            out.print(f"{result.name}: already done")
            return earlier["record"]
        note: Record = {"stamp": stamp}
        with guarded(result, note):
            note["record"] = work()
        return note["record"]


def _note_file(image: Path) -> Path:
    return image.parent / ".curvi" / f"{image.name}.json"


def _our_note(image: Path) -> Record:
    """What we noted when we wrote the image, if it exists."""
    if not image.exists():
        return {}
    note = read_json(_note_file(image)) if _note_file(image).exists() else {}
    if not note.get("unfinished") and note.get("digest") != digest(image):
        raise InputError(
            f"{image} exists, and is not as curvi left it. Delete it, or give -o another place."
        )
    return note


@contextmanager
def guarded(image: Path, note: Record | None = None) -> Iterator[Path]:
    """Write an image within. One that we did not write, or that was edited since, is refused."""
    _our_note(image)
    write_json(_note_file(image), {"unfinished": True})
    try:
        yield image
    except Exception:  # a failed case must not leave its place open to replacement
        write_json(_note_file(image), {"digest": digest(image) if image.exists() else None})
        raise
    write_json(_note_file(image), (note or {}) | {"digest": digest(image)})
