"""A request with a last step of torch's own, such as copying its result into a strided tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pycoll._calls.door import Door


class _Followed:
    """The step is taken as the call ends, since a later barrier may be all that waits for it."""

    def __init__(self, door: Door, request: Any, step: Callable[[], object]) -> None:
        self._request, self._step, self._has_ended = request, step, False
        door.when_done(request, self._end)

    def _end(self, value: object, error: BaseException | None) -> None:
        try:
            if error is None:
                self._step()
        finally:
            self._has_ended = True

    @property
    def done(self) -> bool:
        return self._has_ended and bool(self._request.done)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def followed(door: Door, blocking: bool, made: Any, step: Callable[[], object] | None) -> Any:
    """`made` is what the door has returned."""
    if step is None:
        return made
    return step() if blocking else _Followed(door, made, step)
