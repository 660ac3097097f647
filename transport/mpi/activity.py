"""Whether this process is getting on with something, or only waits inside MPI or pycoll."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator
from types import BuiltinMethodType, CodeType, FrameType, MethodType, ModuleType
from typing import Any

from pycoll._util.destructors import looking
from pycoll.transport.mpi.library import MPI

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_SPINNING_SHARE = 0.05  # of a core. Ranks may outnumber cores
_DEPTH, _ITEMS = 2, 64  # how far it looks into a variable
_CO_OPTIMIZED = 1  # as in `inspect`, which is slow to import


class Communicators:
    """This rank's pycoll communicators, as far as the end of the job goes. At first it has none."""

    def close_all(self) -> None:
        pass

    def moves(self) -> int:
        """A count that changes while their calls get on."""
        return 0

    def are_in_a_call(self) -> bool:
        return False

    def missing(self) -> Collection[int]:
        """The ranks of the world that they have timed out on, or found dead."""
        return ()


class Activity:
    def __init__(self, communicators: Communicators) -> None:
        self._communicators = communicators
        self._counts: object = None
        self._variables: dict[object, object] = {}
        self._lines: object = None
        self._at = 0.0
        self._spent: dict[int, float] = {}

    def has_advanced(self) -> bool:
        """Since it was last asked. A loop that only polls has not, whichever line it is at."""
        with looking:
            counts, variables = (written(os.getpid()), self._communicators.moves()), _variables()
        has_advanced = counts != self._counts or not variables.items() <= self._variables.items()
        self._counts = counts
        self._variables |= variables
        return has_advanced

    def has_worked(self) -> bool:
        """Since it was last asked. MPI spins as it waits, so a thread that sleeps is not in it."""
        with looking:
            return self._has_worked()

    def _has_worked(self) -> bool:
        waits, computes, lines = self._communicators.are_in_a_call(), False, []
        now, spent = time.monotonic(), {}
        for thread, innermost in _threads():
            if frame := next(_frames(innermost), None):
                lines.append((id(frame.f_code), frame.f_lasti))
            task = thread.native_id or 0
            spent[task], is_running = _use_of_core(task)
            share = (spent[task] - self._spent.get(task, 0.0)) / (now - self._at)
            if is_running or share > _SPINNING_SHARE:
                if frame is None or frame is not innermost or _calls_mpi(frame):
                    waits = True
                elif not thread.daemon:
                    computes = True
        has_moved, self._lines, self._at, self._spent = lines != self._lines, lines, now, spent
        return self.has_advanced() or has_moved or computes or not waits


def _threads() -> list[tuple[threading.Thread, FrameType | None]]:
    """The program's, with their innermost frames."""
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith("pycoll")]
    return [(thread, sys._current_frames().get(thread.ident or 0)) for thread in threads]


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From the innermost outwards, without pycoll's own."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            yield frame
        frame = frame.f_back


def _use_of_core(task: int) -> tuple[float, bool]:
    """The seconds that a thread has run for, and whether it wants to now."""
    try:
        with open(f"/proc/self/task/{task}/stat", "rb") as stat:
            state = stat.read().rpartition(b")")[2].split()[:1]
        # Linux's id of its clock. `pthread_getcpuclockid` may crash if the thread has just ended.
        return time.clock_gettime(~task << 3 | 6), state == [b"R"]
    except OSError:
        return 0.0, False


def written(pid: int) -> list[str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/io") as counts:
        return [line for line in counts if line.startswith("wchar")]
    return []


# Variables.


def _variables() -> dict[object, object]:
    """A daemon thread's are left out, since it may count or keep time for ever."""
    marks: dict[object, object] = {}
    for thread, innermost in _threads():
        for frame in () if thread.daemon else _frames(innermost):
            for name, value in _locals(frame).items():
                marks[thread.ident, id(frame.f_code), name] = _mark(value, _DEPTH)
    return marks


def _locals(frame: FrameType) -> dict[str, object]:
    given = frame.f_locals
    copy = dict(given)
    # Up to Python 3.12 that is a snapshot, which would keep alive what the function deletes.
    is_snapshot = type(given) is dict and frame.f_code.co_flags & _CO_OPTIMIZED
    if is_snapshot and frame.f_trace is None and sys.getrefcount(given) < 4:  # nobody else uses it
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
            given.pop(name, None)
    return copy


def _mark(value: Any, depth: int) -> object:
    """It changes with the value, holds nothing of it, and runs none of the program's code."""
    kind, numpy = type(value), getattr(sys.modules.get("numpy"), "__dict__", {})
    if issubclass(kind, float):
        return float.hex(value)  # so that a NaN is the same as itself
    if kind is int:
        return value
    if kind is numpy.get("ndarray") or issubclass(kind, numpy.get("number", ())):
        return hash(value.flat[:_ITEMS].tobytes())
    if depth and (kind is list or kind is tuple or kind is dict):
        items = list(itertools.islice(value.values() if kind is dict else value, _ITEMS))
        return len(value), hash(tuple(_mark(item, depth - 1) for item in items))
    if depth and kind.__dictoffset__ and not issubclass(kind, type | ModuleType):
        with contextlib.suppress(AttributeError):
            if not str(kind.__module__).startswith("pycoll"):
                return id(value), _mark(object.__getattribute__(value, "__dict__"), depth)
    return id(value)


# Calls of MPI's.


def may_be_called_by_mpi(frame: FrameType | None) -> bool:
    return frame is None or any(map(_calls_mpi, _frames(frame.f_back)))


def _calls_mpi(frame: FrameType) -> bool:
    """Whether its line names a method of mpi4py's, or a variable that holds one."""
    names = _names_at(frame.f_code, frame.f_lasti)
    if not names.isdisjoint(_methods()):
        return True
    variables = frame.f_globals | _locals(frame)
    return any(_is_of_mpi(variables.get(name)) for name in names)


def _is_of_mpi(value: Any) -> bool:
    if type(value) is functools.partial:
        return _is_of_mpi(value.func)
    is_method = type(value) is MethodType or type(value) is BuiltinMethodType
    return is_method and issubclass(type(value.__self__), _classes())


def _classes() -> tuple[type, ...]:
    return MPI.Comm, MPI.Request, MPI.File, MPI.Win, MPI.Message


@functools.cache
def _methods() -> frozenset[str]:
    kinds = (*_classes(), MPI.Intracomm, MPI.Intercomm, MPI.Cartcomm, MPI.Prequest)
    names = {name for kind in kinds for name in dir(kind) if callable(getattr(kind, name, None))}
    return frozenset(name for name in names if not name.startswith("_")) | {"Finalize"}


@functools.lru_cache(64)
def _names_at(code: CodeType, offset: int) -> frozenset[str]:
    """On the lines of the call that is being made there."""
    import dis

    before = [each for each in dis.get_instructions(code) if each.offset <= offset]
    lines = [each.positions.lineno or 0 if each.positions else 0 for each in before]
    return frozenset(
        name
        for each, line in zip(before, lines, strict=True)
        if line >= lines[-1] and each.opname.startswith("LOAD") and each.opname != "LOAD_CONST"
        for name in (each.argval if type(each.argval) is tuple else [each.argval])
        if type(name) is str
    )
