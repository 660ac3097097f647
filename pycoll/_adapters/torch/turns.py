"""torch lets any thread call on a group at any time. An engine takes one at a time."""

from __future__ import annotations

import threading

from pycoll._adapters.torch.errors import Error
from pycoll._runtime.engine import Engine


class Turns:
    """A lock whose holder can see that it is wanted, and so stop waiting inside the engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.wanting: list[None] = []
        self.concluding: threading.Thread | None = None  # the last collective's future
        self._lock = threading.RLock()

    def await_callbacks(self) -> None:
        """A future's callbacks may make collectives, which must fall alike on every rank."""
        thread = self.concluding
        if thread is not None and thread is not threading.current_thread():
            # Its call times out by itself, and so gives the better error.
            thread.join(min(2 * self.engine.timeout, threading.TIMEOUT_MAX))
            if thread.is_alive():
                raise Error(
                    f'a future on "{self.engine.name}" has not finished its callbacks, which the '
                    "next collective waits for; they must not wait for that one"
                )
            self.concluding = None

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
