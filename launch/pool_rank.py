"""A rank of a `Pool`: one program, of which each run is a guarded block."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from types import FrameType
from typing import Any

from pycoll import communicator
from pycoll._system.libraries import is_library
from pycoll._util.own_work import own_work
from pycoll.errors import Error, PeerError
from pycoll.launch import orders, pickling
from pycoll.launch.member import Member
from pycoll.transport.mpi import process
from pycoll.transport.mpi.library import MPI

_COLLECT_NBYTES = 64 << 20  # of calls, between collections of garbage


class Stopped(BaseException):
    """Like `KeyboardInterrupt`, it passes `except Exception`. Unlike it, a guard recovers."""


class _Rank:
    def __init__(self) -> None:
        process.start()
        member = Member(MPI.COMM_WORLD)
        member.dump_stacks()
        self._link, self._pid = member.link, os.getpid()
        self._comm: communicator.Communicator | None = None
        self._has_failed = self._may_stop = False
        self._uncollected_nbytes = 0

    def serve(self) -> None:
        self._link.send(None)
        while self._obey():
            # Cycles hold a call's data: a traceback's, and those of functions that name each other.
            if self._has_failed or self._uncollected_nbytes > _COLLECT_NBYTES:
                self._uncollected_nbytes = 0
                with own_work():
                    gc.collect()

    def _obey(self) -> bool:
        with own_work():  # or the virtual clock would count the time between runs
            order = self._link.receive()
        if isinstance(order, orders.Leave):
            return False
        result, self._has_failed = None, False
        try:
            if isinstance(order, orders.Open):
                self._open(order.keywords)
            else:
                self._uncollected_nbytes += order.call.nbytes
                value = self._run(order)
                with own_work():
                    result = _dump_result(value)
        except BaseException as error:
            self._report(error)
        with own_work():
            pickling.forget_call()
            self._link.send(orders.Done(result, self._has_communicator()))
        return True

    def _open(self, keywords: dict[str, Any]) -> None:
        if (old := self._comm) is not None:
            self._comm = None
            with contextlib.suppress(Error):  # which the run that caused it has reported
                old.close()
        self._comm = communicator._world = communicator.Communicator(**keywords)

    def _has_communicator(self) -> bool:
        session = None if self._comm is None else self._comm._session
        return session is not None and not (session.closed or session.engine.has_failed)

    def _run(self, order: orders.Run) -> Any:
        assert self._comm is not None
        session, is_known = self._comm._session, False
        try:
            with self._comm.guard():
                try:
                    value = self._call(order)
                except BaseException as error:
                    self._report(error)
                    raise
                # The function may have closed the communicator, or caught its failure.
                is_known = session.closed or (
                    session.engine.has_failed and session.engine.faults.cause_reported
                )
        except Error as error:
            if not is_known:
                self._report(error, is_secondhand=True)
                raise
        return value

    def _call(self, order: orders.Run) -> Any:
        try:
            signal.signal(signal.SIGINT, self._stop)
            self._may_stop = True
            with own_work():
                _follow(order)
                function, arguments, keywords = pickling.load_call(order.call)
            return function(self._comm, *arguments, **keywords)
        finally:
            self._may_stop = False
            if os.getpid() != self._pid:  # a child that the function has forked, and let return
                os._exit(sys.exception() is not None)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if self._may_stop:
            self._may_stop = False
            raise Stopped("the pool has interrupted this rank")

    def _report(self, error: BaseException, is_secondhand: bool = False) -> None:
        if self._has_failed:
            return
        self._has_failed, frames, copy = True, error.__traceback__, None
        while frames is not None and is_library(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        with contextlib.suppress(Exception):
            copy = pickling.dump_answer(error)
        is_secondhand |= isinstance(error, PeerError | Stopped)
        self._link.send(orders.Failed(text, copy, is_secondhand))


def _follow(order: orders.Run) -> None:
    """Be where the caller is, and import as it does."""
    if order.cwd is not None:
        os.chdir(order.cwd)
    if sys.path != order.path:
        sys.path[:] = order.path
        importlib.invalidate_caches()


def _dump_result(value: object) -> pickling.Pickled:
    try:
        return pickling.dump_answer(value)
    except Exception as error:
        raise TypeError(f"the function's result cannot be pickled: {error}") from error


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    pickling.prepare_rank()
    try:
        _Rank().serve()
    except BaseException:  # to end as usual is to wait for the peers, and they wait for orders
        traceback.print_exc()
        os._exit(1)
