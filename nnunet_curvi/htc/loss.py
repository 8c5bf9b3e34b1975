"""Mask, centerline, connectivity and components terms in one loss."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn import functional

from nnunet_curvi.htc.components import surplus_components
from nnunet_curvi.htc.connectivity import Pairs, connectivity_sums
from nnunet_curvi.htc.morphology import soft_skeleton
from nnunet_curvi.htc.targets import Target

CenterlineForm = Literal["cldice", "skeleton_dice"]
# In a volume the centerline is a far smaller share of a vessel, so the same weight pulls much
# harder on each of its voxels.
CENTERLINE_WEIGHTS = {2: 0.6, 3: 0.3}
COMPONENT_LENGTH = 20  # a surplus component per this many centerline voxels makes that term a half
COMPONENTS_SMOOTHING = 5  # and so do this many, where the labels have no centerline
SKELETON_DEPTH = 6  # erosions, so the largest radius in voxels whose centre the skeleton reaches


class HTCLoss(nn.Module):
    """The hierarchical topology constraint, in 2D and 3D.

    With `p` the probabilities, `y` the labels, `S` the labels' skeleton and `Ŝ` the prediction's:

    - mask: 1 - Dice(p, y), plus cross-entropy;
    - centerline: 1 - the harmonic mean of Σ Ŝpy / Σ Ŝp and Σ Sp / Σ S ("cldice"), or
      1 - Dice(Ŝp, S) ("skeleton_dice", the paper's equation 7);
    - connectivity: binary cross-entropy of a head that says whether each of the 8 or 26
      neighbours has the voxel's label. It is left out when the head's logits are not passed;
    - components: n / (n + Σ S / 20 + 5), where n counts the predicted ones beyond the true ones.

    Logits are `(batch, classes, ...)` with labels `(batch, 1, ...)`. With `regions`, or with a
    single channel, logits and target have one channel per region.

    >>> labels = torch.zeros(1, 1, 16, 16)
    >>> labels[..., 7:10, :] = 1
    >>> bool(HTCLoss()(40 * labels - 20, labels) < 0.01)
    True

    Args:
        centerline_weight: by default 0.6 in 2D and 0.3 in 3D.
        pieces_weight: of the components term, which logs and `terms` call "pieces".
        batch_dice: pool the mask term's sums over the batch, and do not average its cases. The
            other terms are always pooled, since a patch may hold next to no centerline.
        ddp: pool over the processes of the default group as well.
    """

    def __init__(
        self,
        *,
        mask_weight: float = 1.0,
        centerline_weight: float | None = None,
        connectivity_weight: float = 0.1,
        pieces_weight: float = 0.1,
        centerline_form: CenterlineForm = "cldice",
        connectivity_pairs: Pairs = "foreground",
        regions: bool = False,
        ignore_label: int | None = None,
        batch_dice: bool = True,
        ddp: bool = False,
    ) -> None:
        super().__init__()
        for value, kind in ((centerline_form, CenterlineForm), (connectivity_pairs, Pairs)):
            if value not in get_args(kind):
                raise ValueError(f"expected one of {get_args(kind)}, not {value!r}")
        self.mask_weight = mask_weight
        self.centerline_weight = centerline_weight
        self.connectivity_weight = connectivity_weight
        self.pieces_weight = pieces_weight
        self.centerline_form = centerline_form
        self.connectivity_pairs = connectivity_pairs
        self.regions = regions
        self.ignore_label = ignore_label
        self.batch_dice = batch_dice
        self.ddp = ddp

    def forward(self, logits: Tensor, target: Tensor, connectivity: Tensor | None = None) -> Tensor:
        return self.total(self.terms(logits, target, connectivity), logits.ndim - 2)

    def total(self, terms: dict[str, Tensor], ndim: int) -> Tensor:
        centerline = (
            CENTERLINE_WEIGHTS[ndim] if self.centerline_weight is None else self.centerline_weight
        )
        weights = {
            "mask": self.mask_weight,
            "centerline": centerline,
            "connectivity": self.connectivity_weight,
            "pieces": self.pieces_weight,
        }
        return torch.stack([weights[name] * value for name, value in terms.items()]).sum()

    def terms(
        self,
        logits: Tensor,
        target: Tensor,
        connectivity: Tensor | None = None,
        *,
        skeleton: Tensor | None = None,
        mask_term: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The unweighted terms. Pass the labels' skeleton or a mask term if you have your own."""
        if target.ndim == logits.ndim - 1:
            target = target[:, None]
        if logits.shape[1] == 1 and not self.regions and self.ignore_label is not None:
            target = torch.cat([target, target == self.ignore_label], dim=1)
        truth = Target(
            target, regions=self.regions or logits.shape[1] == 1, ignore_label=self.ignore_label
        )
        probabilities = truth.probabilities(logits)
        terms = {
            "mask": self._mask(logits, probabilities, truth) if mask_term is None else mask_term
        }
        if self.centerline_weight != 0 or self.pieces_weight:
            skeleton = (truth.skeleton() if skeleton is None else skeleton).float()
            if self.centerline_weight != 0:
                terms["centerline"] = self._centerline(probabilities, truth, skeleton)
            if self.pieces_weight:
                terms["pieces"] = self._components(probabilities, truth, skeleton)
        if connectivity is not None:
            sums = connectivity_sums(connectivity, truth, self.connectivity_pairs)
            total, count = all_reduce(sums) if self.ddp else sums
            terms["connectivity"] = total / count.clamp_min(1)
        return terms

    def _pooled(self, *sums: Tensor, over_batch: bool = True) -> Tensor:
        stacked = torch.stack(sums)
        if not over_batch:
            return stacked
        return all_reduce(stacked.sum(1)) if self.ddp else stacked.sum(1)

    def _mask(self, logits: Tensor, probabilities: Tensor, truth: Target) -> Tensor:
        valid = truth.valid.float()
        channels = logits.shape[1]
        overlap, predicted, true = self._pooled(
            truth.sum_within_classes(truth.of_true_class(probabilities), channels),
            truth.foreground((probabilities * valid).flatten(2).sum(2)),
            truth.sum_within_classes(valid, channels),
            over_batch=self.batch_dice,
        )
        if truth.regions:
            entropy = functional.binary_cross_entropy_with_logits(
                logits.float(), truth.labels.float(), reduction="none"
            ).mean(1)
        else:
            entropy = functional.cross_entropy(
                logits.float(), truth.labels[:, 0].long(), reduction="none"
            )
        dice = (2 * overlap + 1) / (predicted + true + 1)
        return 1 - dice.mean() + (entropy * valid[:, 0]).sum() / valid.sum().clamp_min(1)

    def _centerline(self, probabilities: Tensor, truth: Target, true_line: Tensor) -> Tensor:
        # Classes exclude each other, so one skeleton of all the foreground serves them all.
        structure = probabilities if truth.regions else 1 - probabilities[:, :1]
        line = soft_skeleton(structure, SKELETON_DEPTH) * truth.valid
        right = truth.of_true_class(probabilities)
        channels = probabilities.shape[1]
        predicted = truth.foreground((probabilities * line).flatten(2).sum(2))
        true = truth.sum_within_classes(true_line, channels)
        if self.centerline_form == "skeleton_dice":
            overlap = truth.sum_within_classes(right * line * true_line, channels)
            overlap, predicted, true = self._pooled(overlap, predicted, true)
            return 1 - ((2 * overlap + 1) / (predicted + true + 1)).mean()
        inside, predicted, covered, true = self._pooled(
            truth.sum_within_classes(right * line, channels),
            predicted,
            truth.sum_within_classes(right * true_line, channels),
            true,
        )
        precision, recall = (inside + 1) / (predicted + 1), (covered + 1) / (true + 1)
        return 1 - (2 * precision * recall / (precision + recall)).mean()

    def _components(self, probabilities: Tensor, truth: Target, true_line: Tensor) -> Tensor:
        counted, length = surplus_components(probabilities, truth, true_line)
        surplus, length = self._pooled(counted[None], counted.new_full((1,), length))
        # It levels off for an untrained network's noise, so it needs no warm-up.
        return surplus / (surplus + length / COMPONENT_LENGTH + COMPONENTS_SMOOTHING)
