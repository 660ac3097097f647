"""Anything that a communicator does, from its start to its result."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from pycoll._faults.calllog import Signature
from pycoll._runtime.worker import Worker
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Array
from pycoll._util.warnings import warn
from pycoll.transport.signals import Work

Hook: TypeAlias = Callable[[Any, BaseException | None], object]  # is given a value and an error


class LateError(Exception):
    """Wraps an error that concerns only this rank, found once the call's data has all moved."""


class Mark:
    """What an observer keeps with a call."""


class Call:
    """It is also the request.

    Calls are made in great numbers, so they come from `system.new`, and are then bound.
    """

    def __init__(self) -> None:
        self.signature: Signature | None = None  # `None` unless it is a collective
        self.signed: Array | None = None  # the array whose shape the ranks must agree on
        self.omitted = 0  # but for these axes
        self.number = self.digest = self.serial = 0
        self.done = self.reported = False  # reported: waitany or testany has returned it
        self.is_blocking = False  # its caller waits for it
        self.polls = False  # no peer will wake a rank that sleeps on it
        self.value: Any = None
        self.error: BaseException | None = None
        self.refusal: Exception | None = None  # raised at once, though the call goes on
        self.script: Work[Any] | None = None  # if set, it is run in place of `advance`
        self.worker: Worker | None = None
        self.next: Call | None = None  # in the queue
        self.awaited_at = 0.0  # when a test or a long wait first found it unfinished
        self.hooks: list[Hook] | None = None  # to be called once it is done
        self.finished: deque[Call] | None = None  # where it then goes, for `waitany`
        self.list_index = 0  # in that one's list
        self.mark: Mark | None = None

    def advance(self) -> bool:
        """Do what can be done now. Returns true once `value` is set."""
        raise NotImplementedError

    def is_unmatched(self) -> bool:
        """Whether only a message that has yet to come can advance it."""
        return False

    def withdraw(self) -> bool:
        """Take it back, if it only waits to hear from a peer and has changed nothing."""
        return False

    def inner(self) -> Call:
        """The call that does the work, if this one only stands for it."""
        return self

    def attend(self) -> None:
        """From now until it is done, its caller waits for it."""

    def urge(self) -> None:
        """It has been awaited for long."""

    def release(self) -> None:
        """It is done: let go of the caller's buffers."""
        self.signed = self.script = None

    def tell_waiters(self) -> None:
        """It is done. Two threads may be here at once, and each hook is called by one of them."""
        if self.finished is not None:
            self.finished.append(self)
        if self.hooks is None:
            return
        if self.worker is not None:
            self.worker.hooked.pop(self, None)
            if self.error is not None:
                self.worker.note_reported(self.error)
        while self.hooks:
            try:
                hook = self.hooks.pop(0)
            except IndexError:
                break
            try:
                hook(self.value, self.error)
            except Exception as error:  # raising would fail some other call
                if is_interrupt(error):
                    raise
                warn(f"the hook of a request raised\n{traceback.format_exc().rstrip()}")

    def add_hook(self, hook: Hook) -> None:
        """From any thread, while another may be finishing the call."""
        if self.worker is not None:
            self.worker.hooked[self] = None
        if self.hooks is None:
            self.hooks = [hook]
        else:
            self.hooks.append(hook)
        if self.done:
            self.tell_waiters()
        elif self.worker is not None:
            self.worker.wake_thread()

    def result(self) -> Any:
        if self.error is None:
            return self.value
        if self.worker is not None:
            self.worker.note_reported(self.error)
        raise self.error

    # As a request.

    @property
    def status(self) -> Any:
        """For a receive that has completed, its message's status; otherwise `None`."""
        return None

    def test(self) -> bool:
        """Whether the call has completed. If it has failed, this raises."""
        if not self.done and self.worker is not None:
            self.worker.enter_for(self, False)
        self.result()
        return self.done

    def wait(self) -> Any:
        """The call's result, once it has completed. It may be asked for again."""
        if not self.done and self.worker is not None:
            self.attend()
            self.worker.enter_for(self, True)
        return self.result()

    def __repr__(self) -> str:
        state = "failed" if self.error else "done" if self.done else "open"
        return f"<pycoll.Request {self.text()}, {state}>"

    # For diagnosis (`Awaited`).

    def text(self) -> str:
        text = None if self.worker is None else self.worker.text_of(self.number)
        return text or (f"{self.signature.name}(...)" if self.signature else "that ended at once")

    def traits(self) -> int:
        return 0 if self.signature is None else self.signature.traits

    def awaited_peers(self) -> Collection[int]:
        return ()

    def is_receive(self) -> bool:
        return False

    def own_nbytes(self) -> int:
        """For statistics, as far as it is known yet: what this rank puts in, or else gets."""
        return 0 if self.signed is None else self.signed.nbytes

    def outgoing(self) -> tuple[int, int] | None:
        """If starting it sends a point-to-point message: to which peer, and at most how much."""
        return None


class Scripted(Call):
    """A call that is written as a generator, since it is too rare to need speed."""

    def __init__(
        self,
        signature: Signature | None,
        script: Work[Any],
        text: str = "",
        peers: Collection[int] = (),
        is_receive: bool = False,
    ) -> None:
        Call.__init__(self)
        self.signature = signature
        self.script, self.polls = script, signature is None
        self._text, self._peers, self._is_receive = text, peers, is_receive

    def withdraw(self) -> bool:
        return self._is_receive

    def text(self) -> str:
        return self._text or Call.text(self)

    def awaited_peers(self) -> Collection[int]:
        return self._peers

    def is_receive(self) -> bool:
        return self._is_receive
