"""Time and memory of a U-Net with SSL convolutions, as ratios to the stock one in the same run.

python benchmarks/ssl_network.py [--device cuda] [--backend plain] [--only 2d]
"""

import argparse
import copy

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from timing import best_of, hardware
from torch import nn

from nnunet_curvi import use_ssl_convs

NETWORKS = {
    "small": ((16, 32, 64, 128), (4, 3, 128, 128)),
    "2d": ((32, 64, 128, 256, 512, 512, 512), (2, 3, 256, 256)),
    "3d": ((32, 64, 128, 256, 320), (1, 1, 64, 64, 64)),
    "default-2d": ((32, 64, 128, 256, 512, 512, 512, 512), (12, 1, 512, 512)),
    "default-3d": ((32, 64, 128, 256, 320, 320), (2, 1, 128, 128, 128)),
}


def stock_network(features: tuple[int, ...], shape: tuple[int, ...]) -> nn.Module:
    conv, norm = (
        (nn.Conv2d, nn.InstanceNorm2d) if len(shape) == 4 else (nn.Conv3d, nn.InstanceNorm3d)
    )
    strides = [1] + [2] * (len(features) - 1)
    return PlainConvUNet(
        shape[1], len(features), features, conv, 3, strides, 2, 2, 2, True, norm, {"affine": True},
        nonlin=nn.LeakyReLU, nonlin_kwargs={"inplace": True},
    )  # fmt: skip


def measure(network: nn.Module, x: torch.Tensor) -> tuple[float, float, float]:
    """Seconds for a training step and for inference, and MiB kept for the backward pass."""
    weights = {p.untyped_storage().data_ptr() for p in network.parameters()}
    kept = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def forward() -> torch.Tensor:
        with torch.autocast(x.device.type, enabled=x.is_cuda):
            return network(x).float().square().mean()

    def step() -> None:
        network.zero_grad()
        forward().backward()
        next(network.parameters()).grad.sum().item()  # waits for a GPU

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    training = best_of(step)
    with torch.no_grad():
        inference = best_of(lambda: forward().item())
    return training, inference, sum(n for at, n in kept.items() if at not in weights) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=["small", "2d", "3d"])
    args = parser.parse_args()
    print(hardware(args.device))
    print("| Network | Forward and backward | Inference | Kept for backward |\n|---|---|---|---|")
    for name in args.only:
        torch.manual_seed(0)
        features, shape = NETWORKS[name]
        stock = stock_network(features, shape).to(args.device)
        ssl = use_ssl_convs(copy.deepcopy(stock), backend=args.backend)
        for key, parameter in ssl.named_parameters():
            if "step_" in key:  # straight strips would flatter the cache
                nn.init.normal_(parameter, std=0.3)
        x = torch.randn(shape, device=args.device)
        cells = zip(measure(stock, x), measure(ssl, x), ("s", "s", "MiB"), strict=True)
        print(
            f"| {name} |",
            *(f"{ours / base:.2f}x of {base:.3g} {unit} |" for base, ours, unit in cells),
        )


if __name__ == "__main__":
    main()
