"""One HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from nnunet_curvi.io.safely import replacing

Row = Mapping[str, Any]
# One case: its "name", its "rows" in the table of cases, and what `case_figures` returns.
Section = dict[str, Any]


def write_page(
    path: Path, title: str, tables: Mapping[str, Sequence[Row]], cases: Sequence[Section], note: str
) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").stream(
        title=title, tables=tables, cases=cases, note=note
    )
    with replacing(path) as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")
