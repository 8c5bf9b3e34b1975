"""The folder through which nnU-Net finds our trainers, once `nnUNet_extTrainer` names it."""

import os
from pathlib import Path

FOLDER = str(Path(__file__).parent)


def register_trainers() -> None:
    """Do what `nnunet_curvi.pth` does at start-up, for a Python that reads no `.pth` files."""
    folders = [*os.environ.get("nnUNet_extTrainer", "").split(os.pathsep), FOLDER]
    os.environ["nnUNet_extTrainer"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
