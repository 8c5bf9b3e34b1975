"""A reviewer's decisions, from a CSV that may have been through a spreadsheet."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from nnunet_curvi.io.safely import reading
from pnp_postprocess.core.errors import InputError

COLUMNS = ("case", "id", "decision")
SEPARATORS = ",;\t|"
WORDS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject"}
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls


class Decision(NamedTuple):
    place: str  # the file and line, for messages
    case: str  # as the file spells it
    id: str
    verdict: str  # "accept" or "reject"
    run: str  # empty if the file does not say


def read_decisions(path: Path) -> list[Decision]:
    """Rows without a decision are left out, so `changes.csv` with one more column will do."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --decisions the CSV from the review page.")
    with reading(path, "a table of decisions"):
        rows = _rows(path)
    decisions = []
    for line, row in rows:
        place, word = f"{path}, line {line}", row.get("decision", "")
        if not word:
            continue
        if word.casefold() not in WORDS:
            raise InputError(f"{place}: {word!r} is no decision. Write accept or reject.")
        change, run = (row.get(column, "").casefold() for column in ("id", "run"))
        decisions.append(Decision(place, row.get("case", ""), change, WORDS[word.casefold()], run))
    return decisions


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The rows below the header, with their line numbers."""
    content = path.read_bytes()
    if content.startswith(WORKBOOK_SIGNATURES):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    text = _decoded(content)
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        # Some programs put a title, or `sep=;`, above the header.
        headers = ([cell.strip().casefold() for cell in cells] for cells in reader)
        if header := next((cells for cells in headers if set(COLUMNS) <= set(cells)), None):
            if twice := [column for column in COLUMNS if header.count(column) > 1]:
                raise InputError(f"{path} has two columns {twice[0]!r}. Delete one of them.")
            return [
                (reader.line_num, dict(zip(header, map(str.strip, cells), strict=False)))
                for cells in reader
            ]
    raise InputError(
        f"{path} has no header with the columns {', '.join(COLUMNS)}. Use the file that the "
        "review page downloads, or add those columns."
    )


def _decoded(content: bytes) -> str:
    if b"\0" in content:
        is_big_endian = content.startswith((b"\xfe\xff", b"\0"))
        return content.decode("utf-16-be" if is_big_endian else "utf-16-le").lstrip("\ufeff")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:  # in another code page only names differ, and ids tell them apart
        return content.decode("cp1252", errors="replace")
