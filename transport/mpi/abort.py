"""Ending the whole job when one rank dies of an exception, wherever the others are waiting."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any

from pycoll._util.text import truth_of
from pycoll.errors import CollectiveTimeoutError, MismatchError, PeerError

ExceptHook = Callable[[type[BaseException], BaseException, TracebackType | None], Any]

_EXIT_SKEW_SECONDS = 1.0  # for ranks that cannot be asked, and are on their way to the same exit
before_abort: list[Callable[[], None]] = []
# Each may wait for peers that are ending too, and says whether it did.
sparing: list[Callable[[BaseException], bool]] = []
_hook: ExceptHook | None = None
_ending = False


def install() -> None:
    """Chain onto the current exception hook, unless PYCOLL_EXCEPTHOOK is off."""
    global _hook
    off = truth_of(os.environ.get("PYCOLL_EXCEPTHOOK", "")) is False
    if off or sys.excepthook is _hook:
        return
    previous, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        interactive = sys.flags.inspect or hasattr(sys, "ps1")
        if has_peers() and os.getpid() == pid and not (_ending or interactive):
            end_job(error, lambda: previous(kind, error, trace))
        else:
            previous(kind, error, trace)

    sys.excepthook = _hook = hook


def has_peers() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return bool(mpi and running and mpi.COMM_WORLD.size > 1)


def end_job(
    error: BaseException, report: Callable[[], object], status: int = 1, spares: bool = True
) -> None:
    """Report the error, and abort every rank. If it `spares` them, peers may first end properly."""
    global _ending
    _ending = True
    mpi = sys.modules["mpi4py.MPI"]
    rank = mpi.COMM_WORLD.rank
    try:
        with contextlib.suppress(BaseException):  # a further Ctrl-C ends this wait
            sys.stdout.flush()
            spared = not spares or any(spare(error) for spare in sparing)
            if not spared and isinstance(error, SystemExit):
                time.sleep(_EXIT_SKEW_SECONDS)
        if isinstance(error, MismatchError | CollectiveTimeoutError | PeerError):
            # Many ranks have this error. They take turns, so that the first one's abort spares the
            # user the rest, and a rank that has the original traceback goes before them all.
            deadline = time.monotonic() + 0.4 * min(rank, 5) + 0.5 * isinstance(error, PeerError)
            while time.monotonic() < deadline:
                mpi.COMM_SELF.Iprobe()  # its control messages may still be on their way out
                time.sleep(0.005)
        # In one write, or the tracebacks of ranks that fail together come out shuffled.
        with contextlib.redirect_stderr(io.StringIO()) as text:
            report()
        cause = type(error).__name__
        if isinstance(sys.stderr, io.StringIO):  # torch's hook, which would print it afterwards
            sys.stderr = sys.__stderr__ or sys.stderr
        sys.stderr.write(
            f"{text.getvalue()}pycoll: rank {rank} is ending the job after this {cause}\n"
        )
        for action in (sys.stderr.flush, sys.stdout.flush, *before_abort):
            with contextlib.suppress(Exception):
                action()
        time.sleep(0.1)  # launchers drop output that they have not forwarded yet
    finally:
        mpi.COMM_WORLD.Abort(130 if isinstance(error, KeyboardInterrupt) else status)
