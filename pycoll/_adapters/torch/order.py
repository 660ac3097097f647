"""The order of a group's collectives, some of which the callbacks of its futures may make."""

from __future__ import annotations

import threading

from pycoll._adapters.torch import callbacks
from pycoll._adapters.torch.errors import Error
from pycoll._calls.door import Door

_LOOK_SECONDS = 0.1


class Order:
    """`overlap_costs`: data moves through memory, which is computing, and no core is spare."""

    def __init__(self, door: Door, overlap_costs: bool) -> None:
        self.door, self.overlap_costs = door, overlap_costs
        self.concluding: threading.Thread | None = None  # completes the last collective's future

    def await_callbacks(self) -> None:
        """A future's callbacks may make collectives, which must fall alike on every rank."""
        if not self.have_callbacks_ended():
            raise Error(
                f'the callbacks of a future on "{self.door.name}" have run for '
                f"{self.door.timeout:g} s, and the group's next collective waits for them"
            )

    def have_callbacks_ended(self) -> bool:
        """Waits for them. Time with a call open does not count: that has its own timeout."""
        thread, waited = self.concluding, 0.0
        if thread is None or callbacks.is_current():
            return True
        while thread.is_alive():
            if waited > self.door.timeout:
                return False
            thread.join(_LOOK_SECONDS)
            waited = 0.0 if self.door.has_open_collective else waited + _LOOK_SECONDS
        self.concluding = None
        return True
