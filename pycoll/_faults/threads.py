"""Whether anything within this process could end the waits that it is in."""

from __future__ import annotations

import os
import platform
import signal
import sys
import sysconfig
import threading
import traceback
from collections.abc import Collection
from types import FrameType

from pycoll._system import stacks
from pycoll._util import pending
from pycoll._util.interrupts import suppress

# They run none of the program's code of their own accord.
_OWN_THREADS = ("pycoll progress", "pycoll exit", "pycoll time limit", "pycoll-gloo")
_IDLE_MODULES = ("tqdm._monitor", "pytest_rerunfailures")  # nor do the threads that these start
# Their handlers only raise: at a test's time limit, or when a DataLoader's worker has died.
_WATCHDOGS = ("pycoll.", "pytest_timeout", "torch.")
_WAKING_SIGNALS = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD)
_FUTEX, _PRIVATE = {"x86_64": "202", "aarch64": "98"}.get(platform.machine()), 128


def may_end_waits(waiting: Collection[int]) -> bool:
    """`waiting` has the threads that are in those waits, as `threading` numbers them."""
    if signal.getitimer(signal.ITIMER_REAL)[0] and _is_handled(signal.SIGALRM):
        return True
    if pending.callbacks or (_is_handled(signal.SIGCHLD) and _has_children()):
        return True
    known = {thread.ident: thread for thread in threading.enumerate()}
    idle = {*waiting, *(ident for ident, each in known.items() if each.name in _OWN_THREADS)}
    files = {
        ident: frame.f_code.co_filename
        for ident, frame in sys._current_frames().items()
        if ident in idle or _started_by(frame) not in _IDLE_MODULES
    }
    if not (others := files.keys() - idle):
        return False
    if others - known.keys():
        return True
    if threading.main_thread().ident in others and any(map(_is_handled, _WAKING_SIGNALS)):
        return True
    suspects = {known[ident].native_id for ident in others}
    # One that waits within an extension may be woken by a thread that Python does not know.
    if not all(files[ident].startswith(_files_of_locks()) for ident in others):
        spared = {stacks.sampler(), *(known[ident].native_id for ident in idle & known.keys())}
        suspects = {*map(int, os.listdir("/proc/self/task"))}
        suspects -= spared
    # One may wake another between two looks, but must then go to sleep anew.
    before = [*map(_sleeps_of, suspects)]
    return not all(map(_is_parked, suspects)) or before != [*map(_sleeps_of, suspects)]


def _started_by(innermost: FrameType) -> object:
    """The module of its thread's outermost function."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(innermost)]
    return next((module for module in reversed(modules) if module != "threading"), None)


def _files_of_locks() -> tuple[str, ...]:
    folder = sysconfig.get_path("stdlib")
    return tuple(os.path.join(folder, name) for name in ("threading.", "queue.", "concurrent/"))


def _is_handled(number: int) -> bool:
    handler = signal.getsignal(number)
    return callable(handler) and not str(getattr(handler, "__module__", "")).startswith(_WATCHDOGS)


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _sleeps_of(thread: int | None) -> list[bytes]:
    with suppress(OSError), open(f"/proc/self/task/{thread}/status", "rb") as file:
        return [line for line in file if line.startswith(b"voluntary_ctxt_switches")]
    return []


def _is_parked(thread: int | None) -> bool:
    """One that waits on a private futex with no timeout goes on only if another thread wakes it."""
    with suppress(OSError, ValueError), open(f"/proc/self/task/{thread}/syscall") as file:
        number, _, operation, _, timeout, *_ = file.read().split()
        return number == _FUTEX and bool(int(operation, 16) & _PRIVATE) and not int(timeout, 16)
    return False
