"""The classes that `--label` names."""

from collections.abc import Sequence

from nnunet_curvi.io.schema import LabelSchema, Structure
from pnp_postprocess.core.errors import InputError

ALL = "all"


def named_structures(names: Sequence[str], schema: LabelSchema, case: str) -> list[Structure]:
    """A structure is named by `all`, by its name, or by all of its labels."""
    if ALL in names:
        return schema.structures
    chosen = [
        structure
        for structure in schema.structures
        if structure.name in names or set(map(str, structure.labels)) <= set(names)
    ]
    found = {str(word) for structure in chosen for word in (structure.name, *structure.labels)}
    if absent := [name for name in names if name not in found]:
        known = ", ".join(structure.name for structure in schema.structures)
        raise InputError(
            f"--label {absent[0]} names no class of {case}, which has: {known}. Name one of those "
            "or, if only some cases have the class, give the dataset.json that lists it."
        )
    return chosen
