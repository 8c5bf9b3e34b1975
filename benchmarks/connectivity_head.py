"""Whether the connectivity head's output helps a 2D model of one class, or its refinement.

python benchmarks/connectivity_head.py MODEL IMAGES LABELS

MODEL is the folder that holds fold_0.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scoring import score, summarize
from torch import Tensor, nn

from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT
from nnunet_curvi.nnunet.model import Model
from pnp_postprocess import apply_changes, assess
from pnp_postprocess.core.grid import neighbour_offsets


def neighbours_vote(head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Logits from each pixel's surest neighbour that is a vessel and claims to continue into it."""
    claims = logits.softmax(1)[:, 1:] * head.connectivity(*inputs).sigmoid()
    offsets = neighbour_offsets(2).tolist()
    votes = torch.stack([claims[:, k].roll(offset, (1, 2)) for k, offset in enumerate(offsets)])
    return torch.stack([torch.zeros_like(votes[0]), votes.amax(0).logit(1e-4)], dim=1)


def main(model: Path, images: Path, labels: Path) -> None:
    predictor = Model(
        {model: ["0"]}, FINAL_CHECKPOINT, device="cpu", mirroring=False, step_size=0.75
    )
    head = predictor.predictors[0].network.decoder.seg_layers[-1]
    cases, scores = find_cases(images), defaultdict(list)
    for name, file in partners(cases, labels).items():
        scan, truth = read_image(cases[name]), read_mask(file).labels > 0
        own = predictor.predict([cases[name]], None).probabilities[1, 0]
        with head.register_forward_hook(neighbours_vote):
            voted = predictor.predict([cases[name]], None).probabilities[1, 0]
        mask = own > 0.5
        masks = {
            "the mask": mask,
            "the votes' mask": voted > 0.5,
            "the mask of their mean": own + voted > 1,
        }
        for way, evidence in (("refined", own), ("refined with the votes", np.maximum(own, voted))):
            found = assess(mask, evidence, image=scan.intensities())
            masks[way] = apply_changes(mask, found.changes)
        for way, result in masks.items():
            scores[way].append(score(result, truth, before=mask))
    print_table(model.name, [{"result": way, **summarize(rows)} for way, rows in scores.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("model", "images", "labels"):
        parser.add_argument(argument, type=Path)
    main(**vars(parser.parse_args()))
