"""nnU-Net's prediction of one case, with its probabilities kept in memory."""

import contextlib
import copy
import io
import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_curvi.io.conversion import WRITABLE_SUFFIXES, write_channels
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.image import Image
from nnunet_curvi.io.masks import Mask, read_mask
from nnunet_curvi.io.placement import on_grid
from nnunet_curvi.io.safely import reading, replacing
from nnunet_curvi.nnunet.lookup import register_trainers
from nnunet_curvi.nnunet.onednn import use_onednn_for_small_volumes
from pnp_postprocess.core.errors import InputError


def load_predictor(
    folder: Path, folds: list[str], checkpoint: str, *, device: str, **settings: Any
) -> nnUNetPredictor:
    register_trainers()
    with contextlib.redirect_stdout(io.StringIO()):
        predictor = nnUNetPredictor(
            perform_everything_on_device=device == "cuda",
            device=torch.device(device),
            allow_tqdm=False,
            **settings,
        )
        with reading(folder, "a trained model"):
            predictor.initialize_from_trained_model_folder(str(folder), folds, checkpoint)
    return predictor


class Prediction(NamedTuple):
    mask: Mask
    scans: list[Image]  # on the grid of the mask
    probabilities: np.ndarray  # in the axis order of the model's reader
    properties: dict[str, Any]  # what nnU-Net's writer needs of the case

    def write_probabilities(self, file: Path) -> None:
        with replacing(file) as draft:
            np.savez_compressed(draft, probabilities=self.probabilities)

    def write_properties(self, file: Path) -> None:
        with replacing(file) as draft:
            draft.write_bytes(pickle.dumps(self.properties))


def _interface(predictor: nnUNetPredictor) -> dict[str, Any]:
    """What models must share for a mean of their probabilities to make sense."""
    description = predictor.dataset_json
    return {
        "labels": description["labels"],
        # Regions get their channels in the order in which they are listed.
        "order of regions": predictor.label_manager.all_regions,
        "regions_class_order": description.get("regions_class_order"),
        "channel_names": description["channel_names"],
        "file_ending": description["file_ending"],
        "image_reader_writer": predictor.plans_manager.image_reader_writer_class,
    }


class Model:
    """One trained model, or an ensemble that averages probabilities as `nnUNetv2_ensemble` does.

    Args:
        folds: of each model, by its folder.
    """

    def __init__(
        self,
        folds: Mapping[Path, list[str]],
        checkpoint: str,
        *,
        device: str,
        mirroring: bool,
        step_size: float,
    ) -> None:
        settings: dict[str, Any] = {
            "device": device,
            "use_mirroring": mirroring,
            "tile_step_size": step_size,
        }
        self.predictors = [
            load_predictor(*model, checkpoint, **settings) for model in folds.items()
        ]
        first = self.predictors[0]
        for folder, predictor in zip(folds, self.predictors, strict=True):
            use_onednn_for_small_volumes(predictor.network)
            for key, value in _interface(predictor).items():
                if value != _interface(first)[key]:
                    raise InputError(
                        f"{next(iter(folds))} and {folder} differ in their {key}. An ensemble "
                        "takes models of one dataset."
                    )
        self.suffix: str = first.dataset_json["file_ending"]
        self.channels = len(first.dataset_json["channel_names"])
        self.reader = first.plans_manager.image_reader_writer_class()
        self.label_manager = first.label_manager
        self.is_cascade = any(p.configuration_manager.previous_stage_name for p in self.predictors)

    def _takes_as_stored(self, scans: list[Image]) -> bool:
        return (
            self.suffix != ".png"
            and len(scans) == self.channels
            and all(scan.path.name.endswith(self.suffix) and not scan.coloured for scan in scans)
        )

    def _readable(self, scans: list[Image], scratch: Path) -> list[Path]:
        """The scans' own files, or copies in the training data's format."""
        files = [scan.path for scan in scans]
        if len(files) != self.channels and len(files) != 1:
            raise InputError(
                f"The model takes {self.channels} channels, and {files[0]} comes with "
                f"{len(files)}. Name them CASE_0000, CASE_0001 and so on."
            )
        if self._takes_as_stored(scans):
            return files
        if self.suffix not in WRITABLE_SUFFIXES:
            raise InputError(
                f"The model takes {self.suffix} files, which {files[0]} is not. Convert it."
            )
        each = self.channels // len(files)
        return [
            path
            for i, scan in enumerate(scans)
            for path in write_channels(scan, each, scratch / "case", self.suffix, first=i)
        ]

    def predict(self, files: list[Path], previous_stage: Path | None) -> Prediction:
        scans = [read_image(file) for file in files]
        if not self._takes_as_stored(scans):
            scans = [on_grid(scan, scans[0]) for scan in scans]
        with tempfile.TemporaryDirectory() as scratch:
            with reading(files[0], "an input of this model"):
                image, properties = self.reader.read_images(
                    [str(file) for file in self._readable(scans, Path(scratch))]
                )
                coarse = previous_stage and self.reader.read_seg(str(previous_stage))[0]
            probabilities: Any = 0
            for predictor in self.predictors:
                own_coarse = coarse if predictor.configuration_manager.previous_stage_name else None
                labels, own = predictor.predict_single_npy_array(
                    image, copy.copy(properties), own_coarse, None, True
                )
                probabilities += own
            if len(self.predictors) > 1:
                probabilities /= len(self.predictors)
                labels = self.label_manager.convert_probabilities_to_segmentation(probabilities)
            # nnU-Net's writer restores the file's geometry, from which changes get their place.
            unrefined = Path(scratch, "prediction" + self.suffix)
            self.reader.write_seg(labels, str(unrefined), properties)
            mask = read_mask(unrefined)
        scans = [scan.reshaped(mask.labels.shape) for scan in scans]
        return Prediction(mask, scans, probabilities, properties)
