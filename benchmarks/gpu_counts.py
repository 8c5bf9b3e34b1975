"""What a GPU would do in a forward and backward pass, counted on the meta device in eager mode.

python benchmarks/gpu_counts.py

A launch is an operator that is not a view. Its bytes are those of its inputs and outputs.
"""

from typing import Any

import torch
from networks import PLANS, build
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nnunet_curvi.planning.memory import BYTES_PER_WEIGHT, PeakMemory

VARIANTS = {
    "SSLTrainer": ("SSLTrainer", {}),
    "SSLHTCTrainer": ("SSLHTCTrainer", {}),
    "SSLHTCTrainer, replacing, no Triton": (
        "SSLHTCTrainer",
        {"ssl_placement": "replace", "ssl_backend": "plain"},
    ),
}
FREE = ("empty", "new_empty", "empty_like", "_unsafe_view", "lift_fresh")


class Traffic(TorchDispatchMode):
    launches = 0
    bytes_moved = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if not function.is_view and function.overloadpacket.__name__ not in FREE:
            self.launches += 1
            self.bytes_moved += sum(
                min(tensor.nbytes, tensor.untyped_storage().nbytes())
                for tensor in tree_leaves((args, kwargs, result))
                if isinstance(tensor, torch.Tensor)
            )
        return result


def count(plan: str, trainer: str, options: dict) -> tuple[int, float, float]:
    """Launches, GB moved and peak GB, in half precision and with deep supervision."""
    with torch.device("meta"):
        network = build(plan, trainer, options).half()
        x = torch.empty(PLANS[plan].batch, dtype=torch.half)
    with torch.no_grad():
        network(x)  # fills the layers' caches
    with PeakMemory() as memory, Traffic() as traffic:
        sum(output.mean() for output in network(x)).backward()
    weights = BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in network.parameters())
    return traffic.launches, traffic.bytes_moved / 1e9, (memory.peak + weights) / 1e9


def main() -> None:
    print("| Plan | Trainer | Launches | GB moved | Peak GB |\n|---|---|---|---|---|")
    for plan in ("3d", "2d", "resenc-3d", "resenc-2d", "thick-slices"):
        stock = count(plan, "nnUNetTrainer", {})
        print(f"| {plan} | stock | {stock[0]} | {stock[1]:.1f} | {stock[2]:.2f} |")
        for name, variant in list(VARIANTS.items())[: None if plan == "3d" else 2]:
            ratios = (ours / base for ours, base in zip(count(plan, *variant), stock, strict=True))
            print(f"| {plan} | {name} |", *(f"{ratio:.2f}x |" for ratio in ratios))


if __name__ == "__main__":
    main()
