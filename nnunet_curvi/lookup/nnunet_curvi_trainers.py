"""nnU-Net imports this file and then forgets it, so a class defined here could not be pickled."""

from nnunet_curvi.trainers import *  # noqa: F403
