"""When the requests of a wait or a test end, by the model."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence

from pycoll._pmpi import layer
from pycoll._pmpi.layer import ANY, Operation
from pycoll._pmpi.stamps import Part

EAGER_NBYTES = 2048  # every MPI buffers a send of this size
_AT_ONCE = 1e-9  # since a moment of zero means none


def end_of(parts: Sequence[Part]) -> float:
    return max((part.at for part in parts), default=_AT_ONCE)


class Ends:
    """A request's end is not known until MPI has finished with it too.

    MPI cannot be asked that of a persistent one, for which the model alone has to do.
    """

    def __init__(self, requests: Mapping[int, tuple[int, list[Part], Operation | None]]) -> None:
        """By index: the handle of each active request, its parts and its operation."""
        self._open = {
            index: (0 if operation and operation.is_persistent else handle, parts)
            for index, (handle, parts, operation) in requests.items()
        }
        self.parts = [part for _, parts in self._open.values() for part in parts]
        self._ends = dict.fromkeys(requests, math.inf)

    def read(self) -> dict[int, float]:
        for index, (handle, parts) in self._open.items():
            if self._ends[index] < math.inf:
                continue
            if not handle and any(part.peer == ANY for part in parts):
                self._ends[index] = _AT_ONCE  # only MPI's own call can tell what it has got
            elif end_of(parts) < math.inf and (not handle or layer.ask(handle)):
                self._ends[index] = max(end_of(parts), _AT_ONCE)
        return self._ends

    def have_finished(self) -> bool:
        return all(not handle or layer.ask(handle) for handle, _ in self._open.values())

    def later_than(self, moment: float, polls: bool) -> list[int]:
        """The requests to hide from MPI. None, if it might then wait for ever for the others."""
        later = [index for index, end in self._ends.items() if end > moment]
        is_sure = any(self._is_sure(index) for index in self._ends.keys() - set(later))
        return later if is_sure or polls else []

    def _is_sure(self, index: int) -> bool:
        handle, parts = self._open[index]
        return bool(handle) or (
            bool(parts)
            and all(
                part.peer != ANY and (part.stamp or part.nbytes <= EAGER_NBYTES) for part in parts
            )
        )

    def overdue(self, seconds: float) -> Iterator[Part]:
        """The parts that MPI finished so long ago, and that the model still waits for."""
        now = time.monotonic()
        for handle, parts in self._open.values():
            for part in parts:
                if not part.done and handle and (part.finished_at or layer.ask(handle)):
                    part.finished_at = part.finished_at or now
                    if now > part.finished_at + seconds:
                        yield part
