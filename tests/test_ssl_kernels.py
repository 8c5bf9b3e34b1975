import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from nnunet_curvi import SSLConv2d, SSLConv3d
from nnunet_curvi.ssl.backends import choose_kernel
from nnunet_curvi.ssl.operator import ssl_conv


def values_and_gradients(layer, x, backend):
    layer.backend = backend
    y = layer(x)
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)


def assert_equals_definition(layer, x, backend, tolerance=1e-4):
    results = (values_and_gradients(layer, x.requires_grad_(), b) for b in (backend, "plain"))
    for ours, plain in zip(*results, strict=True):
        assert (ours - plain).abs().max() <= tolerance * max(plain.abs().max(), 1)


@pytest.mark.parametrize(
    ("options", "device", "kernel"),
    [
        ({}, "cpu", "cpu"),
        ({"narrow": True}, "cpu", "cpu"),
        ({}, "meta", "gpu"),
        ({"narrow": True}, "cuda", None),
        ({"narrow": True, "backend": "triton"}, "cuda", "gpu"),
        ({"backend": "plain"}, "cuda", None),
        ({"backend": "triton"}, "mps", None),
    ],
)
def test_each_device_gets_its_implementation(options, device, kernel):
    assert choose_kernel(SSLConv2d(1, 1, **options), torch.device(device), torch.half) == kernel


@given(
    kernel=st.sampled_from([(3, 3), (3, 3, 3), (1, 3, 3), (3, 3, 1)]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(1, 13), st.integers(1, 19)),
    channels=st.tuples(st.sampled_from([1, 3, 16, 40, 130]), st.sampled_from([1, 7, 16, 45])),
    stride=st.tuples(*[st.integers(1, 3)] * 3),
    length=st.sampled_from([3, 9, 11]),
    directions=st.sampled_from(["xy", "zw", "xyzw"]),
    bend=st.sampled_from([0, 0.5, 3]),
    threads=st.integers(1, 2),
)
@example((3, 3), (1, 1, 60, 9), (16, 16), (1, 1, 1), 9, "xyzw", 3, 2)  # threads share an image
@example((3, 3, 3), (1, 40, 4, 5), (3, 9), (2, 1, 1), 9, "xyzw", 3, 2)
@example((3, 3), (2, 1, 4, 4), (1100, 70), (1, 1, 1), 9, "xyzw", 0.5, 2)  # wider than any buffer
def test_kernel_equals_definition(
    kernel, shape, channels, stride, length, directions, bend, threads
):
    torch.manual_seed(0)
    ndim, before = len(kernel), torch.get_num_threads()
    layer = (SSLConv2d, SSLConv3d)[ndim - 2](
        *channels, kernel, stride[-ndim:], length=length, directions=directions
    )
    nn.init.normal_(layer.step_weight, std=bend)
    nn.init.constant_(layer.step_bias, 0.01)  # on a voxel exactly, the gradient has two values
    torch.set_num_threads(threads)
    try:
        assert_equals_definition(layer, torch.randn(shape[0], channels[0], *shape[-ndim:]), "auto")
    finally:
        torch.set_num_threads(before)


def test_memory_layout_does_not_matter():
    layer, x = SSLConv2d(4, 4), torch.randn(2, 4, 9, 20)[..., ::2]
    torch.testing.assert_close(layer(x), layer(x.contiguous(memory_format=torch.channels_last)))


def test_a_nan_spreads_as_a_value_and_not_as_an_address():
    layer, x = SSLConv2d(2, 4), torch.randn(2, 2, 40, 8)
    nn.init.normal_(layer.step_weight)
    x[0, 0, 3, 3] = torch.nan
    y, d_x, *_ = values_and_gradients(layer, x.requires_grad_(), "auto")
    assert y[0].isnan().any()
    assert y[1].isfinite().all()
    assert d_x[1].isfinite().all()


@pytest.mark.parametrize("backend", ["auto", "plain"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_coordinates_far_from_the_origin(backend, dtype):
    layer, x = SSLConv2d(2, 4, backend=backend), torch.randn(1, 2, 3, 70_000, requires_grad=True)
    nn.init.normal_(layer.step_bias)
    with torch.autocast("cpu", dtype):
        half = layer(x)
    half.sum().backward()
    assert half.dtype == dtype
    assert x.grad.isfinite().all()
    torch.testing.assert_close(half.float(), layer(x), atol=0.1, rtol=0.02)


def test_only_the_input_is_kept_for_the_backward_pass():
    layer, x, kept = SSLConv3d(8, 8), torch.randn(1, 8, 16, 16, 16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        layer(x)
    assert x.numel() <= sum(kept) <= x.numel() + sum(p.numel() for p in layer.parameters())


@pytest.mark.parametrize("ndim", [2, 3])
def test_operator_meets_torchs_contract(ndim):
    kernel, stride = [1, 3, 3][-ndim:], [1, 2, 2][-ndim:]
    layer = (SSLConv2d, SSLConv3d)[ndim - 2](3, 5, kernel, length=3)
    weights = [layer.weight, layer.code_weight, layer.step_weight, layer.step_bias]
    x = torch.randn(2, 3, *(2, 5, 6)[-ndim:], requires_grad=True)
    checks = torch.library.opcheck(ssl_conv, (x, weights, kernel, stride, "xyzw", "cpu"))
    assert set(checks.values()) == {"SUCCESS"}
