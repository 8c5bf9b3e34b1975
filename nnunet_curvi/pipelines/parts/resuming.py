"""A note in `.curvi/` on each image that we write.

With it a stopped run resumes, and an image that someone else wrote or edited is never replaced.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nnunet_curvi.io.history import NOTES_FOLDER
from nnunet_curvi.io.log import log
from nnunet_curvi.io.safely import copy_file, digest, read_json, write_json
from pnp_postprocess.core.errors import InputError

Record = dict[str, Any]  # must survive a round trip through JSON


def run_once(
    image: Path, inputs: Iterable[Path], settings: object, work: Callable[[], Record]
) -> Record:
    """Do the work that writes `image`, or return its record if the same was done before.

    The work is redone if one of the record's "companions", files relative to the image, is gone.
    """
    files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in inputs if f.exists()]
    stamp = repr((version("nnunet-curvi"), settings, files))
    earlier = _checked_note(image)
    if _is_reviewed(earlier):
        raise InputError(
            f"{image} is a final mask of `curvi apply`, whose rejected changes would come back. "
            "Delete it, or give -o another place."
        )
    companions = earlier.get("record", {}).get("companions", ())
    if earlier.get("stamp") == stamp and all((image.parent / f).exists() for f in companions):
        log.info(f"{image.name}: already done")
        return earlier["record"]
    note: Record = {"stamp": stamp}
    with guarded(image, note):
        note["record"] = work()
    return note["record"]


@contextmanager
def guarded(image: Path, note: Record | None = None) -> Iterator[Path]:
    """Write an image within. One that we did not write, or that was edited since, is refused."""
    earlier = _checked_note(image)
    write_json(_note_file(image), {"unfinished": True})
    try:
        yield image
    except Exception:  # after a failure, the image that is there must be protected again
        kept = earlier if _is_reviewed(earlier) else {}
        write_json(_note_file(image), kept | {"digest": digest(image) if image.exists() else None})
        raise
    write_json(_note_file(image), (note or {}) | {"digest": digest(image)})


def record_of(image: Path) -> Record:
    """The record of the work that wrote an image. Empty if the image is not as that left it."""
    note = _read_note(image)
    return note.get("record", {}) if note and note.get("digest") == digest(image) else {}


def records_in(folder: Path) -> list[Record]:
    """The records of all images that we wrote into a folder, and that are still there."""
    images = (folder / note.stem for note in sorted((folder / NOTES_FOLDER).glob("*.json")))
    return [_read_note(image).get("record", {}) for image in images if image.exists()]


@contextmanager
def renewed(file: Path) -> Iterator[Path]:
    """Write a table or a page within. One that was edited is first copied to another name."""
    _keep_if_edited(file)
    yield file
    write_json(_note_file(file), {"digest": digest(file)})


def clear(file: Path) -> None:
    """Remove a file that no longer describes its folder. One that was edited is renamed."""
    _keep_if_edited(file)
    file.unlink(missing_ok=True)


def require_no_review_page(page: Path) -> None:
    """For another command's report, which has the same name."""
    if page.exists() and _read_note(page).get("digest") == digest(page):
        raise InputError(
            f"{page} is the page on which a refinement is reviewed, and would be replaced. Give -o "
            "another folder, or pass --no-report."
        )


def _is_reviewed(note: Record) -> bool:
    return "review" in note.get("record", {})


def _keep_if_edited(file: Path) -> None:
    if file.exists() and _read_note(file).get("digest") != digest(file):
        copies = (file.with_name(f"edited-{number}.{file.name}") for number in itertools.count(1))
        copy = next(copy for copy in copies if not copy.exists())
        copy_file(file, copy)
        log.warning(f"{file} is not as curvi left it, and is kept as {copy.name}.")


def _read_note(image: Path) -> Record:
    return read_json(_note_file(image)) if _note_file(image).exists() else {}


def _note_file(image: Path) -> Path:
    return image.parent / NOTES_FOLDER / f"{image.name}.json"


def _checked_note(image: Path) -> Record:
    """The note on an image, empty if there is no image. Raises if the two disagree."""
    if not image.exists():
        return {}
    note = _read_note(image)
    if not note.get("unfinished") and note.get("digest") != digest(image):
        raise InputError(
            f"{image} exists, and is not as curvi left it. Delete it, or give -o another place."
        )
    return note
