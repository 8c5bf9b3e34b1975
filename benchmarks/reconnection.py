"""Score `refine` on stored predictions and on correct labels.

CURVI_DATA=... python benchmarks/reconnection.py [refine] [labels] [ablation] [--per-case]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scoring import data_folder, score, summarize

from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.probabilities import read_probabilities
from pnp_postprocess import Reconnector, apply_changes, assess, assess_labels, refine
from pnp_postprocess.core.grid import dilate
from pnp_postprocess.fbpd.scan import relative_contrast
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.rules import RULES

PREDICTIONS = {
    "drive/test/stock_nnunet": "drive/test/labels",
    "stare/stock_nnunet": "stare/labels",
    "vesselnn/test/stock_nnunet": "vesselnn/test/labels",
    "vessels3d/broken": "vessels3d/labels",
    "clinical3d/predicted": "clinical3d/labels",
}
CORRECT = ("drive/test/labels", "fives/labels", "cornea/labels", "topcow", "vessels3d/labels")
FAINT = 0.3  # the probability that the ablation's data term gives to what looks like vessel


class Case(NamedTuple):
    name: str
    mask: np.ndarray
    probabilities: np.ndarray | None
    image: np.ndarray | None
    truth: np.ndarray
    spacing: np.ndarray


def predictions(name: str) -> list[Case]:
    files = find_cases(data_folder() / name)
    truths = partners(files, data_folder() / PREDICTIONS[name])
    folder = (data_folder() / name).with_name("images")
    images = partners(files, folder) if folder.exists() else {}
    cases = []
    for case, file in files.items():
        mask = read_mask(file)
        archive = file.with_name(f"{case}.npz")
        soft = (
            read_probabilities(archive)[1].reshape(mask.labels.shape) if archive.exists() else None
        )
        image = read_image(images[case]).intensities() if images else None
        truth = read_mask(truths[case]).labels > 0
        cases.append(Case(case, mask.labels > 0, soft, image, truth, mask.image.spacing))
    return cases


def scored(cases: list[Case], method: Callable[[Case], np.ndarray]) -> dict[str, float]:
    return summarize([score(method(case), case.truth, before=case.mask) for case in cases])


def refining(inputs: str = "probabilities, image", **options: Any) -> Callable[[Case], np.ndarray]:
    """From those of the inputs that a case has."""

    def refined(case: Case) -> np.ndarray:
        soft = "probabilities" in inputs and case.probabilities is not None
        image = case.image if "image" in inputs else None
        source = case.probabilities if soft else case.mask
        return refine(source, image=image, spacing=case.spacing, **options)

    return refined


def refinement(args: argparse.Namespace) -> Iterator[dict]:
    for name in args.inputs:
        cases = predictions(name)
        results = [_scored_three_ways(case) for case in cases]
        for way in results[0]:
            yield {"input": name, "result": way, **_pooled(results, way)}
            for case, result in zip(cases, results, strict=True) if args.per_case else ():
                yield {"input": f"  {case.name}", "result": way, **_pooled([result], way)}


def _scored_three_ways(case: Case) -> dict[str, dict]:
    found = assess(case.mask, case.probabilities, image=case.image, spacing=case.spacing)
    ways = {
        "unrefined": [],
        "default": found.changes,
        "all proposals": found.changes + found.proposals,
    }
    scores = {}
    for way, changes in ways.items():
        mask = apply_changes(case.mask, changes)
        is_right = dilate(case.truth)[mask & ~case.mask]
        added = {"added": is_right.size, "added right": is_right.sum()}
        scores[way] = score(mask, case.truth, before=case.mask) | added
    return scores


def _pooled(results: list[dict[str, dict]], way: str) -> dict[str, float]:
    """`added_right` is the share of all added voxels that lie within one of the reference."""
    scores = [result[way] for result in results]
    worse = sum(r[way]["cldice"] < r["unrefined"]["cldice"] - 0.1 for r in results)
    added, right = (sum(row[key] for row in scores) for key in ("added", "added right"))
    return summarize(scores) | {"added_right": 100 * right / max(added, 1), "lose clDice": worse}


def correct_labels(_: argparse.Namespace) -> Iterator[dict]:
    for name in CORRECT:
        dice = []
        bridges = []
        components = []
        lost = 0
        for file in find_cases(data_folder() / name).values():
            mask = read_mask(file)
            labels = mask.labels
            changes = []
            for label in mask.classes:
                found = assess_labels(labels, [label], spacing=mask.image.spacing).changes
                labels = apply_changes(labels, found)
                changes += found
            bridges.append(sum(change.kind == "bridge" for change in changes))
            components.append(label_components(mask.labels)[1])
            same = np.count_nonzero((labels == mask.labels) & (labels > 0))
            dice.append(200 * same / (np.count_nonzero(labels) + np.count_nonzero(mask.labels)))
            lost += sum(label not in labels for label in mask.classes)
        yield {
            "input": name,
            "mean dice": np.mean(dice),
            "lowest": min(dice),
            "components per case": np.mean(components),
            "bridges per case": np.mean(bridges),
            "classes lost": lost,
        }


def with_scan_as_data(case: Case) -> np.ndarray:
    """The scan raises the data term's target, and the reconnector does not see it."""
    contrast = relative_contrast(np.moveaxis(case.image, -1, 0), case.mask)
    return refine(np.fmax(case.probabilities, FAINT * contrast.clip(0, 1)))


def ablation(args: argparse.Namespace) -> Iterator[dict]:
    cases = predictions("drive/test/stock_nnunet")
    normal = RULES["normal"]
    variants = {
        "default": refining(),
        "without the image": refining("probabilities"),
        "the image in the data term alone": with_scan_as_data,
        "mask and image": refining("image"),
        "mask alone": refining("mask"),
        "no reconnector": refining(strength=replace(normal, passes=0)),
        "one pass": refining(strength=replace(normal, passes=1)),
        "eight passes": refining(strength=replace(normal, settled_change=0)),
        "no total variation": refining(strength=replace(normal, smoothing=0)),
        "fbpd": refining(method="fbpd"),
        "fbpd without the image": refining("probabilities", method="fbpd"),
        "fbpd from the mask alone": refining("mask", method="fbpd"),
        **{Path(f).stem: refining(reconnector=Reconnector.open(f)) for f in args.reconnector},
    }
    for name, method in variants.items():
        yield {"variant": name, **scored(cases, method)}


PARTS = {
    "refine": refinement,
    "labels": correct_labels,
    "ablation": ablation,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument(
        "--reconnector", nargs="*", default=[], help="other 2D files for the ablation"
    )
    parser.add_argument("--inputs", nargs="+", choices=PREDICTIONS, default=list(PREDICTIONS))
    parser.add_argument("--per-case", action="store_true")
    arguments = parser.parse_args()
    for part in arguments.parts:
        print_table(part, list(PARTS[part](arguments)))
