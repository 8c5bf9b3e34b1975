"""Write the review page from the records of a folder's cases."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from nnunet_curvi.io.safely import replacing
from nnunet_curvi.report.review.images import IMAGES_FOLDER, images_file
from pnp_postprocess.changes import POSSIBLE_FINDING

# Images of more bytes than this stay in their folder, from which the page loads a case at a time.
MOST_INLINED_BYTES = 25_000_000
# A change is sent as a list of these, since the keys would double the size of a long list.
ROW_KEYS = (
    "id",
    "change",
    "class",
    *"xyz",
    "length",
    "voxels",
    "lowest_probability",
    "confidence",
    "reason",
    "needs",
)

Record = Mapping[str, Any]


def write_review_page(path: Path, records: Sequence[Record], failed: Mapping[str, str]) -> bool:
    """Returns whether the page holds its images itself."""
    files = [
        images_file(path.parent / record["file"]) for record in records if "connects" in record
    ]
    files = [file for file in files if file.exists()]
    inlined = sum(file.stat().st_size for file in files) <= MOST_INLINED_BYTES
    folder = Path(__file__).parent
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(folder), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    review = {
        "folder": path.resolve().parent.name,
        "imagesFolder": None if inlined else IMAGES_FOLDER,
        "possibleFinding": POSSIBLE_FINDING,
        "rowKeys": ROW_KEYS,
        "cases": list(map(_case, records)),
        "failed": list(failed.items()),
    }
    page = templates.get_template("page.html").stream(
        review=review,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M"),
        version=version("nnunet-curvi"),
        settings=list(dict.fromkeys(_flags(record.get("options", {})) for record in records)),
        has_scans=any(record.get("has_scans") for record in records),
        images=(file.read_text() for file in files if inlined),
    )
    with replacing(path) as draft:
        page.dump(str(draft), encoding="utf-8", errors="replace")
    return inlined


def _case(record: Record) -> dict[str, Any]:
    def values(row: Record) -> list[Any]:
        return [round(v, 4) if isinstance(v, float) else v for v in map(row.get, ROW_KEYS)]

    rows = {row["id"]: row for row in record["changes"] + record["proposals"]}
    connects = record.get("connects")
    return {
        **{key: record[key] for key in ("case", "file", "run", "unit", "summary", "conflicts")},
        "notes": record.get("notes", []),
        "limits": record.get("limits", ""),
        "hasImages": connects is not None,
        "made": len(record["changes"]),
        "rows": list(map(values, rows.values())),
        "connects": [(connects or {}).get(name) for name in rows],
    }


def _flags(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        flag = "-pp_pkl_file" if name == "pp_pkl_file" else "--" + name.replace("_", "-")
        for one in value if isinstance(value, list) else [value]:
            words += [flag] if one is True else [flag, str(one)]
    return " ".join(words) or "default settings"
