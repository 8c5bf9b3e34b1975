import pytest
import torch

from nnunet_curvi.nnunet.onednn import use_onednn_for_small_volumes

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.mark.parametrize("shape", [(8, 16, 5), (32, 40, 5), (32, 41, 5)])
@torch.inference_mode()
def test_no_volume_takes_the_slow_convolution_and_the_result_stays(shape):
    torch.manual_seed(0)
    layer, volume = torch.nn.Conv3d(16, 4, 3, (1, 2, 2), 1), torch.randn(1, 16, *shape)
    expected = layer(volume)
    use_onednn_for_small_volumes(layer)
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(layer(volume), expected)
    assert "aten::mkldnn_convolution" in {event.key for event in profile.key_averages()}


@torch.inference_mode()
def test_the_network_still_compiles_as_one_graph():
    network, volume = torch.nn.Sequential(torch.nn.Conv3d(1, 2, 3)), torch.ones(1, 1, 4, 4, 4)
    use_onednn_for_small_volumes(network)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(volume), network(volume))
