from . import pipelines as pipelines
from .evaluation.metrics import evaluate as evaluate
from .htc.loss import HTCLoss as HTCLoss
from .measurement.label_maps import measure as measure
from .ssl.convert import use_ssl_convs as use_ssl_convs
from .ssl.layers import SSLConv2d as SSLConv2d
from .ssl.layers import SSLConv3d as SSLConv3d
