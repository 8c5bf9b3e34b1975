import copy

import pytest
import torch
from nnunet_curvi.trainers.muon import CONVOLUTION_DECAY, MOMENTUM, OFFSET_DECAY, Muon
from torch import nn

from nnunet_curvi import SSLConv2d


def take_steps(network, optimizer, count):
    x = torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    for _ in range(count):
        network.zero_grad()
        (network(x) - 1).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("outputs", [4, 40])
def test_a_convolution_moves_as_a_matrix_does_under_torchs_muon(outputs):
    layer = nn.Conv2d(3, outputs, 3, bias=False)
    start = layer.weight.detach().flatten(1).clone()
    matrix = nn.Parameter(start.clone())
    ours = Muon(nn.Sequential(layer, nn.Conv2d(outputs, 1, 1)), 0.01)
    theirs = torch.optim.Muon(
        [matrix], 0.01, CONVOLUTION_DECAY, MOMENTUM, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(4):
        matrix.grad = torch.randn(matrix.shape)
        layer.weight.grad = matrix.grad.view_as(layer.weight).clone()
        ours.step()
        theirs.step()
    # Theirs works in bfloat16.
    assert (layer.weight.flatten(1) - matrix).norm() < 0.04 * (matrix - start).norm()


def test_weights_decay_but_not_biases_norms_or_frozen_ones():
    strips, frozen = SSLConv2d(3, 8), SSLConv2d(8, 8).requires_grad_(False)
    network = nn.Sequential(strips, frozen, nn.InstanceNorm2d(8, affine=True), nn.Conv2d(8, 1, 1))
    for weight in network.parameters():
        nn.init.ones_(weight)
        weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
    Muon(network, 0.5).step()
    decays = dict.fromkeys(strips.offset_weights(), OFFSET_DECAY)
    decays |= dict.fromkeys((strips.weight, network[-1].weight), CONVOLUTION_DECAY)
    for weight in network.parameters():
        torch.testing.assert_close(weight, torch.full_like(weight, 1 - 0.5 * decays.get(weight, 0)))


def test_every_weight_learns_and_a_saved_state_continues_exactly():
    network = nn.Sequential(SSLConv2d(3, 8), nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 1, 1))
    start, optimizer = copy.deepcopy(network), Muon(network, 0.01)
    take_steps(network, optimizer, 3)
    assert not any(map(torch.equal, start.parameters(), network.parameters()))

    twin = copy.deepcopy(network)
    resumed = Muon(twin, 0.5)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    take_steps(network, optimizer, 2)
    take_steps(twin, resumed, 2)
    torch.testing.assert_close(twin.state_dict(), network.state_dict())
