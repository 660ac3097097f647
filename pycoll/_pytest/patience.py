"""How long to wait for the ranks that have not finished a test."""

from __future__ import annotations

import math
import time

from pycoll._pytest.protocol import Absent, Done, Exited, Message, Reported

GRACE_SECONDS = 3  # for ranks still in the test, once one has failed and finished
_BLOCKED_SECONDS = 10  # the same, until it finishes: its teardown may be waiting for them
TEARDOWN_SECONDS = 20


class Patience:
    """A failure may leave the other ranks waiting for ever, and the verdict is known already.

    After a skip it is not, since another rank may yet fail. Then the whole limit applies.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._failed: set[int] = set()
        self._past_the_call: set[int] = set()
        self.restart()

    def restart(self) -> None:
        self._limit = time.monotonic() + self._seconds
        self._failure = self._failure_done = math.inf

    def hear(self, rank: int, message: Message) -> None:
        if isinstance(message, Reported) and not message.is_subtest:
            outcome = message.data["outcome"]
            if message.data["when"] != "setup" or outcome != "passed":
                self._past_the_call.add(rank)
            if outcome == "failed" or (outcome == "skipped" and "wasxfail" in message.data):
                self._failed.add(rank)
        elif isinstance(message, Absent | Exited):
            self._failed.add(rank)
        if rank in self._failed:
            self._failure = min(self._failure, time.monotonic())
            if isinstance(message, Done):
                self._failure_done = min(self._failure_done, time.monotonic())

    def exhausted(self, busy: set[int]) -> str | None:
        """Why to wait no longer."""
        now = time.monotonic()
        if now > self._limit:
            return f"timed out after {self._seconds:g} s"
        if busy <= self._past_the_call:
            deadline = self._failure_done + TEARDOWN_SECONDS
        else:
            deadline = min(self._failure + _BLOCKED_SECONDS, self._failure_done + GRACE_SECONDS)
        return "gave up waiting" if now > deadline else None
