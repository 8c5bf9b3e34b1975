"""The Triton kernels: on a GPU if there is one, otherwise in Triton's interpreter."""

import itertools
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from nnunet_curvi import SSLConv2d, SSLConv3d

triton = pytest.importorskip("triton")
GPU = torch.cuda.is_available()
LAYERS = [
    (lambda: SSLConv2d(3, 7), (2, 3, 5, 7)),
    (lambda: SSLConv2d(70, 140, stride=2, length=3, directions="zw"), (1, 70, 5, 6)),
    (lambda: SSLConv3d(2, 10, stride=(1, 2, 1), length=3), (1, 2, 3, 5, 4)),
]
if GPU:
    LAYERS += [
        (lambda: SSLConv2d(32, 32), (2, 32, 200, 180)),
        (lambda: SSLConv3d(64, 32), (1, 64, 24, 40, 36)),
    ]


def assert_equal_to_definition(device):
    torch.backends.cudnn.allow_tf32 = False
    for (make, shape), half in itertools.product(LAYERS, (False, True)):
        torch.manual_seed(0)
        layer, x = make().to(device), torch.randn(shape, device=device, requires_grad=True)
        nn.init.normal_(layer.step_weight, std=0.5)
        results = []
        for layer.backend in ("triton", "plain"):
            with torch.autocast(device, torch.float16, enabled=half):
                y = layer(x)
            torch.manual_seed(1)
            results.append(
                (y, *torch.autograd.grad(y, [x, *layer.parameters()], torch.randn_like(y)))
            )
        for ours, plain in zip(*results, strict=True):
            error = (ours - plain).float().norm() / plain.float().norm()
            assert error < (1e-2 if half else 1e-3), (layer, half, plain.shape, error)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_on_a_gpu():
    assert_equal_to_definition("cuda")


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("backend", ["triton", "plain"])
def test_compiled_on_a_gpu(backend):
    layer, x = SSLConv3d(8, 16, backend=backend).cuda(), torch.randn(2, 8, 16, 16, 16).cuda()
    with torch.autocast("cuda"):
        results = [
            f(x).float().square().mean() for f in (torch.compile(layer, fullgraph=True), layer)
        ]
    gradients = (torch.autograd.grad(y, layer.weight) for y in results)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_in_the_interpreter():
    """Triton reads its switch on import, so this needs a process of its own."""
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@pytest.mark.parametrize("name", ["forward", "backward"])
@pytest.mark.parametrize(
    ("capability", "dtype", "free"),
    [(80, "fp16", 1), (80, "fp32", 2), (90, "fp16", 2), (90, "fp32", 1)],
)
def test_kernels_compile(name, capability, dtype, free):
    from triton.backends.compiler import GPUTarget

    from nnunet_curvi.ssl.gpu import kernels

    kernel = getattr(kernels, name)
    constants = {"HALF": 4, "FREE": free, "RANK": 4, "VOXELS": 64, "INPUTS": 32, "OUTPUTS": 16}
    signature = (
        dict.fromkeys(kernel.arg_names, "*fp32")
        | dict.fromkeys(("out", "upstream", "table", "taps", "code"), f"*{dtype}")
        | dict.fromkeys(("grid", "strips"), "*i32")
        | dict.fromkeys(("voxels", "inputs", "outputs", "copies"), "i32")
        | dict.fromkeys(constants, "constexpr")
    )
    source = triton.compiler.ASTSource(
        kernel, {key: signature[key] for key in kernel.arg_names}, constants
    )
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


if __name__ == "__main__":
    assert_equal_to_definition("cpu")
