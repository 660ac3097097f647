"""An allreduce of scalars or objects by a function that may differ between ranks.

What a function closes over cannot be compared: a counter or a logger may differ, and a factor may
not. So each rank folds the values, and then all take rank 0's result.
"""

from __future__ import annotations

from typing import Any

from pycoll._calls import arguments, collective, pickles
from pycoll._calls.collective import Collective
from pycoll._runtime import header
from pycoll._runtime.call import Call, LateError
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.interrupts import is_interrupt
from pycoll._util.text import who_said_what
from pycoll.errors import PeerError
from pycoll.transport import pickled

_PICKLED, _RAISED = -1, -2  # in place of a scalar's code


class Consensus(Collective):
    def __init__(self) -> None:
        super().__init__()
        self.folding: Any = None
        self.failure: Any = None  # what this rank's op raised
        self.sharing: Collective | None = None

    def advance(self) -> bool:
        engine = self.engine
        if self.phase == collective.START:
            if not self._fold():
                return False
            self._send_record()
            self.phase = collective.HEADER
        if self.phase == collective.HEADER:
            if not engine.executor.run():
                return False
            self._read_record()
            self.phase = collective.DATA
        if self.sharing is not None:
            if not self.sharing.advance():
                return False
            if self.sharing.value[0]:
                (self.value,) = self.sharing.value[0]
        value, self.value = self.value, None
        if self.failure is not None:
            raise LateError(self.failure)
        self.value = arguments.deliver_scalar(value, self.target, self.out)
        return True

    def _fold(self) -> bool:
        try:
            if not self.folding.advance():
                return False
            self.value = self.folding.value
        except LateError as late:
            if is_interrupt(late.args[0]):
                raise
            self.failure = late.args[0]
        return True

    def _send_record(self) -> None:
        engine = self.engine
        route = engine.router.untyped("allgather", 0)
        sent = nd.words(engine.scratch.sent, 0)
        sent[0] = header.store_scalar(self.value, sent, 1) if self.failure is None else _RAISED
        engine.executor.start(
            route.header, engine.scratch.records, engine.scratch.sent, engine.scratch.received, 0
        )

    def _read_record(self) -> None:
        received = nd.words(self.engine.scratch.received, 0)
        if received[0] == _PICKLED:
            data = self._pickled_result()
            self.sharing = pickles.gather_pickle(self.engine, "allgather_object", data, 0)
        elif received[0] != _RAISED:
            self.value = header.load_scalar(received[0], received, 1)
        elif self.failure is None:
            rows = who_said_what(self.engine.faults.whereabouts.of_call(self.engine.faults.current))
            self.failure = PeerError(
                f"the op of an allreduce raised an exception on rank 0\n{rows}", 0
            )

    def _pickled_result(self) -> Any:
        """A result that cannot be pickled has no bits to agree on, so each rank keeps its own."""
        if self.engine.rank == 0:
            try:
                return pickled.dump((self.value,), pickled.ALL)
            except Exception as error:
                if is_interrupt(error):
                    raise
        return pickled.dump((), 0)

    def release(self) -> None:
        Collective.release(self)
        self.folding = self.failure = self.sharing = None


def settled(folding: Collective) -> Call:
    """The call, in a form that gives all ranks one result."""
    if not folding.route.may_diverge:
        return folding
    call = system.new(Consensus)
    call.open(folding.engine, folding.route, None)
    call.folding, call.signed, call.omitted = folding, folding.signed, folding.omitted
    call.out, call.target, folding.out, folding.target = folding.out, folding.target, None, None
    return call
