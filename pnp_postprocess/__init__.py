"""Reconnection of curvilinear structures: arrays in, arrays out, without nnU-Net."""

from typing import TYPE_CHECKING

from pnp_postprocess.core.errors import InputError
from pnp_postprocess.lazy import lazy_names

if TYPE_CHECKING:
    from pnp_postprocess.reconnector import Reconnector
    from pnp_postprocess.refinement import find_changes, refine
    from pnp_postprocess.segmentation import segment

__all__ = ["InputError", "Reconnector", "find_changes", "refine", "segment"]
__getattr__ = lazy_names(
    __name__,
    {
        "Reconnector": "reconnector",
        "find_changes": "refinement",
        "refine": "refinement",
        "segment": "segmentation",
    },
)
