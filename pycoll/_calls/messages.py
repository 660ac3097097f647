"""Point to point: sends, receives and probes. They take no call number and wait in no queue."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from pycoll._calls import arguments
from pycoll._runtime import header, matcher
from pycoll._runtime import worker as workers
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.header import Header
from pycoll._runtime.matcher import Posted
from pycoll._util import labels, system
from pycoll._util import ndarrays as nd
from pycoll._util.labels import Labels
from pycoll._util.ndarrays import Array
from pycoll.handles import Status
from pycoll.transport import buffers, pickled, typemaps
from pycoll.transport.channel import MESSAGES, Frame, Transfer
from pycoll.transport.pickled import Pickled
from pycoll.transport.signals import UnreadablePeerError

_BYTE = np.dtype(np.uint8)
_NOBODY = -2  # as a peer
_NO_MEMORY = -1  # as a form
MOST_BUFFERS = 500  # of a pickle, since their table must fit a frame's head
_new_tuple = tuple.__new__


class Labelled(NamedTuple):
    """An array travels as the pickle of this if its header is too long for a frame's head."""

    array: Array
    labels: Labels | None


def tag_of(value: Any) -> int:
    tag = system.whole_number(value)
    if tag < 0:
        tag = system.whole_number(value := arguments.integer(value, "tag"))
    if tag < 0:
        raise ValueError(
            f"tag {value} is out of range: tags are 0 to 2**63 - 1, and None matches any"
        )
    return tag


def peer_of(engine: Engine, value: Any, name: str) -> int:
    if system.whole_number(value) < 0 and arguments.integer(value, name) == engine.no_rank:
        return _NOBODY
    return arguments.rank_in(engine.size, value, name)


class Send(Call):
    def __init__(self) -> None:
        super().__init__()
        self.given: Any = None  # the array to describe, or a lone value
        self.payload: Any = None
        self.labels: Labels | None = None
        self.table: list[int] | None = None
        self.is_object = self.started = False
        self.nbytes = 0
        self.transfer: Transfer | None = None
        self.receipt: tuple[int, int] | None = None  # the one that it waits for

    def bind(self, engine: Engine, dest: int, tag: int, blocked: bool, attended: bool) -> None:
        """blocked: the caller waits, so the receiver may take the payload early to end a deadlock.
        attended: as for `Lane.send`.
        """
        self.engine, self.dest, self.tag = engine, dest, tag
        self.blocked, self.attended = blocked, attended

    def carry(self, x: Any) -> None:
        """A scalar travels in the header; an array follows it, in native byte order."""
        if nd.is_simple(x):
            self.given = self.payload = x
        elif arguments.is_number(x) or isinstance(x, str):
            if nd.is_scalar(x) and nd.code_of(x.dtype) < 0:
                arguments.as_array(x, "x")
            self.given = x
        elif type(x) is Pickled:
            self.carry_pickle(x)
        else:
            self.given = array = arguments.as_array(x, "x")
            # Only its sender can pack a view, and without the thread that may be away.
            is_left = not self.blocked and self.engine.background == workers.NEVER
            self.payload = arguments.plain(array) if is_left else arguments.operand(array)
            self.labels = arguments.labels_of(x)

    def carry_pickle(self, given: Pickled) -> None:
        data = nd.from_bytes(given.data)
        self.payload = data if given.table is None else buffers.of_all([data, *given.buffers])
        self.table, self.is_object = given.table, True

    def advance(self) -> bool:
        if self.dest == _NOBODY:
            return True
        if not self.started:
            self.start()
        if self.transfer is not None and not self.transfer.test():
            return False
        if self.engine.observer is not None:
            receipts = self.engine.lanes.matcher().receipts
            if self.receipt is not None and self.receipt not in receipts:
                return False
            receipt = 0.0 if self.receipt is None else receipts.pop(self.receipt)
            self.engine.observer.end_send(self, self.dest, self.tag, self.nbytes, receipt)
        return True

    def attend(self) -> None:
        if self.transfer is not None:
            self.transfer.attend()

    def urge(self) -> None:
        if self.started and not self.blocked:
            self.engine.lanes.matcher().urge(self.dest)

    def start(self) -> None:
        observer, messages, stamp = self.engine.observer, self.engine.lanes.matcher(), 0.0
        self.started = True
        self._write_header(messages.header)
        if not messages.fits():
            value = self.given
            messages.header.announce_pickle(np.asarray(value).nbytes, None)
            value = Labelled(value.copy(), self.labels) if nd.is_array(value) else value
            self.payload = nd.from_bytes(pickled.dump(value, 0).data)
        payload = buffers.of(self.payload)
        if observer is not None:
            self.nbytes = messages.header.reported_nbytes(typemaps.nbytes(payload))
            stamp = observer.start_send(self, self.dest, self.tag, self.nbytes, self.attended)
            if stamp < 0:
                self.receipt = (self.dest, messages.lane.sent[self.dest])
        self.transfer = messages.send(self.dest, self.tag, payload, self.blocked, stamp)

    def _write_header(self, written: Header) -> None:
        if self.is_object:
            written.announce_pickle(typemaps.nbytes(self.payload), self.table)
        elif self.payload is None:
            written.hold(self.given)
        else:
            written.describe(self.given, 0, None, self.labels)

    def outgoing(self) -> tuple[int, int] | None:
        data = np.asarray(self.given) if self.payload is None else self.payload
        return None if self.dest == _NOBODY else (self.dest, typemaps.nbytes(data))

    def release(self) -> None:
        self.given = self.payload = self.transfer = self.script = None

    def own_nbytes(self) -> int:
        return self.nbytes

    def text(self) -> str:
        return f"send(dest={self.dest}, tag={self.tag})"

    def awaited_peers(self) -> Collection[int]:
        return [self.dest] if self.dest not in (self.engine.rank, _NOBODY) else []


def send(engine: Engine, x: Any, peer: int, tag: int, blocked: bool, attended: bool) -> Send:
    call = system.new(Send)
    call.bind(engine, peer, tag, blocked, attended)
    if peer != _NOBODY:
        call.carry(x)
    return call


def pickle_of(value: Any, blocking: bool) -> Pickled:
    """A request holds a copy, since programs expect an object to be pickled once and for all."""
    part = pickled.dump(value, MOST_BUFFERS)
    if part.table is not None and not blocking:
        part.buffers = [data.copy() for data in part.buffers]
    return part


class Listening(Posted):
    """A receive or a probe."""

    def __init__(self) -> None:
        super().__init__()
        self.matched, self.nbytes = False, 0

    def listen(self, engine: Engine, source: Any, tag: Any) -> None:
        self.engine = engine
        peer = matcher.ANY if source is None else peer_of(engine, source, "source")
        self.want(peer, matcher.ANY if tag is None else tag_of(tag))

    def status_now(self) -> Status:
        if self.source == _NOBODY:
            return Status(self.engine.no_rank, max(self.tag, 0), 0)
        return _new_tuple(Status, (self.source, self.tag, self.nbytes))

    def wanted(self) -> str:
        source, tag = [None if n == matcher.ANY else n for n in (self.source, self.tag)]
        text = f"source={'PROC_NULL' if source == _NOBODY else source}"
        return f"{text}, in a collective" if self.tag <= matcher.PRIVATE else f"{text}, tag={tag}"

    def awaited_peers(self) -> Collection[int]:
        ranks = range(self.engine.size) if self.source == matcher.ANY else [self.source]
        return [rank for rank in ranks if rank != self.engine.rank]

    def is_receive(self) -> bool:
        return True

    def own_nbytes(self) -> int:
        return self.nbytes


class Receive(Listening):
    def __init__(self) -> None:
        super().__init__()
        self.out: Any = None
        self.target: Any = None
        self.out_labels: Labels | None = None
        self.objection: ValueError | None = None  # to `out`
        self.like: Any = None
        self.data: Any = None  # the array, its pickle, or a lone value
        self.started = self.patient = self.keeps_pickle = False
        self.transfer: Transfer | None = None

    def bind(self, engine: Engine, source: Any, tag: Any, out: Any, with_status: bool) -> None:
        self.listen(engine, source, tag)
        self.with_status = with_status
        if out is not None:
            self.out, self.target = out, arguments.target_of(out, "out")
            if out is not self.target:
                self.out_labels = arguments.labels_of(out)

    def accept(self, frame: Frame, known: Header) -> None:
        try:
            into = self._place(frame, known)
        except MemoryError as error:  # the frame must still be read, or its sender would wait
            into, self.form, self.data = None, _NO_MEMORY, error
        self.transfer = frame.read(buffers.of(into)) if into is self.target else frame.fill(into)
        self.matched = True

    def _place(self, frame: Frame, known: Header) -> Any:
        self.form, self.lent, into = known.form, frame.lent, None
        if known.is_array():
            if self.out_labels is not None:
                self._judge_out(known.labels())
            dtype = arguments.native(known.dtype)
            if dtype is not known.dtype:
                self.like = known.dtype
            self.data = into = arguments.place(self.target, dtype, known.ndim, known.dims, None)
            self.nbytes = frame.nbytes
        elif known.form == header.PICKLED_DATA:
            self.data = part = pickled.of(None, known.table())
            part.data = into = nd.vector(_BYTE, frame.nbytes - part.buffer_nbytes())
            part.make_room()
            into = into if part.table is None else buffers.of_all([into, *part.buffers])
            self.nbytes = known.words[1]
        else:
            self.data, self.nbytes = known.value(), known.reported_nbytes(0)
        return into

    def _judge_out(self, sent: Labels | None) -> None:
        self.objection = labels.objection(sent, self.out_labels, "out")
        if self.objection is not None:
            self.target = None

    def advance(self) -> bool:
        engine = self.engine
        if self.source == _NOBODY:
            self.value = (self.out, self.status_now()) if self.with_status else self.out
            return True
        if not self.started:
            self.start()
        if not self.matched or (self.transfer is not None and not self.transfer.test()):
            return False
        if self.lent:
            if engine.lanes.matcher().lane.gave_up(self.source):
                raise UnreadablePeerError(self.source)
            self.lent = False
        if engine.observer is not None:
            engine.observer.end_receive(self, self.source, self.tag, self.nbytes, self.arrival)
        result = self._deliver()
        self.value = (result, self.status_now()) if self.with_status else result
        return True

    def start(self) -> None:
        engine = self.engine
        self.started = True
        if engine.observer is not None:
            now = engine.observer.start_receive(self)
            self.posted_at = self.posted_at or now
        engine.lanes.matcher().post(self, engine.spins() if self.patient else 0)

    def is_unmatched(self) -> bool:
        return not self.matched

    def withdraw(self) -> bool:
        """Unless it has matched, it ends as a receive from nobody does."""
        if self.matched or self.done:
            return False
        self.engine.lanes.matcher().withdraw(self)
        self.source = _NOBODY
        return True

    def _deliver(self) -> Any:
        if self.objection is not None:
            raise LateError(self.objection)
        if self.form == header.ARRAY:
            return arguments.deliver(self.data, self.target, self.out, self.like)
        if self.form == _NO_MEMORY:
            raise LateError(self.data)
        is_pickle = self.form == header.PICKLED_DATA and not self.keeps_pickle
        value = _unpickled(self.data) if is_pickle else self.data
        if self.out_labels is not None:
            self._judge_out(value.labels if type(value) is Labelled else arguments.labels_of(value))
            if self.objection is not None:
                raise LateError(self.objection)
        value = value.array if type(value) is Labelled else value
        return arguments.deliver_scalar(value, self.target, self.out)

    def release(self) -> None:
        self.out = self.target = self.data = self.transfer = self.script = None

    @property
    def status(self) -> Any:
        """For a receive that has completed, its message's status; otherwise `None`."""
        return self.status_now() if self.done and (self.matched or self.source == _NOBODY) else None

    def text(self) -> str:
        return f"recv({self.wanted()})"

    def awaited_peers(self) -> Collection[int]:
        if self.matched and not (
            self.lent and self.engine.lanes.matcher().lane.gave_up(self.source)
        ):
            return ()  # the rest is on its way
        return Listening.awaited_peers(self)


def _unpickled(part: Pickled) -> Any:
    try:
        return part.load()
    except Exception as error:  # such as a class that this rank cannot import
        raise LateError(error) from None


def receive(
    engine: Engine, source: Any, tag: Any, out: Any, with_status: bool, blocking: bool
) -> Receive:
    call = system.new(Receive)
    call.patient = blocking
    call.bind(engine, source, tag, out, with_status)
    return call


class SendReceive(Receive):
    def __init__(self) -> None:
        super().__init__()
        self.sending: Send | None = None  # until it is done

    def carry(self, sending: Send) -> None:
        self.sending = sending
        if sending.payload is not None:
            sending.payload = _apart_from(self.target, sending.payload)

    def advance(self) -> bool:
        """An `out` that does not fit is reported only once the send is done."""
        if self.sending is not None and self.sending.advance():
            if self.engine.observer is not None:
                self.engine.observer.include(self, self.sending)
            self.sending = None
        if not (self.started or self.source == _NOBODY):
            self.patient = self.sending is None
            self.start()
        return self.sending is None and Receive.advance(self)

    def text(self) -> str:
        return f"sendrecv({self.wanted()})"

    def awaited_peers(self) -> Collection[int]:
        return (
            Receive.awaited_peers(self)
            if self.sending is None or self.is_receive()
            else self.sending.awaited_peers()
        )

    def outgoing(self) -> tuple[int, int] | None:
        return None if self.sending is None else self.sending.outgoing()

    def withdraw(self) -> bool:
        return self.sending is None and Receive.withdraw(self)

    def is_send(self) -> bool:
        return self.sending is not None

    def is_receive(self) -> bool:
        return self.sending is None or not (self.matched or self.source == _NOBODY)


def send_receive(engine: Engine, source: Any, tag: Any, out: Any) -> SendReceive:
    """So far without its send."""
    call = system.new(SendReceive)
    call.bind(engine, source, tag, out, False)
    return call


def _apart_from(target: Array | None, array: Array) -> Array:
    return array.copy() if target is not None and arguments.overlap(array, target) else array


class Probe(Listening):
    def bind(self, engine: Engine, source: Any, tag: Any, blocking: bool) -> None:
        self.listen(engine, source, tag)
        self.blocking = blocking

    def advance(self) -> bool:
        if self.source != _NOBODY:
            messages, observer = self.engine.lanes.matcher(), self.engine.observer
            frame = messages.probe(self.source, self.tag)
            if frame is None:
                return False
            if observer is not None and observer.is_timed:
                stamp = messages.stamp_of(frame)
                if not observer.has_heard(self, frame.source, stamp, self.blocking):
                    return False
            self.source, self.tag = frame.source, messages.tag_of(frame)
            self.nbytes = messages.header.reported_nbytes(frame.nbytes)
        self.value = self.status_now()
        return True

    def withdraw(self) -> bool:
        return True

    def text(self) -> str:
        return f"probe({self.wanted()})"


def probe(engine: Engine, source: Any, tag: Any, blocking: bool) -> Call:
    call = system.new(Probe)
    call.bind(engine, source, tag, blocking)
    return call


class Delivery(Call):
    """It ends once nothing that this rank has sent needs its process any more."""

    def __init__(self, engine: Engine, deadline: float) -> None:
        Call.__init__(self)
        self.engine, self.deadline, self.polls = engine, deadline, True

    def advance(self) -> bool:
        self.engine.lanes.fetch_messages()  # or two ranks that leave would wait for each other
        if system.now() > self.deadline:
            for call in self.engine.queue.others:
                if isinstance(call, Send):
                    return not self.engine.lanes.get(MESSAGES).holds_sent()
        return self.engine.lanes.are_idle()

    def urge(self) -> None:
        for peer in self.awaited_peers():
            self.engine.lanes.matcher().urge(peer)

    def text(self) -> str:
        return "the delivery of what it has sent"

    def awaited_peers(self) -> Collection[int]:
        engine = self.engine
        peers = [peer for peer in range(engine.size) if peer != engine.rank]
        return [peer for peer in peers if any(engine.lanes.counts_for(peer))]
