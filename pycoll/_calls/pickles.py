# mypy: no-warn-return-any
"""The calls on any Python objects. Their pickles travel as bytes, and then any long buffers."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from pycoll import ops
from pycoll._calls import collective, inline, ragged, rooted
from pycoll._calls.collective import Collective
from pycoll._runtime import router
from pycoll._runtime.call import LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array
from pycoll.collectives.neighbours import Neighbours
from pycoll.transport import buffers, pickled, typemaps
from pycoll.transport.buffers import Buffer
from pycoll.transport.pickled import Pickled

_ON_OBJECTS = {function: meaning.on_objects for function, meaning in ops.MEANINGS.items()}
_BCAST, _SCATTER, _GATHER, _ALLGATHER, _ALLTOALL = 0, 1, 2, 3, 4


class Sent(Buffer):
    """What a rank sends: one object, or one for each of `count` ranks.

    They are pickled when it is first read, unless `parts` has been set.
    """

    def __init__(self) -> None:
        self.value: Any = None
        self.count = 0
        self.parts: Any = None
        self._lengths: list[int] | None = None
        self._error: BaseException | None = None

    def _dump(self) -> list[Pickled]:
        values = self.value
        if not self.count:
            return [pickled.dump(values, pickled.ALL)]
        # A labelled vector has keys too, but gives its values by position.
        if type(values) is not list and hasattr(values, "keys") and getattr(values, "ndim", 0) != 1:
            raise TypeError(
                f"a {type(values).__name__} would give only its keys; call scatter_object or "
                "alltoall_object with a list that has an object for each rank, such as "
                "[by_rank.get(rank) for rank in range(comm.size)]"
            )
        # A generator may fill one array again and again.
        most = pickled.ALL if type(values) in (list, tuple) or nd.is_array(values) else 0
        parts = []
        for value in [None] * self.count if values is None else values:
            parts.append(pickled.dump(value, most))
        if len(parts) != self.count:
            raise ValueError(f"there are {len(parts)} objects for {self.count} ranks")
        if pickled.reuse_memory(parts):
            return [pickled.dump(value, 0) for value in values]
        return parts

    def read_ahead(self) -> Any:
        """`None` if pickling fails. `read` then raises that, so the call can tell its peers."""
        try:
            return self.read()
        except BaseException as error:
            self._error = error
            return None

    def read(self) -> Any:
        if self._error is not None:
            raise self._take_error()
        if self.parts is None:
            self.parts = self._dump()
        if not self.count:
            return announcement_of(self.parts[0])
        each = []
        for part in self.parts:
            each.append(part.with_table())
        self._lengths = [len(data) for data in each]
        return nd.from_bytes(b"".join(each))

    def _take_error(self) -> Any:
        """Its traceback refers to this object, which would keep the value until a collection."""
        error, self._error = self._error, None
        return error

    def lengths(self) -> list[int] | None:
        return self._lengths


def announcement_of(part: Pickled) -> Any:
    """One with buffers to follow is mapped, since no bcast of mapped memory is repeated inline."""
    data = nd.from_bytes(part.with_table())
    return data if part.table is None else buffers.within(data, 0, typemaps.run(nd.nbytes(data)))


def to_send(value: Any, count: int) -> Sent:
    sent = system.new(Sent)
    sent.value, sent.count = value, count
    return sent


def already_pickled(parts: list[Pickled] | None, count: int) -> Sent:
    sent = system.new(Sent)
    sent.parts, sent.count = parts, count
    return sent


class _Received(Buffer):
    def write(self, data: Array, lengths: list[int]) -> Any:
        parts, start = [], 0
        for nbytes in lengths:
            parts.append(pickled.parse(nd.span(data, start, nbytes)))
            start += nbytes
        return parts


# What a call makes of the pickles that have come.


class Result:
    def of(self, parts: list[Pickled]) -> Any:
        return parts


class Objects(Result):
    def of(self, parts: list[Pickled]) -> Any:
        values = []
        for part in parts:
            values.append(part.load())
        return values


class _Only(Result):
    def of(self, parts: list[Pickled]) -> Any:
        part = parts[0]
        return part.load()


class Concluded(Objects):
    def __init__(self, conclude: Callable[[list[Any]], Any]) -> None:
        self._conclude = conclude

    def of(self, parts: list[Pickled]) -> Any:
        return self._conclude(Objects.of(self, parts))


class Folded(Objects):
    """It folds the first `count` from the left."""

    def __init__(self) -> None:
        self.function: Any = None
        self.count, self.is_mean = 0, False

    def of(self, parts: list[Pickled]) -> Any:
        if not self.count:
            return None
        values = Objects.of(self, parts[: self.count])
        total = values[0]
        for index in range(1, self.count):
            total = self.function(total, values[index])
        return total / self.count if self.is_mean else total


_RECEIVED, PICKLES, OBJECTS, OBJECT = _Received(), Result(), Objects(), _Only()


class OnObjects(Collective):
    """`first` moves the pickles, whose tables tell each pair of ranks what else is to pass."""

    def __init__(self) -> None:
        super().__init__()
        self.first: Any = None
        self.ending: Any = None
        self.sent: Any = None
        self.received: Any = None
        self.pattern = self.root = self.buffer_nbytes = 0

    def advance(self) -> bool:
        if self.phase == collective.START:
            if self.first is not None:  # or else the inline case has moved them
                if not self.first.advance():
                    return False
                found = self.first.value
                self.received = [pickled.parse(found)] if nd.is_array(found) else found
            self.phase = collective.DATA if self._start_buffers() else collective.HEADER
        if self.phase == collective.DATA and not self.engine.executor.run():
            return False
        if self.received is not None:
            try:
                self.value = self.ending.of(self.received)
            except Exception as error:  # such as a class that this rank cannot import
                raise LateError(error) from None
        return True

    def _start_buffers(self) -> bool:
        """False if this rank has none to send or to receive."""
        if not (_has_buffers(self.sent) or _has_buffers(self.received)):
            return False
        sent, received = self.sent or [], self.received or []
        for part in received:
            part.make_room()
        for part in received if self.pattern in (_BCAST, _SCATTER) else sent:
            self.buffer_nbytes += part.buffer_nbytes()
        if self.pattern == _BCAST or self.pattern == _ALLGATHER:
            program = self._lay_out_for_all(received)
        else:
            program = self._lay_out_for_some(sent, received)
        layout = self.engine.scratch.layout
        self.engine.executor.start(program, layout, _buffers_of(sent), _buffers_of(received), 0)
        return True

    def _lay_out_for_all(self, received: list[Pickled]) -> Any:
        layout, nbytes = self.engine.scratch.layout, 0
        layout.open(len(received))
        for block in range(len(received)):
            part = received[block]
            layout.lengths[block] = part.buffer_nbytes()
            nbytes += layout.lengths[block]
        program = self.route.program(nbytes)
        if self.pattern == _BCAST:
            layout.whole(program.blocks, nbytes, 1)
        else:
            layout.end_gathered()
        return program

    def _lay_out_for_some(self, sent: list[Pickled], received: list[Pickled]) -> Any:
        engine, everyone = self.engine, range(self.engine.size)
        written = _lengths_by_rank(sent, [self.root] if self.pattern == _GATHER else everyone)
        read = _lengths_by_rank(received, [self.root] if self.pattern == _SCATTER else everyone)
        peers = Neighbours(
            tuple(written), tuple(read), 1 if self.pattern == _GATHER else engine.size
        )
        program = engine.router.among_neighbours("alltoall", None, router.NO_OP, peers).program(0)
        engine.scratch.layout.among(program.blocks, list(written.values()), list(read.values()), 1)
        return program

    def awaited_peers(self) -> Collection[int]:
        is_first = self.phase == collective.START and self.first is not None
        return self.first.awaited_peers() if is_first else ()

    def own_nbytes(self) -> int:
        return self.buffer_nbytes + (0 if self.first is None else self.first.own_nbytes())

    def release(self) -> None:
        Collective.release(self)
        if self.first is not None:
            self.buffer_nbytes += self.first.own_nbytes()  # which is asked for afterwards
            self.first.release()
        self.first = self.sent = self.received = self.ending = None


def _has_buffers(parts: Any) -> bool:
    if parts is not None:
        for part in parts:
            if part.table is not None:
                return True
    return False


def _lengths_by_rank(parts: list[Pickled], ranks: Any) -> dict[int, int]:
    lengths = {}
    for index in range(len(parts)):
        part = parts[index]
        if part.table is not None:
            lengths[ranks[index]] = part.buffer_nbytes()
    return lengths


def _buffers_of(parts: list[Pickled]) -> Any:
    arrays: list[Array] = []
    for part in parts:
        arrays += part.buffers or ()
    return buffers.of_all(arrays) if arrays else None


def _around(first: Collective, pattern: int, root: int, sent: Any, ending: Result) -> Collective:
    call = system.new(OnObjects)
    call.open(first.engine, first.route, None)
    call.signed, call.omitted, call.refusal = first.signed, first.omitted, first.refusal
    call.first, call.pattern, call.root, call.sent, call.ending = first, pattern, root, sent, ending
    return call


def from_root(engine: Engine, name: str, x: Any, root: Any, sent: Sent, ending: Result) -> Any:
    """`x` is `sent`, or what has been read from it."""
    first = rooted.from_root(engine, name, x, root, None, 0, None, None)
    parts = sent.parts if first.root == engine.rank else None
    return _around(first, _SCATTER if first.cuts else _BCAST, first.root, parts, ending)


def gather_by(engine: Engine, route: Route, root: int, part: Pickled, ending: Result) -> Collective:
    """To the root for gather, reduce and their kin, and otherwise to all."""
    sink = _RECEIVED if route.folded >= 0 else None
    first = ragged.gather_into(engine, route, nd.from_bytes(part.with_table()), sink)
    return _around(first, _GATHER if route.is_rooted else _ALLGATHER, root, [part], ending)


def gather(engine: Engine, name: str, value: Any, root: int) -> Collective:
    return gather_pickle(engine, name, pickled.dump(value, pickled.ALL), root)


def gather_pickle(engine: Engine, name: str, part: Pickled, root: int) -> Collective:
    return gather_by(engine, engine.router.untyped(name, root), root, part, OBJECTS)


def gather_for(engine: Engine, conclude: Callable[[list[Any]], Any], value: Any) -> Collective:
    route = engine.router.untyped("allgather_object", 0)
    return gather_by(engine, route, 0, pickled.dump(value, pickled.ALL), Concluded(conclude))


def folding(route: Route, op: Any) -> Result:
    """A rank gets every object that its result needs."""
    ending, function = system.new(Folded), route.function
    ending.count, ending.is_mean = route.folded, route.is_mean
    ending.function = router.function_of(op) if route.own else _ON_OBJECTS.get(function, function)
    return ending


# These make a blocking call, inline if they can, and give its result.


def run_gather(engine: Engine, route: Route, root: int, part: Pickled, ending: Result) -> Any:
    data = nd.from_bytes(part.with_table())
    found = inline.repeat_pickles(engine, route, data, None)
    if found is inline.MISSED:
        return engine.call(gather_by(engine, route, root, part, ending))
    received = None if found[0] is None else _RECEIVED.write(found[0], found[1])
    pattern = _GATHER if route.is_rooted else _ALLGATHER
    return _conclude(engine, route, pattern, root, [part], received, ending)


def run_alltoall(engine: Engine, name: str, sent: Sent, data: Array, ending: Result) -> Any:
    """`data` has been read from `sent`."""
    route = ragged.route_of_bytes(engine, name)
    found = inline.repeat_pickles(engine, route, data, sent.lengths())
    if found is inline.MISSED:
        first = ragged.alltoall_bytes(engine, name, data, sent.lengths(), _RECEIVED)
        return engine.call(_around(first, _ALLTOALL, 0, sent.parts, ending))
    received = _RECEIVED.write(found[0], found[1])
    return _conclude(engine, route, _ALLTOALL, 0, sent.parts, received, ending)


def repeat_scatter(engine: Engine, name: str, sent: Sent, root: int, ending: Result) -> Any:
    """This one only tries."""
    data = sent.read_ahead() if root == engine.rank else None
    if root == engine.rank and data is None:
        return inline.MISSED
    found = inline.repeat_cut(engine, name, None, root, data, sent.lengths(), None, True)
    if found is inline.MISSED:
        return found
    route, parts = engine.router.untyped(name, root), None if data is None else sent.parts
    return _conclude(engine, route, _SCATTER, root, parts, [pickled.parse(found)], ending)


def _conclude(
    engine: Engine, route: Route, pattern: int, root: int, sent: Any, received: Any, ending: Result
) -> Any:
    """The pickles have moved inline. Any buffers follow under the same number."""
    if not (_has_buffers(sent) or _has_buffers(received)):
        return None if received is None else ending.of(received)
    engine.queue.begun, call = True, system.new(OnObjects)
    call.open(engine, route, None)
    call.pattern, call.root, call.ending = pattern, root, ending
    call.sent, call.received = sent, received
    return engine.call(call)
