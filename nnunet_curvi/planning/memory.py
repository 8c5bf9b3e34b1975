"""Count the memory of a training step, tensor by tensor, without a GPU."""

import math
import weakref
from typing import Any

import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nnunet_curvi.htc.loss import HTCLoss
from nnunet_curvi.trainers import SSLHTCTrainer
from nnunet_curvi.trainers.options import Options

BYTES_PER_WEIGHT = 12  # itself, its gradient and its momentum, in single precision
TRITON_BYTES_PER_INPUT = 8  # in its backward pass: a copy, a float32 sum and the gradient
LOSS_SAMPLE_EDGE = 32


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made under this mode hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.live = self.peak = 0

    def _free(self, key: int) -> None:
        self.live -= self.sizes.pop(key)

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.nnunet_curvi.ssl_conv_gradients.default:
            self.peak = max(self.peak, self.live + TRITON_BYTES_PER_INPUT * args[1].numel())
        result = function(*args, **kwargs or {})
        inputs = {id(t.untyped_storage()) for t in tree_leaves(args) if isinstance(t, torch.Tensor)}
        for storage in (
            t.untyped_storage() for t in tree_leaves(result) if isinstance(t, torch.Tensor)
        ):
            if id(storage) not in self.sizes and id(storage) not in inputs:
                self.sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.live)
        return result


def step_bytes(plans: PlansManager, configuration: Any, dataset_json: dict, *, stock: bool) -> int:
    """The peak of one mixed-precision step of the stock trainer, or of `SSLHTCTrainer`."""
    labels = plans.get_label_manager(dataset_json)
    channels, heads = (
        determine_num_input_channels(plans, configuration, dataset_json),
        labels.num_segmentation_heads,
    )
    with torch.device("meta"):
        trainer = nnUNetTrainer if stock else SSLHTCTrainer
        network = trainer.build_network_architecture(
            plans, configuration, channels, heads, True
        ).half()
        x = torch.empty(
            configuration.batch_size, channels, *configuration.patch_size, dtype=torch.half
        )
    with PeakMemory() as memory:
        outputs = network(x)
        at_loss = memory.live + _loss_bytes(
            outputs[0].shape,
            heads,
            labels.has_regions,
            None if stock else Options.of(configuration.configuration),
        )
        total = torch.stack([output.mean() for output in outputs]).sum()
        del outputs
        total.backward()
    return max(memory.peak, at_loss) + BYTES_PER_WEIGHT * sum(
        p.numel() for p in network.parameters()
    )


def _loss_bytes(shape: torch.Size, heads: int, regions: bool, options: Options | None) -> int:
    """The loss needs real labels, so it runs on a small block, a tenth of which is foreground."""
    block = (LOSS_SAMPLE_EDGE,) * (len(shape) - 2)
    output = torch.zeros(1, shape[1], *block, dtype=torch.half, requires_grad=True)
    target = torch.zeros(1, heads if regions else 1, *block, dtype=torch.int16)
    target[:, :, : LOSS_SAMPLE_EDGE // 10] = 1
    loss = HTCLoss(
        regions=regions,
        **(options.of_loss() if options else {"centerline_weight": 0, "pieces_weight": 0}),
    )
    with PeakMemory() as memory:
        logits, connectivity = output.split([heads, shape[1] - heads], 1)
        head = connectivity if connectivity.numel() else None
        loss.total(loss.terms(logits, target, head, skeleton=target), len(block)).backward()
    return memory.peak * shape[0] * math.prod(shape[2:]) // math.prod(block)


def memory_ratio(plans: dict, name: str, dataset_json: dict) -> float:
    """How many times the stock trainer's memory `SSLHTCTrainer` needs for a configuration."""
    manager = PlansManager(plans)
    ours, stock = (
        step_bytes(manager, manager.get_configuration(name), dataset_json, stock=stock)
        for stock in (False, True)
    )
    return ours / stock
