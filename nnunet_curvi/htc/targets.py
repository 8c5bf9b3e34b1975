"""nnU-Net's two forms of target, a label map or a channel per region, behind one interface."""

import numpy as np
import torch
from torch import Tensor

from pnp_postprocess.morphology.skeleton import skeletonize


class Target:
    """A batch of labels `(batch, 1, ...)`, or of region masks `(batch, regions, ...)`.

    With regions and an ignore label, the last channel marks the ignored voxels.
    """

    def __init__(self, target: Tensor, *, regions: bool, ignore_label: int | None) -> None:
        self.regions = regions
        if ignore_label is None:
            self.valid = torch.ones_like(target[:, :1], dtype=torch.bool)
        elif regions:
            target, self.valid = target[:, :-1], target[:, -1:] == 0
        else:
            self.valid = target != ignore_label
        self.labels = (target != 0) & self.valid if regions else target.short() * self.valid

    def skeleton(self) -> Tensor:
        """The centerlines. All classes share one channel; regions, which may overlap, do not."""
        maps = self.labels.flatten(0, 1).cpu().numpy()
        lines = torch.from_numpy(np.stack([skeletonize(labels) for labels in maps]))
        return lines.view(self.labels.shape).to(self.labels.device)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid() if self.regions else logits.softmax(1, dtype=torch.float32)

    def foreground(self, per_class: Tensor) -> Tensor:
        return per_class if self.regions else per_class[:, 1:]

    def of_true_class(self, probabilities: Tensor) -> Tensor:
        return probabilities if self.regions else probabilities.gather(1, self.labels.long())

    def sum_within_classes(self, values: Tensor, channels: int) -> Tensor:
        """Sum `values` over the voxels of each foreground class, with no one-hot copy."""
        if self.regions:
            return (values * self.labels).flatten(2).sum(2)
        # A sum per row first, or all of a GPU's threads would queue to add to a few numbers.
        rows = values.new_zeros(*values.shape[:-1], channels)
        return rows.scatter_add(-1, self.labels.long(), values).flatten(1, -2).sum(1)[:, 1:]
