"""The Triton kernels: on a GPU if there is one, otherwise in Triton's interpreter."""

import itertools
import os
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from torch import nn

from nnunet_curvi import SSLConv2d, SSLConv3d
from nnunet_curvi.ssl.backends import choose_kernel
from nnunet_curvi.ssl.branch import SSLBranch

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
# KiB that one block may use, by compute capability: T4, A100, RTX 30 and 40, H100, RTX 50.
SHARED_MEMORY = {75: 64, 80: 163, 86: 99, 90: 227, 120: 99}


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
            # On a large grid, a few taps round to a voxel's other side, where the slope differs.
            assert error < (2e-2 if half or GPU else 1e-3), (layer, half, plain.shape, error)


def assert_the_default_checks_the_kernel(device):
    from nnunet_curvi.ssl import gpu

    layer, x = SSLConv2d(2, 4, length=3).to(device), torch.randn(1, 2, 4, 4, device=device)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(device, torch.float16):  # as nnU-Net predicts
        assert choose_kernel(layer, x.device, torch.float16) == "gpu"
    assert torch.equal(state, torch.get_rng_state())

    graphs = []
    torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert "nnunet_curvi.ssl_conv" in graphs[0].code

    right = gpu.ssl_conv
    for inputs, fault in ((3, lambda *given: 1.2 * right(*given)), (4, RuntimeError("no memory"))):
        layer, x = SSLConv2d(inputs, 4, length=3).to(device), x.new_ones(1, inputs, 4, 4)
        with patch.object(gpu, "ssl_conv", side_effect=fault) as kernel:
            with pytest.warns(UserWarning, match="does not work"):
                layer(x)
            fallen_back = layer(x)
        assert kernel.call_count == 1
        layer.backend = "plain"
        assert torch.equal(fallen_back, layer(x))


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_on_a_gpu():
    assert_equal_to_definition("cuda")
    assert_the_default_checks_the_kernel("cuda")


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("form", ["replace", "branch"])
def test_compiled_on_a_gpu(form):
    layer = SSLConv3d(8, 16) if form == "replace" else SSLBranch(8, (3, 3, 3), width=16)
    for parameter in layer.cuda().parameters():
        nn.init.normal_(parameter, std=0.1)
    x = torch.randn(2, 8, 16, 16, 16, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        results = [
            f(x).float().square().sum() for f in (torch.compile(layer, fullgraph=True), layer)
        ]
    compiled, eager = (torch.autograd.grad(y, x)[0] for y in results)
    assert (compiled - eager).norm() < 0.05 * eager.norm()


def test_in_the_interpreter():
    """Triton reads its switch on import, so this needs a process of its own."""
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def compiled_for(capability, name, dtype, free, inputs, outputs):
    from triton.backends.compiler import GPUTarget

    from nnunet_curvi.ssl import gpu

    kernel = getattr(gpu.kernels, name)
    constants = {"HALF": 4, "FREE": free, "RANK": 4, "VOXELS": gpu.VOXELS}
    constants |= {"INPUTS": inputs, "OUTPUTS": outputs}
    signature = (
        dict.fromkeys(kernel.arg_names, "*fp32")
        | dict.fromkeys(("out", "upstream", "table", "taps", "features"), f"*{dtype}")
        | dict.fromkeys(("grid", "strips"), "*i32")
        | dict.fromkeys(("voxels", "inputs", "outputs", "copies"), "i32")
        | dict.fromkeys(constants, "constexpr")
    )
    # A launch tells the compiler which pointers and sizes are multiples of 16, as real ones are.
    aligned = {
        (place,): [["tt.divisibility", 16]]
        for place, key in enumerate(kernel.arg_names)
        if key not in (*constants, "copies")
    }
    source = triton.compiler.ASTSource(
        kernel, {key: signature[key] for key in kernel.arg_names}, constants, aligned
    )
    return triton.compile(source, GPUTarget("cuda", capability, 32), gpu.LAUNCH_OPTIONS)


@pytest.mark.parametrize("name", ["forward", "backward"])
@pytest.mark.parametrize(
    ("capability", "dtype", "free"),
    [(75, "fp32", 1), (80, "fp16", 1), (86, "fp32", 2), (90, "fp16", 2), (120, "fp32", 1)],
)
def test_the_largest_tiles_fit_each_architecture(name, capability, dtype, free):
    from nnunet_curvi.ssl.gpu import TILES

    compiled = compiled_for(capability, name, dtype, free, max(TILES), max(TILES))
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert 0 < compiled.metadata.shared <= 1024 * SHARED_MEMORY[capability]


if __name__ == "__main__":
    assert_equal_to_definition("cpu")
    assert_the_default_checks_the_kernel("cpu")
