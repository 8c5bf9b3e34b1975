"""How far `refine` brings the measurements of broken trees back to those of their references.

CURVI_DATA=... python benchmarks/measurement_refined.py [--cases N]
"""

import argparse
from collections.abc import Iterator

import numpy as np
from reconnection import predictions

from nnunet_curvi import measure
from nnunet_curvi.cli.console import print_table
from pnp_postprocess import refine

INPUTS = ("vessels3d/broken", "drive/test/stock_nnunet", "stare/stock_nnunet")


def measurements(mask: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    """`connected` is the length of the longest component."""
    result = measure(mask, spacing)
    (totals,) = result.totals
    connected = sum(row["length"] for row in result.branches if row["component"] == 1)
    columns = ("length", "mean_radius", "branches", "junctions", "ends", "components", "loops")
    return {"connected": connected, **{column: totals[column] for column in columns}}


def rows_of(name: str, most_cases: int | None) -> Iterator[dict]:
    stages: dict[str, list[dict[str, float]]] = {}
    for case in predictions(name)[:most_cases]:
        given = case.mask if case.probabilities is None else case.probabilities
        masks = {
            "reference": case.truth,
            "broken": case.mask,
            "refined": refine(given, spacing=case.spacing),
            "with all proposals": refine(given, spacing=case.spacing, accept_proposals=True),
        }
        for stage, mask in masks.items():
            stages.setdefault(stage, []).append(measurements(mask, case.spacing))
    for stage, cases in stages.items():
        means = {key: float(np.mean([case[key] for case in cases])) for key in cases[0]}
        yield {"input": name, "mask": stage, **means}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, help="of each input. Default: all")
    most = parser.parse_args().cases
    print_table("Means per case", [row for name in INPUTS for row in rows_of(name, most)])
