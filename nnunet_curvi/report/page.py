"""One HTML file that needs nothing else: tables, a list of cases, and each case's pictures."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import jinja2

from nnunet_curvi.io.safely import replacing

MOST_PICTURE_BYTES = 50_000_000  # a browser opens a page of this size in about a second

Row = Mapping[str, Any]  # by column: text, a number, a `Cell`, or None for an empty cell


class Column(NamedTuple):
    title: str
    unit: str = ""
    better: str = ""  # "higher" or "lower"
    meaning: str = ""


class Cell(NamedTuple):
    value: float  # by which the column is sorted
    text: str
    note: str = ""  # in small print below the text
    strong: bool = False


class Picture(TypedDict, total=False):
    overlay: str  # a data URL; what is transparent in it shows the background
    background: str
    aspect: float  # width over height
    width: str  # with its unit
    sides: str  # the patient's directions at the left, right, top and bottom
    markers: list[tuple[str, float, float]]  # a strip's name or none, and x and y from 0 to 1


class Figure(TypedDict):
    title: str
    views: list[Picture]  # one per view of the case, or a single one


class Strip(TypedDict, total=False):
    """Figures that stand side by side."""

    figures: list[Figure]
    name: str  # what a marker calls it
    caption: str


class Gallery(TypedDict, total=False):
    title: str
    text: str
    legend: list[tuple[str, str]]  # a meaning and its colour
    strips: list[Strip]
    close_ups: bool  # small figures, of which several strips fit on a line


class Section(TypedDict, total=False):
    """One case."""

    name: str
    rows: Sequence[Row]  # in the table of cases
    views: list[str]  # the names of the directions from which a volume is shown
    galleries: list[Gallery]


def number(value: float) -> str:
    """Counts as they are, and other numbers with two decimals or, if small, two digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:.2f}"


def write_page(
    path: Path,
    title: str,
    tables: Mapping[str, Sequence[Row]],
    cases: Sequence[Section],
    note: str,
    *,
    columns: Mapping[str, Column] | None = None,
    facts: Mapping[str, object] | None = None,
    notices: Sequence[str] = (),
    captions: Mapping[str, str] | None = None,
    filter_by: str | None = None,
) -> None:
    """Write the page. Past `MOST_PICTURE_BYTES`, the later cases are listed without pictures.

    Args:
        tables: by title. They stand above the cases.
        note: a sentence on the table of cases.
        columns: what the tables' keys mean. Any other key is shown as it is.
        facts: the folders and settings of the run. Those without a value are left out.
        notices: what the reader must not overlook, such as a failed case.
        captions: a sentence on each table, by its title.
        filter_by: a column of text. The table of cases then shows one of its values at a time.
    """
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    templates.tests["cell"] = lambda value: isinstance(value, Cell)
    case_rows = [row for case in cases for row in case["rows"]]
    keys = dict.fromkeys(
        key for rows in (*tables.values(), case_rows) for row in rows for key in row
    )
    page = templates.get_template("page.html").stream(
        title=title,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        tables=tables,
        cases=cases,
        case_rows=case_rows,
        pictures=_pictures(cases),
        note=note,
        columns={key: (columns or {}).get(key, Column(key)) for key in keys},
        facts={name: value for name, value in (facts or {}).items() if value},
        notices=notices,
        captions=captions or {},
        filter_by=filter_by,
    )
    with replacing(path) as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")


def _pictures(cases: Sequence[Section]) -> list[dict[str, Any]]:
    """The galleries of as many cases as fit, with each distinct image stored once per case."""
    packed = []
    size = 0
    for case in cases:
        images: dict[str, int] = {}
        galleries = _with_image_numbers(case.get("galleries", []), images)
        packed.append({"views": case.get("views", []), "galleries": galleries, "images": [*images]})
        size += sum(map(len, images))
        if size > MOST_PICTURE_BYTES:
            break
    return packed


def _with_image_numbers(content: Any, images: dict[str, int]) -> Any:
    if isinstance(content, list):
        return [_with_image_numbers(item, images) for item in content]
    if not isinstance(content, dict):
        return content
    return {
        key: images.setdefault(value, len(images))
        if key in ("overlay", "background")
        else _with_image_numbers(value, images)
        for key, value in content.items()
    }
