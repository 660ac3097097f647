"""mpi4py's sends, receives and probes, carried as bytes by pycoll's own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py import payloads
from pycoll._adapters.mpi4py.payloads import Room
from pycoll._adapters.mpi4py.timed.carrier import Carrier, Hold, carried, is_threaded
from pycoll._adapters.mpi4py.timed.requests import Pending, Persistent, fill
from pycoll._util.ndarrays import Array
from pycoll.handles import Status

Mode = Literal["standard", "buffered", "synchronous"]  # a ready send is a standard one
ANY_SOURCE, ANY_TAG, PROC_NULL = MPI.ANY_SOURCE, MPI.ANY_TAG, MPI.PROC_NULL

_NOTHING = np.empty(0, np.uint8)


@functools.cache
def _largest_tag() -> int:
    largest: Any = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
    return int(largest)


def _check(carrier: Carrier, peer: int, tag: int) -> None:
    if not 0 <= operator.index(peer) < carrier.calls.size and peer != PROC_NULL:
        raise MPI.Exception(MPI.ERR_RANK)
    if not 0 <= operator.index(tag) <= _largest_tag():
        raise MPI.Exception(MPI.ERR_TAG)


def _wanted(carrier: Carrier, source: int, tag: int) -> tuple[int | None, int | None]:
    _check(carrier, 0 if source == ANY_SOURCE else source, 0 if tag == ANY_TAG else tag)
    return None if source == ANY_SOURCE else source, None if tag == ANY_TAG else tag


class _OwnDatatype(MPI.Datatype):
    def __del__(self) -> None:
        self.free()


def _lasting(spec: Any) -> Any:
    """The program may free a derived datatype, or change the list, once it has posted the call."""
    if not isinstance(spec, list | tuple):
        return spec
    return [
        _OwnDatatype(item.Dup())
        if isinstance(item, MPI.Datatype) and item and not item.is_predefined
        else item
        for item in spec
    ]


# As in mpi4py, nothing is asked of the buffer of a message to or from nobody.


def _bytes_of(spec: Any, dest: int) -> Array:
    return _NOTHING if dest == PROC_NULL else payloads.read(spec)


def _pickle_of(value: Any, dest: int) -> Array:
    return _NOTHING if dest == PROC_NULL else np.frombuffer(MPI.pickle.dumps(value), np.uint8)


def _room_in(spec: Any, source: int) -> Room | None:
    return None if source == PROC_NULL else Room(_lasting(spec))


def _start_send(
    carrier: Carrier, data: Array, dest: int, tag: int, mode: Mode, blocks: bool = False
) -> Pending:
    _check(carrier, dest, tag)
    start = functools.partial(carrier.calls.isend, data.copy() if mode == "buffered" else data)
    part = carrier.pacer.send_as(lambda: start(dest, tag), blocks, mode == "synchronous")
    return Pending(carrier, [] if mode == "buffered" else [part])


def _send(carrier: Carrier, data: Array, dest: int, tag: int, mode: Mode) -> None:
    if mode == "standard" and not is_threaded():
        _check(carrier, dest, tag)
        carrier.calls.send(data, dest, tag)
    else:
        _start_send(carrier, data, dest, tag, mode, blocks=True).Wait()


def _start_receive(carrier: Carrier, room: Room | None, source: int, tag: int) -> Pending:
    part = carrier.calls.irecv(*_wanted(carrier, source, tag))
    return Pending(carrier, [part], receives=True, room=room)


def _start_exchange(
    carrier: Carrier, data: Array, dest: int, sendtag: int, room: Room | None, source: int, tag: int
) -> Pending:
    wanted = _wanted(carrier, source, tag)
    _check(carrier, dest, sendtag)
    parts = [carrier.calls.isend(data, dest, sendtag), carrier.calls.irecv(*wanted)]
    return Pending(carrier, parts, receives=True, room=room)


def _probe(carrier: Carrier, source: int, tag: int, blocks: bool) -> Status | None:
    wanted = _wanted(carrier, source, tag)
    if not blocks:
        return carrier.calls.iprobe(*wanted)
    if not is_threaded():
        return carrier.calls.probe(*wanted)
    while (found := carrier.calls.iprobe(*wanted)) is None:
        carrier.give_way()
    return found


class Matched:
    """What a matched probe returns. Its receive is already posted, so no other can match it."""

    def __init__(self, carrier: Carrier, found: Status) -> None:
        self._carrier = carrier
        self._hold: Hold | None = carrier.hold()
        self._part: Any = carrier.calls.irecv(found.source, found.tag)

    def __bool__(self) -> bool:
        return self._part is not None

    def _take(self, room: Room | None) -> Pending:
        if self._part is None:
            raise MPI.Exception(MPI.ERR_REQUEST)
        part, self._part = self._part, None
        request = Pending(self._carrier, [part], receives=True, room=room)
        self._hold = None
        return request

    def Irecv(self, buf: Any) -> Pending:
        return self._take(None if buf is None else Room(_lasting(buf)))

    def Recv(self, buf: Any, status: MPI.Status | None = None) -> None:
        self.Irecv(buf).Wait(status)

    def irecv(self) -> Pending:
        return self._take(None)

    def recv(self, status: MPI.Status | None = None) -> Any:
        return self._take(None).wait(status)


def _sends(mode: Mode) -> tuple[Callable[..., Any], ...]:
    """The five methods of a mode. Pickling is left outside the call, since it is computing."""

    @carried
    def Send(self: PointToPoint, buf: Any, dest: int, tag: int = 0) -> None:
        _send(self._carrier, _bytes_of(buf, dest), dest, tag, mode)

    @carried
    def Isend(self: PointToPoint, buf: Any, dest: int, tag: int = 0) -> Pending:
        return _start_send(self._carrier, _bytes_of(buf, dest), dest, tag, mode)

    @carried
    def Send_init(self: PointToPoint, buf: Any, dest: int, tag: int = 0) -> Persistent:
        carrier, spec = self._carrier, _lasting(buf)
        _check(carrier, dest, tag)
        _bytes_of(spec, dest)
        return Persistent(
            carrier, lambda: _start_send(carrier, _bytes_of(spec, dest), dest, tag, mode)
        )

    def send(self: PointToPoint, obj: Any, dest: int, tag: int = 0) -> None:
        data = _pickle_of(obj, dest)
        with self._carrier:
            _send(self._carrier, data, dest, tag, mode)

    def isend(self: PointToPoint, obj: Any, dest: int, tag: int = 0) -> Pending:
        data = _pickle_of(obj, dest)
        with self._carrier:
            return _start_send(self._carrier, data, dest, tag, mode)

    return Send, Isend, Send_init, send, isend


class PointToPoint:
    _carrier: Carrier

    Send, Isend, Send_init, send, isend = _sends("standard")
    Bsend, Ibsend, Bsend_init, bsend, ibsend = _sends("buffered")
    Ssend, Issend, Ssend_init, ssend, issend = _sends("synchronous")
    Rsend, Irsend, Rsend_init = Send, Isend, Send_init

    @carried
    def Recv(
        self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None
    ) -> None:
        _start_receive(self._carrier, _room_in(buf, source), source, tag).Wait(status)

    @carried
    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Pending:
        return _start_receive(self._carrier, _room_in(buf, source), source, tag)

    @carried
    def Recv_init(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Persistent:
        carrier, room = self._carrier, _room_in(buf, source)
        _wanted(carrier, source, tag)
        return Persistent(carrier, lambda: _start_receive(carrier, room, source, tag))

    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None
    ) -> Any:
        with self._carrier:
            request = _start_receive(self._carrier, None, source, tag)
            request.Wait(status)
        return request.wait()

    @carried
    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Pending:
        return _start_receive(self._carrier, None, source, tag)

    @carried
    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Any = None,
    ) -> None:
        data, room = _bytes_of(sendbuf, dest), _room_in(recvbuf, source)
        _start_exchange(self._carrier, data, dest, sendtag, room, source, recvtag).Wait(status)

    @carried
    def Isendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Pending:
        data, room = _bytes_of(sendbuf, dest), _room_in(recvbuf, source)
        return _start_exchange(self._carrier, data, dest, sendtag, room, source, recvtag)

    # A message goes into its buffer only once all parts are done, so these need no copy.

    @carried
    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Any = None,
    ) -> None:
        data, room = _bytes_of(buf, dest), _room_in(buf, source)
        _start_exchange(self._carrier, data, dest, sendtag, room, source, recvtag).Wait(status)

    @carried
    def Isendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Pending:
        data, room = _bytes_of(buf, dest), _room_in(buf, source)
        return _start_exchange(self._carrier, data, dest, sendtag, room, source, recvtag)

    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Any = None,
    ) -> Any:
        data = _pickle_of(sendobj, dest)
        with self._carrier:
            request = _start_exchange(self._carrier, data, dest, sendtag, None, source, recvtag)
            request.Wait(status)
        return request.wait()

    @carried
    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None) -> bool:
        fill(status, _probe(self._carrier, source, tag, blocks=True))
        return True

    @carried
    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None) -> bool:
        if found := _probe(self._carrier, source, tag, blocks=False):
            fill(status, found)
        return found is not None

    def _match(self, found: Status | None, status: Any) -> Matched | MPI.Message | None:
        if found is None:
            return None
        fill(status, found)
        if found.source == PROC_NULL:
            return MPI.Message(MPI.MESSAGE_NO_PROC)
        return Matched(self._carrier, found)

    @carried
    def Mprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None) -> Any:
        return self._match(_probe(self._carrier, source, tag, blocks=True), status)

    @carried
    def Improbe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None) -> Any:
        return self._match(_probe(self._carrier, source, tag, blocks=False), status)

    probe, iprobe, mprobe, improbe = Probe, Iprobe, Mprobe, Improbe
