"""Polylines in VTK's XML format, which 3D Slicer and ParaView open."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from nnunet_curvi.io.safely import replacing

# By NumPy's kind of data: VTK's name for the type, and NumPy's.
TYPES = {"f": ("Float64", "<f8"), "i": ("Int32", "<i4"), "b": ("UInt8", "u1")}


def write_polylines(
    path: Path,
    lines: Sequence[np.ndarray],
    per_point: Mapping[str, np.ndarray],
    per_line: Mapping[str, np.ndarray],
) -> None:
    """`lines` are points `(n, 3)` in LPS millimetres. Viewers show the first of `per_point`."""
    points = np.concatenate([np.empty((0, 3)), *lines])
    root = Element("VTKFile", type="PolyData", version="0.1", byte_order="LittleEndian")
    data = SubElement(root, "PolyData")
    _add_array(SubElement(data, "FieldData"), "SPACE", np.array(["LPS"]))  # as Slicer declares it
    piece = SubElement(
        data, "Piece", NumberOfPoints=str(len(points)), NumberOfLines=str(len(lines))
    )
    ends = np.cumsum([len(line) for line in lines], dtype=int)
    groups = {
        "PointData": per_point,
        "CellData": per_line,
        "Points": {"Points": points},
        "Lines": {"connectivity": np.arange(len(points)), "offsets": ends},
    }
    for tag, arrays in groups.items():
        group = SubElement(
            piece, tag, {"Scalars": next(iter(arrays))} if tag == "PointData" else {}
        )
        for name, values in arrays.items():
            _add_array(group, name, values)
    indent(root)
    with replacing(path) as draft:
        ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)


def _add_array(parent: Element, name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "U":
        tag, kind = "Array", "String"
        content = b"".join(text.encode(errors="replace") + b"\0" for text in values)
    else:
        tag, (kind, dtype) = "DataArray", TYPES[values.dtype.kind]
        content = values.astype(dtype).tobytes()
    array = SubElement(parent, tag, type=kind, Name=name, format="binary")
    array.set("NumberOfTuples", str(len(values)))
    array.set("NumberOfComponents", str(values.shape[1] if values.ndim == 2 else 1))
    array.text = base64.b64encode(len(content).to_bytes(4, "little") + content).decode()
