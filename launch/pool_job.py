"""One job of a pool's: giving its ranks an order, and judging how that ended."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any, Self

from pycoll._util.interrupts import suppress
from pycoll._util.text import name_ranks
from pycoll._util.warnings import warn
from pycoll.errors import PeerError
from pycoll.launch import entry, launcher, orders, pickling
from pycoll.launch.echo import Echo
from pycoll.launch.job import POLL_SECONDS, Job

# Once a rank has failed, those that have not noticed are interrupted, and later killed.
_INTERRUPT_SECONDS, _KILL_SECONDS = 3, 10
_LEAVE_SECONDS = 20  # for the ranks' exit handlers and traces


class PoolJob:
    """The ranks leave when `pool` is collected, or at exit."""

    def __init__(self, pool: object, size: int, hosts: str | None) -> None:
        options = ["-u", *(f"-W{option}" for option in sys.warnoptions)]
        program = launcher.python(*options, entry.__file__, "pycoll.launch.pool_rank")
        self._job = Job(size, program, hosts=hosts, noise=[os.path.dirname(__file__)])
        self._pid, self._has_communicator, self._is_busy = os.getpid(), False, False
        self._echo = Echo()
        self.leave = weakref.finalize(pool, self._leave)
        self._show_launcher_output()

    def are_alive(self) -> bool:
        if self.leave.alive:
            with self._talking():
                self._job.receive(0)
            if self._job.ended:
                warn(f"the pool starts fresh ranks, since between runs {self._crash()}")
                self.discard()
        return self.leave.alive

    def opened(self, keywords: dict[str, Any]) -> Self:
        if not self._has_communicator:
            self.ask(orders.Open(keywords))
        return self

    def ask(self, order: orders.Open | orders.Run) -> list[Any]:
        """Each rank's result, still pickled."""
        failures: dict[int, orders.Failed] = {}
        with self._talking():
            self._job.send(range(self._job.size), order)
            answers = self._collect(failures)
        self._has_communicator = all(done.has_communicator for done in answers.values())
        if failures:
            raise _error_of(failures)
        return [answers[rank].result for rank in sorted(answers)]

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        """After any exception, Ctrl-C included, a message may be half sent or half read."""
        try:
            self._is_busy = True
            yield
            self._is_busy = False
        except BaseException:
            self.discard()
            raise

    def _collect(self, failures: dict[int, orders.Failed]) -> dict[int, orders.Done]:
        job, answers = self._job, dict[int, orders.Done]()
        busy, has_interrupted = set(range(job.size)), False
        waited, heard_at = 0.0, time.monotonic()
        while busy:
            messages = job.receive(POLL_SECONDS)
            before, heard_at = heard_at, time.monotonic()
            if failures:  # the time that it takes to read a long result does not count
                waited += min(heard_at - before, 2 * POLL_SECONDS)
            for rank, message in messages:
                if isinstance(message, orders.Failed):
                    failures[rank] = message
                else:
                    answers[rank] = message
                    busy.remove(rank)
            if job.ended:
                raise self._crash(failures)
            self._echo.show(job.printed(), is_last=False)
            if busy and waited > _KILL_SECONDS:
                raise self._given_up(busy, failures)
            if waited > _INTERRUPT_SECONDS and not has_interrupted:
                has_interrupted = True
                job.signal(busy - failures.keys(), signal.SIGINT)
        job.flush()
        self._echo.show(job.printed())
        return answers

    def _crash(self, failures: dict[int, orders.Failed] | None = None) -> PeerError:
        rank, text = self._job.crash()
        self._echo.show(self._job.printed())
        if failures and not all(failure.is_secondhand for failure in failures.values()):
            text += f"\n\nBefore that, {_error_of(failures)}"
        return PeerError(text, rank)

    def _given_up(self, busy: set[int], failures: dict[int, orders.Failed]) -> PeerError:
        stacks = self._job.stacks(busy - failures.keys() or busy)
        self._echo.show(self._job.printed())
        return _error_of(
            failures,
            f"{name_ranks(stacks)} did not stop within {_KILL_SECONDS} s, "
            "so the next run gets fresh ranks",
            *(f"rank {rank}: {text}" for rank, text in stacks.items()),
        )

    def _show_launcher_output(self) -> None:
        if text := self._job.launcher_output():
            self._echo.show({("stderr", 0): f"{text}\n"})

    def kill(self) -> None:
        self._job.kill()

    def discard(self) -> None:
        self.leave.detach()
        self._job.close()
        self._echo.show(self._job.printed())

    def _leave(self) -> None:
        # If a daemon thread is in a run at exit, the supervisor ends the job.
        if os.getpid() != self._pid or self._is_busy:
            return
        job = self._job
        try:
            job.send(range(job.size), orders.Leave())
            job.wait(_LEAVE_SECONDS)
            self._echo.show(job.printed())
            if job.status:
                warn(f"the pool's ranks did not end well: {self._crash()}")
            elif job.status is None:
                stacks = job.stacks(set(range(job.size)).difference(job.ended))
                lines = [f"the pool's ranks did not end within {_LEAVE_SECONDS} s, and are killed"]
                warn("\n\n".join(lines + [f"rank {r}: {text}" for r, text in stacks.items()]))
            self._show_launcher_output()
        finally:
            job.close()


def _error_of(failures: dict[int, orders.Failed], *notes: str) -> PeerError:
    """It tells of the lowest rank that has a cause of its own."""
    ranks = sorted(rank for rank in failures if not failures[rank].is_secondhand)
    ranks = ranks or [next(iter(failures))]
    failure, which = failures[ranks[0]], f"; this is rank {ranks[0]}" * (len(ranks) > 1)
    text = f"{name_ranks(ranks)} failed{which}:\n{failure.traceback}"
    error = PeerError("\n\n".join([text, *notes]), ranks[0])
    if failure.error is not None:
        with suppress(Exception):  # many exceptions can be pickled, and yet not loaded
            error.__cause__ = pickling.load(failure.error)
    return error
