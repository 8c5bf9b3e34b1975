"""One function per `curvi` command. Each returns its result and prints nothing.

Messages go to the logger "nnunet_curvi". Each function checks its paths before it imports torch
or Numba, so that a mistake is reported at once.
"""

from nnunet_curvi.pipelines.apply import apply
from nnunet_curvi.pipelines.demo import demo
from nnunet_curvi.pipelines.determine import determine
from nnunet_curvi.pipelines.evaluate import evaluate
from nnunet_curvi.pipelines.export import export
from nnunet_curvi.pipelines.export_reconnector import export_reconnector
from nnunet_curvi.pipelines.import_dataset import import_dataset
from nnunet_curvi.pipelines.measure import measure
from nnunet_curvi.pipelines.parts.batch import FailedCases
from nnunet_curvi.pipelines.plan import plan
from nnunet_curvi.pipelines.predict import predict
from nnunet_curvi.pipelines.refine import refine
from nnunet_curvi.pipelines.segment import segment
from nnunet_curvi.pipelines.synth import synth

__all__ = [
    "FailedCases",
    "apply",
    "demo",
    "determine",
    "evaluate",
    "export",
    "export_reconnector",
    "import_dataset",
    "measure",
    "plan",
    "predict",
    "refine",
    "segment",
    "synth",
]
