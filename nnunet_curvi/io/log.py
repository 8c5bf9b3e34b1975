"""The logger through which the package reports. It is silent until a handler is added."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("nnunet_curvi")
log.addHandler(logging.NullHandler())


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """Log how long a stage took, if it succeeds."""
    start = time.perf_counter()
    yield
    log.info(f"{stage}: {time.perf_counter() - start:.1f} s")
