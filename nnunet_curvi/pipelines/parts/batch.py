"""Work through many cases so that one bad file costs no other case."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from nnunet_curvi.io.log import log
from nnunet_curvi.pipelines.parts.arguments import Progress
from pnp_postprocess.core.errors import InputError

Value = TypeVar("Value")


class FailedCases(InputError):
    """Some cases failed. Raised once every other case has had its turn.

    Attributes:
        causes: what is wrong with each failed case, by its name.
        result: what the function would have returned for the other cases, or None if it needs
            all cases for a result.
    """

    def __init__(self, causes: dict[str, str], result: Any = None) -> None:
        super().__init__(causes, result)
        self.causes = causes
        self.result = result

    def __str__(self) -> str:
        name, cause = next(iter(self.causes.items()))
        return (
            f"{len(self.causes)} of the cases failed: {', '.join(self.causes)}. "
            f"The cause for {name}: {cause}"
        )


class Batch:
    """Runs a function on each case, and collects those that fail."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.failed: dict[str, str] = {}

    def each(
        self, names: Iterable[str], title: str, work: Callable[[str], Value]
    ) -> dict[str, Value]:
        """The results of the cases that succeed."""
        results = {}
        for name in self.progress(list(names), title):
            try:
                results[name] = work(name)
            except InputError as error:
                self._fail(name, str(error))
            except (MemoryError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and "memory" not in str(error):
                    raise  # torch reports a lack of memory as a RuntimeError; any other is a bug
                self._fail(name, "Out of memory. Crop it, or use a larger machine.")
        return results

    def all(
        self, names: Iterable[str], title: str, work: Callable[[str], Value]
    ) -> dict[str, Value]:
        """As `each`, for work whose result would mislead if a case were missing."""
        results = self.each(names, title, work)
        self.finish(None)
        return results

    def finish(self, result: Value) -> Value:
        """Return the run's result or, if a case failed, raise it within `FailedCases`."""
        if self.failed:
            raise FailedCases(self.failed, result)
        return result

    def _fail(self, name: str, cause: str) -> None:
        log.error(f"Error in case {name}: {cause}")
        self.failed[name] = cause


def share_of(cases: Mapping[str, Value], num_parts: int, part_id: int) -> dict[str, Value]:
    """The cases of one among several runs, split as nnU-Net splits them."""
    if not 0 <= part_id < num_parts:
        raise InputError(
            f"With -num_parts {num_parts}, -part_id must be from 0 to {num_parts - 1}."
        )
    return dict(list(cases.items())[part_id::num_parts])
