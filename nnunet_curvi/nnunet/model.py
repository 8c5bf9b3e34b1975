"""nnU-Net's prediction of one case, with its probabilities kept in memory."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_curvi.io.conversion import write_channels
from nnunet_curvi.io.discovery import suffix_of
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import Mask, read_mask
from nnunet_curvi.io.safely import reading
from pnp_postprocess.core.errors import InputError


class Model:
    def __init__(
        self,
        folder: Path,
        folds: list[str],
        checkpoint: str,
        *,
        device: str,
        mirroring: bool,
        step_size: float,
    ) -> None:
        self.predictor = nnUNetPredictor(
            step_size,
            use_mirroring=mirroring,
            perform_everything_on_device=device == "cuda",
            device=torch.device(device),
            allow_tqdm=False,
        )
        with reading(folder, "a trained model"), contextlib.redirect_stdout(io.StringIO()):
            self.predictor.initialize_from_trained_model_folder(str(folder), folds, checkpoint)
        self.suffix: str = self.predictor.dataset_json["file_ending"]
        self.channels = len(self.predictor.dataset_json["channel_names"])
        self.reader = self.predictor.plans_manager.image_reader_writer_class()
        self.is_cascade = self.predictor.configuration_manager.previous_stage_name is not None

    def _readable(self, files: list[Path], scratch: Path) -> list[Path]:
        """The files themselves, or copies in the training data's format."""
        if len(files) != self.channels and (len(files), self.channels) != (1, 3):
            raise InputError(
                f"The model takes {self.channels} channels, and {files[0]} comes with "
                f"{len(files)}. Name them CASE_0000, CASE_0001 and so on."
            )
        if (
            self.suffix != ".png"
            and len(files) == self.channels
            and all(file.name.endswith(self.suffix) for file in files)
        ):
            return files
        if self.suffix not in (".png", ".nii.gz"):
            raise InputError(
                f"The model takes {self.suffix} files, and {files[0]} is {suffix_of(files[0])}. "
                "Convert it."
            )
        each = self.channels // len(files)
        return [
            path
            for i, file in enumerate(files)
            for path in write_channels(
                read_image(file), each, scratch / "case", self.suffix, first=i
            )
        ]

    def predict(self, files: list[Path], previous_stage: Path | None) -> tuple[Mask, np.ndarray]:
        with tempfile.TemporaryDirectory() as scratch:
            with reading(files[0], "an input of this model"):
                image, properties = self.reader.read_images(
                    [str(file) for file in self._readable(files, Path(scratch))]
                )
                coarse = previous_stage and self.reader.read_seg(str(previous_stage))[0]
            labels, probabilities = self.predictor.predict_single_npy_array(
                image, properties, coarse, None, True
            )
            # nnU-Net's writer restores the file's geometry, from which changes get their place.
            unrefined = Path(scratch, "prediction" + self.suffix)
            self.reader.write_seg(labels, str(unrefined), properties)
            return read_mask(unrefined), probabilities
