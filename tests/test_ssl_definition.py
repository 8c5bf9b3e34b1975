import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

from nnunet_curvi import SSLConv2d, SSLConv3d, use_ssl_convs

# Each strip's direction, then its perpendiculars, written out apart from the product's table.
PLANE = [[(0, 1), (1, 0)], [(1, 0), (0, 1)], [(1, 1), (1, -1)], [(-1, 1), (1, 1)]]
VOLUME = [
    [(0, 0, 1), (1, 0, 0), (0, 1, 0)],
    [(0, 1, 0), (1, 0, 0), (0, 0, 1)],
    [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
    [(1, 1, 0), (1, -1, 0), (0, 0, 1)],
    [(-1, 1, 0), (1, 1, 0), (0, 0, 1)],
    [(1, 0, 1), (1, 0, -1), (0, 1, 0)],
    [(-1, 0, 1), (1, 0, 1), (0, 1, 0)],
    [(0, 1, 1), (0, 1, -1), (1, 0, 0)],
    [(0, -1, 1), (0, 1, 1), (1, 0, 0)],
]


def bent(layer):
    for parameter in (layer.step_weight, layer.step_bias, layer.bias):
        nn.init.normal_(parameter, std=0.6)
    return layer


def slow_loop(layer, x, strips):
    w = {name: value.detach().numpy() for name, value in layer.named_parameters()}
    image, half = x[0].numpy(), layer.length // 2

    def at(position):
        inside = all(0 <= p < n for p, n in zip(position, image.shape[1:], strict=True))
        return image[(slice(None), *position)] if inside else np.zeros(len(image))

    shape = [math.ceil(n / s) for n, s in zip(image.shape[1:], layer.stride, strict=True)]
    out = np.zeros((len(w["weight"]), *shape))
    for voxel in np.ndindex(*shape):
        centre = np.multiply(voxel, layer.stride)
        square = enumerate(itertools.product((-1, 0, 1), repeat=len(shape)))
        code = sum(w["code_weight"][:, i] @ at(centre + step) for i, step in square)
        for s, (along, *across) in enumerate(np.array(strips)):
            preactivation = w["step_weight"][s] @ code + w["step_bias"][s]
            steps = preactivation / np.sqrt(1 + preactivation**2)
            for k in range(-half, half + 1):
                shift = steps[half + min(k, 0) : half + max(k, 0)].sum(axis=0)
                for corner in itertools.product((0, 1), repeat=len(across)):
                    whole = np.floor(shift).astype(int) + corner
                    value = np.prod(1 - abs(shift - whole)) * at(
                        centre + k * along + whole @ across
                    )
                    out[(slice(s, None, len(strips)), *voxel)] += (
                        w["weight"][s :: len(strips), k + half] @ value
                    )
    if layer.combine == "sum":
        out = out.reshape(-1, len(strips), *shape).sum(axis=1)
    return (out.T + w["bias"]).T


@pytest.mark.parametrize(
    ("layer", "shape", "strips"),
    [
        (lambda: SSLConv2d(2, 6), (7, 8), PLANE),
        (lambda: SSLConv2d(2, 3, stride=2, combine="sum"), (7, 8), PLANE),
        (lambda: SSLConv2d(2, 3, directions="xy", length=5), (5, 6), PLANE[:2]),
        (lambda: SSLConv2d(2, 3, stride=(1, 3), directions="zw"), (5, 7), PLANE[2:]),
        (lambda: SSLConv3d(2, 10, stride=(1, 2, 2), length=5), (4, 5, 6), VOLUME),
    ],
)
def test_definition_equals_a_loop_over_the_equations(layer, shape, strips):
    layer, x = bent(layer()).double(), torch.randn(1, 2, *shape).double()
    np.testing.assert_allclose(layer(x)[0].detach(), slow_loop(layer, x, strips), atol=1e-10)


@pytest.mark.parametrize("kernel", [(1, 3, 3), (3, 3, 3)])
def test_all_strips_at_once_equal_one_at_a_time(kernel):
    layer = bent(SSLConv3d(2, 10, kernel, length=5)).double()
    x = torch.randn(2, 2, 4, 5, 6).double().requires_grad_()
    upstream, results = torch.randn(2, 10, 4, 5, 6).double(), []
    for layer.narrow in (True, False):
        y = layer(x)
        results.append((y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("bias", [-30, 30])
def test_fully_bent_strips_do_not_reach_around_the_shear(bias):
    layer, x = SSLConv2d(1, 4, narrow=True).double(), torch.randn(1, 1, 13, 5).double()
    nn.init.constant_(layer.step_bias, bias)
    np.testing.assert_allclose(layer(x)[0].detach(), slow_loop(layer, x, PLANE), atol=1e-10)


def test_gradients_equal_finite_differences():
    layer = bent(SSLConv2d(1, 4, length=3)).double()
    assert torch.autograd.gradcheck(layer, torch.randn(1, 1, 4, 4).double().requires_grad_())


def test_strips_start_straight():
    layer, x = SSLConv2d(3, 4), torch.randn(1, 3, 12, 12)
    horizontal = nn.functional.conv2d(x, layer.weight[0].T[None, :, None], padding=(0, 4))
    torch.testing.assert_close(layer(x)[:, :1], horizontal)


@pytest.mark.parametrize("flat_axis", range(3))
def test_a_flat_kernel_is_the_2d_layer_on_each_slice(flat_axis):
    flat, volume = bent(SSLConv2d(2, 4)), SSLConv3d(2, 4, np.roll([1, 3, 3], flat_axis).tolist())
    volume.load_state_dict(flat.state_dict())
    x = torch.randn(1, 2, 5, 6, 7)
    slices = torch.stack([flat(plane) for plane in x.unbind(2 + flat_axis)], 2 + flat_axis)
    torch.testing.assert_close(volume(x), slices)


def test_offsets_learn_to_follow_a_curved_line():
    """Lines cross the centre, each with its own slope and bend. The task rewards brightness."""
    y, x = torch.meshgrid(*[torch.arange(-8.0, 9)] * 2, indexing="ij")

    def lines(count):
        slope, bend = (torch.rand(2, count, 1, 1) - 0.5) * torch.tensor([1, 0.04]).view(2, 1, 1, 1)
        height = slope * x + (bend + 0.07) * x**2
        return torch.exp(-((y - height) ** 2) / 3)[:, None], height[:, 0, 4:13]

    layer = SSLConv2d(1, 1, directions="xy")
    nn.init.ones_(layer.weight)
    optimizer = torch.optim.Adam([layer.code_weight, layer.step_weight, layer.step_bias], 0.02)
    unseen, heights = lines(32)

    def error():
        return (layer.tap_positions(unseen)[:, 0, :, 0, 8, 8] - heights).abs().mean()

    straight = error()
    for _ in range(250):
        optimizer.zero_grad()
        layer(lines(16)[0])[:, 0, 8, 8].mean().neg().backward()
        optimizer.step()
    assert straight > 0.6
    assert error() < 0.15


def test_conversion_keeps_shapes_sharing_and_other_convolutions():
    shared = nn.Conv2d(4, 4, 3, padding="same", bias=False)
    others = [
        nn.Conv2d(4, 4, 1),
        nn.Conv2d(4, 4, 3),
        nn.Conv2d(4, 4, 3, padding=1, groups=4),
        nn.Conv2d(4, 4, 3, padding=1, dilation=2),
    ]
    model = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), shared, nn.Sequential(shared), *others).double()
    x = torch.randn(2, 1, 17, 20).double()
    shape = model(x).shape
    assert use_ssl_convs(model)(x).shape == shape
    assert isinstance(model[0], SSLConv2d)
    assert isinstance(model[1], SSLConv2d)
    assert model[1] is model[2][0]
    assert model[1].bias is None
    assert list(model[3:]) == others


@pytest.mark.parametrize(
    "options",
    [{"length": 4}, {"directions": "x"}, {"combine": "mean"}, {"kernel_size": 5}, {"stride": 0}],
)
def test_impossible_layers_are_refused(options):
    with pytest.raises(ValueError, match=r"not "):
        SSLConv2d(1, 4, **options)
