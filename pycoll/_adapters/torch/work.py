"""What torch's calls return: some requests, and the tensors that they fill."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import OpType
from torch.futures import Future

from pycoll._adapters.torch import callbacks, compiling, errors
from pycoll._adapters.torch.order import Order, plain_then
from pycoll._adapters.torch.profiling import Event
from pycoll._system import stacks
from pycoll._util.interrupts import is_interrupt, suppress
from pycoll._util.text import at_site, disagreement
from pycoll.errors import Error

_TURN_SECONDS = 0.001
# Before a call is left to the progress thread: if that has a core of its own, and if not.
_SHORT_TRY_SECONDS, _LONG_TRY_SECONDS = 100e-6, 0.02


class _Inquiry(threading.local):
    answers: list[Work] | None = None


_inquiry = _Inquiry()
_get_future = dist.Work.get_future  # before `backend.py` replaces it


def behind(wrapper: dist.Work) -> Work | None:
    """The work that one of the dispatcher's stands for. Only `get_future` reaches that."""
    if type(wrapper) is not dist.Work or wrapper._get_op_type() != int(OpType.UNKNOWN):
        return None
    answers = _inquiry.answers = []
    try:
        with suppress(RuntimeError):  # another back end's, which has no future
            _get_future(wrapper)
    finally:
        _inquiry.answers = None
    return answers[0] if answers else None


@compiling.never_compiled
class Work(dist.Work):
    """The requests finish in their order."""

    _is_collective = True
    requests: list[Any] | None = None  # until the call's turn has come
    refusal: Exception | None = None  # why it could not start then
    event: Event | None = None  # if torch's profiler is on
    arrange: Callable[[Any], list[Any]] = list  # the tensors, as Gloo's result has them
    _future: Future[list[Any]] | None = None
    _has_succeeded = False  # as `wait` has found. torch waits again for a blocking call

    def __init__(self, order: Order, tensors: list[Tensor]) -> None:
        dist.Work.__init__(self)
        self._order, self._tensors = order, tensors

    def _is_done(self) -> bool:
        requests = self.requests
        return requests is not None and (not requests or bool(requests[-1].done))

    def _outcome(self) -> list[Tensor]:
        if self.refusal is not None:
            raise self.refusal
        try:
            for request in self.requests or ():
                request.result()
        except Error as error:
            raise errors.for_torch(error) from error.__cause__
        return self._tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        """After a `timeout` of its own the call goes on, and may be waited for again."""
        if self._has_succeeded:
            return True
        if not self._is_done():
            seconds = timeout.total_seconds() if timeout else math.inf
            if not self.finish(seconds):
                door = self._order.door
                what = self.requests[-1].text() if self.requests else "a call"
                where = door.whereabouts(self.requests[-1]) if self.requests else ""
                raise errors.CollectiveTimeoutError(
                    f"rank {door.rank} waited out a timeout of {seconds:g} s for {what} on "
                    f'communicator "{door.name}", which is still open{where}',
                    [],
                )
        if self.event is not None:
            self.event.join()
        self._outcome()
        self._has_succeeded = True
        return True

    def finish(self, seconds: float) -> bool:
        """Says if it is done in time. It waits in the engine, until another thread wants that."""
        door, deadline = self._order.door, time.monotonic() + seconds
        if self.requests is None:
            self._await_turn(deadline)
        while self.requests and not (last := self.requests[-1]).done:
            with errors.translated, door:
                if door.is_timed:  # only its own wait takes the injected time
                    self._finish_timed()
                else:
                    door.wait(last, deadline - time.monotonic())
            if last.done or time.monotonic() > deadline:
                break
            if door.has_thread:
                self._stand_by(deadline)
            else:
                time.sleep(_TURN_SECONDS)
        return self._is_done()

    def _await_turn(self, deadline: float) -> None:
        self._order.await_callbacks(
            lambda: self.requests is not None or time.monotonic() > deadline
        )

    def _finish_timed(self) -> None:
        for request in self.requests or ():
            with suppress(Exception):  # it stays the request's to raise
                request.wait()

    def _stand_by(self, deadline: float) -> None:
        if self.requests:
            door, finished = self._order.door, threading.Event()
            door.hand_over(True)
            door.when_done(self.requests[-1], lambda value, error: finished.set())
            # With no timeout, this thread is known to end no deadlock.
            seconds = deadline - time.monotonic()
            finished.wait(seconds if seconds < threading.TIMEOUT_MAX else None)

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        """Also if it has failed."""
        if self.requests and not self._is_done():
            with errors.translated, self._order.door, suppress(Exception):
                self.requests[-1].test()
        return self._is_done()

    def exception(self) -> Exception | None:
        try:
            if self._is_done():
                self._outcome()
        except Exception as error:
            if is_interrupt(error):
                raise
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Any]:
        self.wait()
        return self.arrange(self._tensors)

    def source_rank(self) -> int:
        raise RuntimeError("only a receive has a source rank")

    def _source_rank(self) -> int:
        return self.source_rank()

    def get_future(self) -> Future[list[Any]]:
        """Nothing can advance a call from inside a future's `wait`, so unless the progress thread
        will, the call is finished now. That is also done in a callback, whose calls must not
        outlast it.
        """
        if _inquiry.answers is not None:
            _inquiry.answers.append(self)
            return Future()
        if self._future is None:
            if not self._is_done():
                self._try_without_thread()
            # `set_exception` only tells Python's callers. A callback that raises tells C++'s too.
            ended: Future[None] = Future()
            self._future = plain_then(ended, lambda _: self.arrange(self._outcome()))
            if self._is_done():
                self._conclude(ended)
            else:
                callbacks.start(functools.partial(self._conclude, ended))
        return self._order.follow(self._future) if self._is_collective else self._future

    def _try_without_thread(self) -> None:
        order, door = self._order, self._order.door
        if not door.has_thread or door.is_timed or (self._is_collective and order.is_in_callback()):
            self.finish(math.inf)
        elif self._is_collective and self.requests:
            self.finish(_LONG_TRY_SECONDS if order.overlap_costs else _SHORT_TRY_SECONDS)

    def await_end(self) -> None:
        """From a thread of its own, which leaves the work to others."""
        try:
            while not self._is_done():
                self._await_turn(math.inf)
                self._stand_by(math.inf)
                if self._order.door.is_timed:  # and so is done only once it has been waited for
                    break
        except Error as error:
            self.refusal = error

    def _conclude(self, ended: Future[None]) -> None:
        self.await_end()
        if self.event is not None:
            self.event.join()
        ended.set_result(None)


class Sending(Work):
    _is_collective = False


@compiling.never_compiled
class Receiving(Work):
    _is_collective = False

    def source_rank(self) -> int:
        self.wait()
        return int(self.requests[0].status.source) if self.requests else -1

    def _outcome(self) -> list[Tensor]:
        try:
            return super()._outcome()
        except ValueError as misfit:
            assert self.requests
            door, status, tensor = self._order.door, self.requests[0].status, self._tensors[0]
            form = f"{str(tensor.dtype).removeprefix('torch.')}[{tensor.numel()}]"
            said = {
                status.source: f"send({status.nbytes} bytes, tag={status.tag})",
                door.rank: f"{at_site(f'recv({form})', stacks.here())}: {misfit}",
            }
            where = f'a message on communicator "{door.name}"'
            raise errors.MismatchError(disagreement(where, said)) from None
