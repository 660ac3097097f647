"""What torch's calls return: some requests, and the tensors that they fill."""

from __future__ import annotations

import functools
import math
import threading
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from pycoll._adapters.torch import callbacks, errors
from pycoll._adapters.torch.order import Order
from pycoll._util.interrupts import is_interrupt, suppress
from pycoll._util.text import disagreement
from pycoll.errors import Error

_TURN_SECONDS = 0.001
_OWN_TRY_SECONDS = 0.02


class Work(dist.Work):
    """The requests finish in their order."""

    _is_collective = True

    def __init__(self, order: Order, requests: list[Any], tensors: list[Tensor]) -> None:
        super().__init__()
        self._order, self._requests, self._tensors = order, requests, tensors
        self._future: Future[list[Tensor]] | None = None

    def _is_done(self) -> bool:
        return not self._requests or bool(self._requests[-1].done)

    def _outcome(self) -> list[Tensor]:
        try:
            for request in self._requests:
                request.result()
        except Error as error:
            raise errors.for_torch(error) from error.__cause__
        return self._tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        """After a `timeout` of its own the call goes on, and may be waited for again."""
        if self._requests:
            if not self._is_done():
                self._await(timeout.total_seconds() if timeout else math.inf)
            self._outcome()
        return True

    def _await(self, seconds: float) -> None:
        """Inside the engine, which is quickest, until some other thread wants that."""
        door, last, deadline = self._order.door, self._requests[-1], time.monotonic() + seconds
        while not last.done:
            with errors.translated, door:
                if door.is_timed:  # only its own wait takes the injected time
                    self._finish_timed()
                else:
                    door.wait(last, deadline - time.monotonic())
            if not last.done and time.monotonic() > deadline:
                raise errors.CollectiveTimeoutError(
                    f"rank {door.rank} waited {seconds:g} s for {last.text()} on communicator "
                    f'"{door.name}", which is still open',
                    [],
                )
            if not last.done and not door.has_thread:
                time.sleep(_TURN_SECONDS)
            elif not last.done:
                self._stand_by(deadline)

    def _finish_timed(self) -> None:
        for request in self._requests:
            with suppress(Exception):  # it stays the request's to raise
                request.wait()

    def _stand_by(self, deadline: float) -> None:
        finished = threading.Event()
        self._order.door.when_done(self._requests[-1], lambda value, error: finished.set())
        finished.wait(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        """Also if it has failed."""
        if not self._is_done():
            with errors.translated, self._order.door, suppress(Exception):
                self._requests[-1].test()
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

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> Future[list[Tensor]]:
        """Nothing can advance a call from inside a future's `wait`, so unless the progress thread
        will, the call is finished now. That is also done in a callback, whose calls must not
        outlast it.
        """
        if self._future is None:
            order, door = self._order, self._order.door
            if self._is_collective:
                order.await_callbacks()
            is_served = door.has_thread and not door.is_timed
            if not self._is_done() and (not is_served or callbacks.is_current()):
                self._await(math.inf)
            elif self._is_collective and not self._is_done():
                self._try_without_thread()
            # `set_exception` only tells Python's callers. A callback that raises tells C++'s too.
            ended: Future[None] = Future()
            self._future = ended.then(lambda _: self._outcome())
            if self._is_done():
                ended.set_result(None)
            else:
                thread = callbacks.start(functools.partial(self._conclude, ended))
                if self._is_collective:
                    order.concluding = thread
        return self._future

    def _try_without_thread(self) -> None:
        if self._order.overlap_costs:
            with errors.translated, self._order.door:
                self._order.door.wait(self._requests[-1], _OWN_TRY_SECONDS)

    def _conclude(self, ended: Future[None]) -> None:
        self._stand_by(math.inf)
        ended.set_result(None)


class Sending(Work):
    _is_collective = False


class Receiving(Work):
    _is_collective = False

    def _source_rank(self) -> int:
        self.wait()
        return int(self._requests[0].status.source)

    source_rank = _source_rank

    def _outcome(self) -> list[Tensor]:
        try:
            return super()._outcome()
        except ValueError as misfit:
            door, status, tensor = self._order.door, self._requests[0].status, self._tensors[0]
            form = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
            said = {
                status.source: f"send({status.nbytes} bytes, tag={status.tag})",
                door.rank: f"recv({form}): {misfit}",
            }
            where = f'a message on communicator "{door.name}"'
            raise errors.MismatchError(disagreement(where, said)) from None
