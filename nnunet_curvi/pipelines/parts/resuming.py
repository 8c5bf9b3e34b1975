"""A note in `.curvi/` on each image that we write.

With it a stopped run resumes, and an image that someone else wrote or edited is never replaced.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nnunet_curvi.io.log import log
from nnunet_curvi.io.safely import digest, read_json, write_json
from pnp_postprocess.core.errors import InputError

Record = dict[str, Any]  # must survive a round trip through JSON


def run_once(
    image: Path, inputs: Iterable[Path], settings: object, work: Callable[[], Record]
) -> Record:
    """Do the work that writes `image`, or return its record if the same was done before."""
    files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in inputs if f.exists()]
    stamp = repr((version("nnunet-curvi"), settings, files))
    if (earlier := _checked_note(image)).get("stamp") == stamp:
        log.info(f"{image.name}: already done")
        return earlier["record"]
    note: Record = {"stamp": stamp}
    with guarded(image, note):
        note["record"] = work()
    return note["record"]


@contextmanager
def guarded(image: Path, note: Record | None = None) -> Iterator[Path]:
    """Write an image within. One that we did not write, or that was edited since, is refused."""
    _checked_note(image)
    write_json(_note_file(image), {"unfinished": True})
    try:
        yield image
    except Exception:  # after a failure, the image that is there must be protected again
        write_json(_note_file(image), {"digest": digest(image) if image.exists() else None})
        raise
    write_json(_note_file(image), (note or {}) | {"digest": digest(image)})


def _note_file(image: Path) -> Path:
    return image.parent / ".curvi" / f"{image.name}.json"


def _checked_note(image: Path) -> Record:
    """The note on an image, empty if there is no image. Raises if the two disagree."""
    if not image.exists():
        return {}
    note = read_json(_note_file(image)) if _note_file(image).exists() else {}
    if not note.get("unfinished") and note.get("digest") != digest(image):
        raise InputError(
            f"{image} exists, and is not as curvi left it. Delete it, or give -o another place."
        )
    return note
