"""A process that has used this package can fork, and its children can use the package too."""

import multiprocessing
import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing
import numpy as np
import torch
from nnunet_curvi import SSLConv2d
from pnp_postprocess import Reconnector, refine, segment

torch.set_num_threads(2)
mask = np.zeros((200, 200), bool)
mask[19:22, 5:98] = mask[19:22, 102:195] = mask[150:153] = True
layer = SSLConv2d(4, 8)

def work():
    output = layer(torch.ones(1, 4, 64, 64))
    output.sum().backward()
    return refine(mask), segment(mask * 9.0), output.detach().numpy()

{before_the_fork}
with multiprocessing.get_context("fork").Pool(1) as pool:
    in_child = pool.apply_async(work).get(timeout=200)
assert in_child[0][20, 5:195].all()
for result, expected in zip(in_child, work()):
    np.testing.assert_allclose(result, expected, atol=1e-5)
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.parametrize("before_the_fork", ["refine(mask)", "Reconnector.shipped(3)"])
def test_a_forked_child_gets_its_parents_results(before_the_fork):
    # A fresh interpreter, since what matters is which threads the parent has started.
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(before_the_fork=before_the_fork)],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
