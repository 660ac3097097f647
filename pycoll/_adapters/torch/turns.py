"""torch lets any thread call on a group at any time. An engine takes one at a time."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from pycoll._adapters.torch import callbacks
from pycoll._adapters.torch.errors import Error
from pycoll._runtime.engine import Engine

_LOOK_SECONDS = 0.1


class Turns:
    """A lock whose holder can see that it is wanted, and so stop waiting inside the engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.wanting: list[None] = []  # an item for each waiting thread, since `append` is atomic
        self.concluding: threading.Thread | None = None  # completes the last collective's future
        self._lock = threading.RLock()

    def await_callbacks(self) -> None:
        """A future's callbacks may make collectives, which must fall alike on every rank."""
        if not self.have_callbacks_ended():
            raise Error(
                f'the callbacks of a future on "{self.engine.name}" have run for '
                f"{self.engine.timeout:g} s, and the group's next collective waits for them"
            )

    def have_callbacks_ended(self) -> bool:
        """Waits for them. Time with a call open does not count: that has its own timeout."""
        thread, waited = self.concluding, 0.0
        if thread is None or callbacks.is_current():
            return True
        while thread.is_alive():
            if waited > self.engine.timeout:
                return False
            thread.join(_LOOK_SECONDS)
            waited = 0.0 if self.engine.queue.first else waited + _LOOK_SECONDS
        self.concluding = None
        return True

    def stop_at(self, deadline: float) -> Callable[[], bool]:
        """When its holder should stop waiting."""
        return lambda: bool(self.wanting) or time.monotonic() > deadline

    def __enter__(self) -> None:
        if self._lock.acquire(False):
            return
        self.wanting.append(None)
        try:
            if not self._lock.acquire(timeout=min(self.engine.timeout, threading.TIMEOUT_MAX)):
                raise Error(
                    f'another thread has been in a blocking call on "{self.engine.name}" '
                    f"for {self.engine.timeout:g} s; give each thread a group of its own"
                )
        finally:
            self.wanting.pop()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._lock.release()
