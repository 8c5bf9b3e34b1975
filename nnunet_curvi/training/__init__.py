"""The parts from which `nnunet_curvi.trainers` assembles its trainers."""
