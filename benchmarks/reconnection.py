"""Score `refine` on stored predictions and on correct labels, and `segment` on images.

CURVI_DATA=... python benchmarks/reconnection.py [refine] [labels] [segment] [ablation]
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
from pnp_postprocess import Reconnector, apply_changes, assess_labels, refine, segment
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
IMAGES = ("drive/test", "stare", "cracks", "cornea", "vesselnn/test")


class Case(NamedTuple):
    mask: np.ndarray
    probabilities: np.ndarray | None
    truth: np.ndarray
    spacing: np.ndarray


def predictions(name: str) -> list[Case]:
    files = find_cases(data_folder() / name)
    truths = partners(files, data_folder() / PREDICTIONS[name])
    cases = []
    for case, file in files.items():
        mask = read_mask(file)
        archive = file.with_name(f"{case}.npz")
        soft = (
            read_probabilities(archive)[1].reshape(mask.labels.shape) if archive.exists() else None
        )
        cases.append(
            Case(mask.labels > 0, soft, read_mask(truths[case]).labels > 0, mask.image.spacing)
        )
    return cases


def scored(cases: list[Case], method: Callable[[Case], np.ndarray]) -> dict[str, float]:
    return summarize([score(method(case), case.truth, before=case.mask) for case in cases])


def refining(soft: bool, **options: Any) -> Callable[[Case], np.ndarray]:
    return lambda case: refine(
        case.probabilities if soft else case.mask, spacing=case.spacing, **options
    )


def refinement(_: argparse.Namespace) -> Iterator[dict]:
    for name in PREDICTIONS:
        cases = predictions(name)
        yield {"input": name, "from": "unrefined", **scored(cases, lambda case: case.mask)}
        for soft in (False, True) if cases[0].probabilities is not None else (False,):
            yield {
                "input": name,
                "from": "probabilities" if soft else "mask",
                **scored(cases, refining(soft)),
            }
        everything = scored(cases, refining(soft, accept_proposals=True))
        yield {"input": name, "from": "with all proposals", **everything}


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


def segmentation(_: argparse.Namespace) -> Iterator[dict]:
    for name in IMAGES:
        folder = data_folder() / name
        files = find_cases(folder / "images")
        truths = partners(files, folder / "labels")
        fields = partners(files, folder / "fov") if (folder / "fov").exists() else {}
        for tv_only in (True, False):
            rows = []
            for case, file in files.items():
                image = read_image(file)
                fov = read_mask(fields[case]).labels > 0 if fields else None
                mask = segment(image.intensities(), fov, spacing=image.spacing, tv_only=tv_only)
                rows.append(score(mask, read_mask(truths[case]).labels > 0, valid=fov))
            yield {"input": name, "method": "TV alone" if tv_only else "full", **summarize(rows)}


def ablation(args: argparse.Namespace) -> Iterator[dict]:
    cases = predictions("drive/test/stock_nnunet")
    normal = RULES["normal"]
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "no network": {"strength": replace(normal, passes=0)},
        "no total variation": {"strength": replace(normal, smoothing=0)},
        "three passes": {"strength": replace(normal, passes=3)},
        **{Path(path).stem: {"reconnector": Reconnector.open(path)} for path in args.reconnector},
    }
    for soft in (True, False):
        source = "probabilities" if soft else "mask"
        for name, options in variants.items():
            yield {"from": source, "variant": name, **scored(cases, refining(soft, **options))}
        alone = scored(
            cases,
            lambda case, soft=soft: (
                Reconnector.shipped(2)(case.probabilities if soft else case.mask) > 0.5
            ),
        )
        yield {"from": source, "variant": "network alone", **alone}


PARTS = {
    "refine": refinement,
    "labels": correct_labels,
    "segment": segmentation,
    "ablation": ablation,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument(
        "--reconnector", nargs="*", default=[], help="other 2D files for the ablation"
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        print_table(part, list(PARTS[part](arguments)))
