"""Waiting. Whatever a thread waits for, it advances all its open work, on every communicator."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection
from typing import Protocol

# MPI moves long messages only while it is polled: sleeping 1 ms between polls made a 16 MiB
# message 180 times slower. So poll for a while after the last progress, and only then sleep.
POLL_SECONDS = 0.02
SLEEP_SECONDS = 0.005
_BURST_SECONDS = 30e-6
_SPIN_SECONDS = 50e-6
_OVERSLEEP_SECONDS = 150e-6


class Worker(Protocol):
    """A communicator's engine, as far as waiting goes."""

    crowded: bool
    wake_at: float | None  # until when its work is delayed on purpose

    def advance(self, held: bool, patient: bool) -> bool:
        """Do what can be done, and say whether anything moved.

        held: the caller has entered this worker. patient: it may wait a moment for a peer.
        """

    def doze(self, seconds: float) -> bool:
        """Sleep until its work can go on, or return false if it has no way to be woken."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workers: dict[Worker, None] = {}  # those with open work, in a fixed order


this_thread = _Thread()


def advance(held: Collection[Worker], patient: bool = False) -> bool:
    others = [worker for worker in this_thread.workers if worker not in held]
    patient = patient and not others and len(held) == 1
    moved = False
    for worker in held:
        moved |= worker.advance(True, patient)
    for worker in others:
        moved |= worker.advance(False, False)
    return moved


def wait(held: Collection[Worker], done: Callable[[], bool]) -> None:
    """Spin, then yield, then sleep, until `done`."""
    poll_until = yield_from = 0.0
    moved = True
    while True:
        # Patience spins for a millisecond, so it is only for a wait that has just begun or moved.
        patient = moved
        moved = advance(held, patient)
        if done():
            return
        now = time.monotonic()
        if moved or not poll_until:
            crowded = not held or any(worker.crowded for worker in held)
            poll_until, yield_from = now + POLL_SECONDS, now + (0 if crowded else _SPIN_SECONDS)
        workers = {*held, *this_thread.workers}
        if alarms := [worker.wake_at for worker in workers if worker.wake_at is not None]:
            _sleep_towards(min(alarms) - now)
        elif (moved and not patient) or (len(workers) == 1 and workers.pop().doze(SLEEP_SECONDS)):
            pass
        elif now > poll_until:
            time.sleep(SLEEP_SECONDS)
            poll_until = time.monotonic() + _BURST_SECONDS
        elif now >= yield_from:
            os.sched_yield()


def _sleep_towards(seconds: float) -> None:
    """Wake early, since sleeps overshoot, and often, since peers may need this rank's polls."""
    if seconds > _OVERSLEEP_SECONDS:
        time.sleep(min(seconds - _OVERSLEEP_SECONDS, max(seconds / 16, 0.0005), SLEEP_SECONDS))
    else:
        os.sched_yield()
