"""Writes that complete or leave no trace, and reads whose failure names the file."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pnp_postprocess.core.errors import InputError


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[Path]:
    """Yield a place to write a file or a new folder, which becomes `path` only on success."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not `mkdtemp`: on Windows, what is made in there stays its owner's alone when moved.
        scratch = path.parent / f".curvi-{uuid.uuid4().hex[:12]}"
        scratch.mkdir()
        try:
            draft = scratch / (draft_name or path.name)
            yield draft
            draft.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, or choose a folder "
            "that you may write to."
        ) from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Decoders raise all sorts of errors for a damaged file; they all mean the same to a user."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise InputError(
            f"{path} cannot be read as {kind} ({cause}). Check it, or save it again."
        ) from error


def require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Give -o a new or empty folder.")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, "a JSON object"):
        return dict(json.loads(path.read_bytes()).items())


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def keep_earlier(*files: Path) -> list[Path]:
    """Copy those of the files that exist to `NAME.1.SUFFIX`, or the next number free for all."""
    number = 1
    while any(file.with_suffix(f".{number}{file.suffix}").exists() for file in files):
        number += 1
    copies = {file: file.with_suffix(f".{number}{file.suffix}") for file in files if file.exists()}
    for file, copy in copies.items():
        copy_file(file, copy)
    return list(copies.values())


def digest(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum.update(block)
    return checksum.hexdigest()
