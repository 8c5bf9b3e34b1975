"""Reconnection of curvilinear structures: arrays in, arrays out, without nnU-Net."""

import lazy_loader

# The public names are listed in `__init__.pyi`. Each imports torch or Numba only when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
