"""A trained model in forms that run without this plugin."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from torch import Tensor, nn

from nnunet_curvi.io.safely import write_json
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT
from nnunet_curvi.ssl.layers import SSLConv
from nnunet_curvi.trainers.transfer import CONNECTIVITY
from pnp_postprocess.core.errors import InputError

ONNX_OPSET = 20  # the first in which GridSample takes volumes
TOLERANCE = 1e-3  # of the largest logit


def write_onnx(predictor: nnUNetPredictor, folds: list[str], folder: Path) -> None:
    """A file per fold, each checked against torch, and the settings that they need around them."""
    import onnxruntime
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    network = copy.deepcopy(predictor.network).eval().requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, SSLConv):
            layer.backend = "plain"
    patch = _noise_patch(predictor)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    folder.mkdir(parents=True)
    for fold, weights in zip(folds, predictor.list_of_parameters, strict=True):
        network.load_state_dict(weights)
        predictor.network.load_state_dict(weights)
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program: Any = torch.onnx.export(
                network,
                (patch.expand(2, *patch.shape[1:]).contiguous(),),  # one alone would fix the batch
                input_names=["image"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=ONNX_OPSET,
                dynamo=True,
                verbose=False,
            )
        ClearMetadataAndDocStringPass()(program.model)  # it holds the paths of this machine
        program.save(file := folder / f"fold_{fold}.onnx")
        (logits,) = onnxruntime.InferenceSession(file).run(None, {"image": patch.numpy()})
        if not _agrees(torch.from_numpy(logits), predictor.network, patch):
            raise InputError(
                f"Fold {fold} gives other results in onnxruntime than in torch, so nothing was "
                "written. Upgrade both, and export again."
            )
    write_json(folder / "preprocessing.json", _settings(predictor))


def write_stock_model(
    predictor: nnUNetPredictor, name: str, folds: list[str], results: Path
) -> Path:
    """The model as `nnUNetTrainer` would have left it in `results`, less its optimizer's state.

    `name` is that of its configuration.
    """
    plans = predictor.plans_manager
    patch = _noise_patch(predictor)
    stock = nnUNetTrainer.build_network_architecture(
        plans,
        predictor.configuration_manager,
        patch.shape[1],
        predictor.label_manager.num_segmentation_heads,
        False,
    ).eval()
    folder = results / plans.dataset_name / f"nnUNetTrainer__{plans.plans_name}__{name}"
    for fold, weights in zip(folds, predictor.list_of_parameters, strict=True):
        predictor.network.load_state_dict(weights)
        kept = {key: value for key, value in weights.items() if CONNECTIVITY not in key}
        fits = {key: value.shape for key, value in kept.items()} == {
            key: value.shape for key, value in stock.state_dict().items()
        }
        if fits:
            stock.load_state_dict(kept)
        with torch.no_grad():
            if not fits or not _agrees(stock(patch), predictor.network, patch):
                raise InputError(
                    f"{predictor.trainer_name} has layers that nnU-Net lacks. Use --format onnx, "
                    "or train with HTCTrainer."
                )
        (folder / f"fold_{fold}").mkdir(parents=True)
        checkpoint = {
            "network_weights": kept,
            "trainer_name": "nnUNetTrainer",
            "init_args": {"configuration": name},
            "inference_allowed_mirroring_axes": predictor.allowed_mirroring_axes,
        }
        torch.save(checkpoint, folder / f"fold_{fold}" / FINAL_CHECKPOINT)
    write_json(folder / "plans.json", plans.plans)
    # A model is handed to others, and the training files' names may be patients' names.
    write_json(
        folder / "dataset.json",
        {key: value for key, value in predictor.dataset_json.items() if key != "original_names"},
    )
    return folder


def _noise_patch(predictor: nnUNetPredictor) -> Tensor:
    configuration = predictor.configuration_manager
    channels = determine_num_input_channels(
        predictor.plans_manager, configuration, predictor.dataset_json
    )
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, channels, *configuration.patch_size, generator=generator)


@torch.no_grad()
def _agrees(logits: Tensor, network: nn.Module, patch: Tensor) -> bool:
    expected = network.eval()(patch)
    return bool((logits - expected).abs().max() <= TOLERANCE * expected.abs().max())


def _settings(predictor: nnUNetPredictor) -> dict[str, Any]:
    """What nnU-Net does around the network, in order, under the names that its files use."""
    plans = predictor.plans_manager.plans
    configuration = predictor.configuration_manager.configuration
    description = predictor.dataset_json
    return {
        "channel_names": description["channel_names"],
        "image_reader_writer": plans["image_reader_writer"],
        "transpose_forward": plans["transpose_forward"],
        "normalization_schemes": configuration["normalization_schemes"],
        "use_mask_for_norm": configuration["use_mask_for_norm"],
        "foreground_intensity_properties_per_channel": plans[
            "foreground_intensity_properties_per_channel"
        ],
        "spacing": configuration["spacing"],
        **{key: value for key, value in configuration.items() if key.startswith("resampling_fn")},
        "previous_stage": configuration.get("previous_stage"),
        "patch_size": configuration["patch_size"],
        "mirror_axes": predictor.allowed_mirroring_axes,
        "activation": "sigmoid" if predictor.label_manager.has_regions else "softmax",
        "labels": description["labels"],
        "regions_class_order": description.get("regions_class_order"),
    }
