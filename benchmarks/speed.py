"""Time each feature through Python and through its command, on small and large inputs.

CURVI_DATA=... python benchmarks/speed.py [python] [commands] [growth]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scoring import data_folder
from timing import best_of, hardware

from nnunet_curvi import evaluate
from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.io.probabilities import read_probabilities
from pnp_postprocess import Reconnector, refine, segment
from pnp_postprocess.reconnector.synth import random_pair
from pnp_postprocess.reconnector.synth.examples import examples_from_mask

# A child inherits the peak memory of its parent, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def through_python() -> Iterator[dict]:
    """Each time also as a ratio to one pass of the reconnector over a DRIVE image."""
    data = data_folder()
    soft = read_probabilities(data / "drive/test/stock_nnunet/01.npz")[1, 0].astype(np.float32)
    image, large_image = (
        read_image(data / f).intensities()
        for f in ("drive/test/images/01.tif", "fives/images/2_A.png")
    )
    names = (
        "drive/test/fov/01.gif",
        "drive/test/labels/01.gif",
        "fives/labels/2_A.png",
        "vessels3d/broken/brain2.nii.gz",
    )
    fov, truth, large, volume = (read_mask(data / name).labels > 0 for name in names)
    pairs = examples_from_mask(np.random.default_rng(0), truth, np.ones(2), truth.shape)
    one_pass = best_of(lambda: Reconnector.shipped(2)(soft))
    jobs = {
        "refine, DRIVE probabilities": lambda: refine(soft),
        "refine, DRIVE probabilities and image": lambda: refine(soft, image=image),
        "refine, DRIVE mask": lambda: refine(soft > 0.5),
        "refine, FIVES mask": lambda: refine(large),
        "refine, brain MRA": lambda: refine(volume, spacing=(0.8, 0.51, 0.51)),
        "segment, DRIVE": lambda: segment(image, fov),
        "segment, FIVES": lambda: segment(large_image),
        "one pair from a DRIVE tree": lambda: next(pairs),
        "evaluate, DRIVE": lambda: evaluate(soft > 0.5, truth),
    }
    seconds = {name: best_of(job, 1 if "MRA" in name else 3) for name, job in jobs.items()}
    seconds["one pair with a new tree, DRIVE-sized"] = (
        best_of(lambda: [random_pair(np.random.default_rng(s), soft.shape) for s in range(10)], 1)
        / 10
    )
    return (
        {"job": name, "seconds": f"{s:.3f}", "network passes": s / one_pass}
        for name, s in seconds.items()
    )


def through_commands() -> Iterator[dict]:
    """Whole processes, after a first run has compiled the kernels."""
    jobs = [
        "--help",
        "refine -i drive/test/stock_nnunet/01.png",
        "refine -i drive/test/stock_nnunet",
        "refine -i fives/labels",
        "refine -i topbrain/topcow_ct_001.nii.gz --label all",
        "refine -i large/airways.nii.gz",
        "refine -i large/lung_vessels.nii.gz",
        "segment -i drive/test/images/01.tif --fov drive/test/fov/01.gif",
        "segment -i fives/images",
        "determine -i drive/test/stock_nnunet -ref drive/test/labels",
        "evaluate -i large/airways.nii.gz -ref large/airways.nii.gz",
        "evaluate -i large/lung_vessels.nii.gz -ref large/lung_vessels.nii.gz",
    ]
    for job in jobs:
        with tempfile.TemporaryDirectory() as output:
            start = time.perf_counter()
            words = [
                Path(sys.executable).with_name("curvi"),
                *job.split(),
                *["-o", output] * (" " in job),
            ]
            kilobytes = subprocess.check_output(
                [sys.executable, "-c", MEASURE, *words], cwd=data_folder()
            )
            yield {
                "curvi": job,
                "seconds": time.perf_counter() - start,
                "GiB": int(kilobytes) / 2**20,
            }


def growth() -> Iterator[dict]:
    """`refine` on ten times an input, over the input. Memory is NumPy's; tiles bound torch's."""
    for shape, copies in itertools.product(((600, 600), (96, 96, 96)), (1, 4)):
        small = np.concatenate([random_pair(np.random.default_rng(3), shape).broken] * copies)
        costs = []
        refine(small)  # loads the kernels, which would count as memory
        for array in (small, np.concatenate([small] * 10)):
            tracemalloc.start()
            refine(array)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            start = time.perf_counter()
            refine(array)
            costs.append((time.perf_counter() - start, peak))
        slower, larger = np.divide(costs[1], costs[0])
        yield {"input": str(small.shape), "time": slower, "memory": larger}


PARTS = {
    "python": through_python,
    "commands": through_commands,
    "growth": growth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    print(hardware())
    for part in parser.parse_args().parts:
        print_table(part, list(PARTS[part]()))
