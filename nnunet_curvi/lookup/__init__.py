"""The folder that `nnunet_curvi.pth` adds to `nnUNet_extTrainer`."""
