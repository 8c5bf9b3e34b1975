"""For how long the components term keeps a GPU waiting: the time of its work on the host.

python benchmarks/components_term.py
"""

import time
from unittest.mock import patch

import numpy as np
import torch
from scipy import ndimage
from timing import hardware

from nnunet_curvi.htc import components
from nnunet_curvi.htc.targets import Target
from pnp_postprocess.reconnector.synth import random_pair

BATCHES = ((2, 1, 128, 128, 128), (12, 1, 512, 512))


def host_milliseconds(probabilities: np.ndarray, labels: np.ndarray) -> float:
    foreground = torch.from_numpy(probabilities)
    truth = Target(torch.from_numpy(labels), regions=False, ignore_label=None)
    arguments = (torch.cat([1 - foreground, foreground], 1), truth, truth.skeleton())
    with patch.object(components, "_find_pairs", wraps=components._find_pairs) as host:
        components.surplus_components(*arguments)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        components._find_pairs(*host.call_args.args, **host.call_args.kwargs)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    print(hardware())
    print("| Batch | Content | ms |\n|---|---|---|")
    for shape in BATCHES:
        rng = np.random.default_rng(0)
        pairs = [random_pair(rng, shape[2:]) for _ in range(shape[0])]
        vessels, labels = (np.stack(part)[:, None] for part in zip(*pairs, strict=True))
        noise = rng.random(shape, np.float32)
        organ = np.zeros(shape, bool)
        organ[(..., *(slice(size // 4, 3 * size // 4) for size in shape[2:]))] = True
        smooth = ndimage.uniform_filter(noise, [1, 1, *[3] * (len(shape) - 2)])
        tangle = smooth > np.quantile(smooth, 0.85)
        contents = {
            "vessels": (vessels.astype(np.float32), labels),
            "vessels and an organ": (np.where(organ, 0.9 + noise / 10, vessels), labels | organ),
            "untrained": (noise, labels),
            "a dense tangle of thin labels": (tangle * noise, tangle),
        }
        for name, (probabilities, truth) in contents.items():
            print(f"| {shape} | {name} | {host_milliseconds(probabilities, truth):.1f} |")


if __name__ == "__main__":
    main()
