"""Connected vessels and airways for nnU-Net. The names here work without nnU-Net."""

from typing import TYPE_CHECKING

from pnp_postprocess.lazy import lazy_names

if TYPE_CHECKING:
    from nnunet_curvi.evaluation.metrics import evaluate
    from nnunet_curvi.htc.loss import HTCLoss
    from nnunet_curvi.ssl.convert import use_ssl_convs
    from nnunet_curvi.ssl.layers import SSLConv2d, SSLConv3d

__all__ = ["HTCLoss", "SSLConv2d", "SSLConv3d", "evaluate", "use_ssl_convs"]
__getattr__ = lazy_names(
    __name__,
    {
        "HTCLoss": "htc.loss",
        "SSLConv2d": "ssl.layers",
        "SSLConv3d": "ssl.layers",
        "evaluate": "evaluation.metrics",
        "use_ssl_convs": "ssl.convert",
    },
)
