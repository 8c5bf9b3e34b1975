"""Accuracy on phantoms and speed on a large airway tree, beside skan and kimimaro.

pip install skan edt kimimaro  # for this file alone: kimimaro is GPL, and edt LGPL
CURVI_DATA=... python benchmarks/measurement.py [phantoms] [speed]
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import edt
import kimimaro
import numpy as np
import skan
from scipy.spatial import KDTree
from scoring import data_folder
from skimage.morphology import skeletonize

from nnunet_curvi import measure
from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.masks import read_mask
from pnp_postprocess.core.grid import bounding_box

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from phantoms import KINDS, Phantom, random_phantom  # noqa: E402

LENGTH_PERCENT = 2
RADIUS_VOXELS = 0.25  # of the finest edge
STENOSIS_POINTS = 5


class Found(NamedTuple):
    """One branch, as a tool gives it."""

    middle: np.ndarray
    length: float
    radius: float
    stenosis: float | None = None


def ours(mask: np.ndarray, spacing: np.ndarray) -> list[Found]:
    result = measure(mask, spacing)
    return [
        Found(
            line.points[len(line.points) // 2] * spacing,
            *map(row.get, ("length", "mean_radius", "stenosis")),
        )
        for row, line in zip(result.branches, result.centerlines, strict=True)
    ]


def with_skan(mask: np.ndarray, spacing: np.ndarray) -> list[Found]:
    radii = skeletonize(mask) * edt.edt(mask, anisotropy=spacing)
    if np.count_nonzero(radii) < 2:
        return []
    graph = skan.Skeleton(radii, spacing=spacing)
    middles = (graph.path_coordinates(i) * spacing for i in range(graph.n_paths))
    return [
        Found(points[len(points) // 2], length, radius)
        for points, length, radius in zip(
            middles, graph.path_lengths(), graph.path_means(), strict=True
        )
    ]


def with_kimimaro(mask: np.ndarray, spacing: np.ndarray) -> list[Found]:
    """Its default settings are for nanometres, so a spur here is 1.5 radii plus 2 voxels."""
    edges = np.append(spacing, 1)[:3]
    settings = kimimaro.intake.DEFAULT_TEASAR_PARAMS | {"scale": 1.5, "const": 2 * spacing.max()}
    skeletons = kimimaro.skeletonize(
        np.atleast_3d(mask), settings, anisotropy=edges, dust_threshold=0, progress=False
    )
    found = []
    for skeleton in skeletons.values():
        for path in skeleton.interjoint_paths(return_indices=True):
            points = skeleton.vertices[path][:, : mask.ndim]
            length = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
            found.append(Found(points[len(points) // 2], length, skeleton.radii[path].mean()))
    return found


Tool = Callable[[np.ndarray, np.ndarray], list[Found]]
TOOLS: dict[str, Tool] = {"curvi": ours, "skan": with_skan, "kimimaro": with_kimimaro}


def errors(phantom: Phantom, found: list[Found]) -> Iterator[tuple[float, float, float]]:
    """Of each true branch's length, radius and stenosis.

    A branch that a tool has split is the sum of the parts that lie nearest to it, spurs included.
    """
    axes = [KDTree(tube.points) for tube in phantom.tubes]
    owners = [np.argmin([axis.query(part.middle)[0] for axis in axes]) for part in found]
    for number, tube in enumerate(phantom.tubes):
        parts = [part for part, owner in zip(found, owners, strict=True) if owner == number]
        length = sum(part.length for part in parts)
        radius = sum(part.length * part.radius for part in parts) / (length or 1)
        stenosis = max((part.stenosis or 0 for part in parts), default=0)
        yield 100 * (length / tube.length - 1), radius - tube.radii.mean(), stenosis - tube.stenosis


def summary(values: np.ndarray, tolerance: float) -> str:
    sizes = np.abs(values)
    return f"{sizes.mean():.2f} / {sizes.max():.2f} / {np.mean(sizes <= tolerance):.0%}"


def phantoms(args: argparse.Namespace) -> Iterator[dict]:
    """Each error is given as its mean, its maximum, and the share within the tolerance."""
    for ndim in (3, 2):
        for kind in KINDS:
            cases = [random_phantom(kind, ndim, seed, thin=args.thin) for seed in range(args.seeds)]
            for name in args.tools:
                results = [(case, TOOLS[name](case.mask, case.spacing)) for case in cases]
                lengths, radii, stenoses = np.array(
                    [error for result in results for error in errors(*result)]
                ).T
                exact = sum(len(found) == len(case.tubes) for case, found in results)
                has_stenosis = name == "curvi" and kind in ("narrowing", "trunk")
                yield {
                    "phantom": f"{ndim}D {kind}",
                    "tool": name,
                    "length, %": summary(lengths, LENGTH_PERCENT),
                    "radius, voxels": summary(radii, RADIUS_VOXELS),
                    "stenosis, points": summary(stenoses, STENOSIS_POINTS) if has_stenosis else "",
                    "exact branches": f"{exact} of {len(cases)}",
                }


def speed(args: argparse.Namespace) -> Iterator[dict]:
    """The least CPU time of three warm runs; kimimaro has one."""
    read = read_mask(data_folder() / "large/airways.nii.gz")
    mask = np.ascontiguousarray(read.labels[bounding_box(read.labels, 1)] != 0)
    for name in args.tools:
        TOOLS[name](mask[-60:], read.image.spacing)
        seconds = []
        for _ in range(1 if name == "kimimaro" else 3):
            start = time.process_time()
            found = TOOLS[name](mask, read.image.spacing)
            seconds.append(time.process_time() - start)
        length = float(sum(part.length for part in found))
        yield {"tool": name, "seconds": min(seconds), "branches": len(found), "length, mm": length}


PARTS = {"phantoms": phantoms, "speed": speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--tools", nargs="*", default=list(TOOLS))
    parser.add_argument("--seeds", type=int, default=20, help="phantoms of each kind")
    parser.add_argument("--thin", action="store_true", help="count sizes in the finest voxel edge")
    arguments = parser.parse_args()
    for part in arguments.parts:
        print_table(part, list(PARTS[part](arguments)))
