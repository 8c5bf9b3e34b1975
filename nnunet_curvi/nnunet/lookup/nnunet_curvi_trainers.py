"""nnU-Net imports this file and then forgets it, so a class defined here could not be pickled."""

from nnunet_curvi.nnunet.versions import require_supported_nnunet

require_supported_nnunet()

from nnunet_curvi.trainers import *  # noqa: E402, F403
