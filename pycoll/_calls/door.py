# mypy: no-warn-return-any
"""The door: the one way to make a call, for the native methods and for every adapter.

It has a method for each kind of call. Each tries the inline case, has the module of its kind check
the arguments and build the call, and gives that to the engine. If the arguments are wrong it still
gives the call a number, so that this rank's next is not paired with its peers' last.

With `blocking` a method gives the result, and otherwise a request. A `form` is what else the ranks
must agree on, in the front end's words.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll._calls import (
    arguments,
    collective,
    consensus,
    derived,
    exchanges,
    forms,
    ghosts,
    halos,
    inline,
    messages,
    pickles,
    ragged,
    reductions,
    rooted,
    scalars,
    tables,
)
from pycoll._calls.ghosts import Forest, Side
from pycoll._calls.pickles import Sent
from pycoll._calls.windows import calls as windows
from pycoll._calls.windows.access import Access as Access
from pycoll._calls.windows.exposure import Exposure as Exposure
from pycoll._faults import calllog
from pycoll._runtime import header, matcher, progress
from pycoll._runtime import worker as workers
from pycoll._runtime.call import Call, Hook
from pycoll._runtime.engine import Engine
from pycoll._runtime.observer import Observer
from pycoll._runtime.worker import CLOSED
from pycoll._util import casts, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array
from pycoll.errors import Error
from pycoll.transport import pickled, typemaps
from pycoll.transport.buffers import Buffer
from pycoll.transport.pickled import Pickled

_BYTE = np.dtype(np.uint8)
_COPIED_NBYTES = 64 << 10  # an alltoall in place runs inline from a copy of up to this length


class Door:
    """It serves one communicator. The engine may go on to serve another, once this is `shut`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._is_shut = engine, False
        self.rank, self.size, self.name = engine.rank, engine.size, engine.name

    def shut(self) -> None:
        self._is_shut = True

    def is_closed(self) -> bool:
        return self._is_shut or self._engine.shut is CLOSED

    def _open(self) -> Engine:
        if self._is_shut:
            self._refuse_use()  # apart, so that this is short enough to be inlined
        return self._engine

    def _refuse_use(self) -> None:
        raise Error(f'communicator "{self.name}" {CLOSED}')

    # Reductions.

    def fold(self, name: str, x: Any, op: Any, root: Any, out: Any, blocking: bool) -> Any:
        """reduce, allreduce, scan, or exscan with no `initial`."""
        engine, rank = self._open(), system.whole_number(root)
        if nd.is_array(x):
            if 0 <= rank < self.size:
                result = inline.repeat(engine, name, op, rank, x, out, blocking)
                if result is not inline.MISSED:
                    return result
        elif arguments.is_number(x):
            return self._fold_scalar(name, x, op, root, out, blocking)
        return self._fold_array(name, x, op, root, out, blocking)

    def _fold_array(self, name: str, x: Any, op: Any, root: Any, out: Any, blocking: bool) -> Any:
        engine = self._engine
        try:
            rank, array = (
                arguments.rank_in(self.size, root, "root"),
                reductions.operand(name, x, op),
            )
            is_bare = array is x or arguments.labels_of(x) is None
        except BaseException as error:
            engine.refuse(name, error)
            raise
        if is_bare and array is not x:  # a bound plan knows only dtypes and shapes
            result = inline.repeat(engine, name, op, rank, array, out, blocking)
            if result is not inline.MISSED:
                return result
        try:
            call = reductions.fold(engine, name, array, None if is_bare else x, op, rank, out)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return engine.make(call, blocking)

    def _fold_scalar(self, name: str, x: Any, op: Any, root: Any, out: Any, blocking: bool) -> Any:
        engine, call = self._engine, None
        try:
            rank = arguments.rank_in(self.size, root, "root")
            route = engine.router.reduction(name, None, op, rank)
            typed = scalars.typed_route(engine, name, x, op, rank)
            is_plain = out is None and blocking and not route.may_diverge
            if not is_plain or inline.exchange(engine, route, x, True) is inline.MISSED:
                call = consensus.settled(scalars.fold(engine, name, x, op, rank, out))
        except BaseException as error:
            engine.refuse(name, error)
            raise
        if call is None:
            return scalars.fold_alike(engine, route, typed, op, x)
        return engine.make(call, blocking)

    def exscan(self, x: Any, op: Any, initial: Any, out: Any, blocking: bool) -> Any:
        if initial is None:
            return self.fold("exscan", x, op, 0, out, blocking)
        engine = self._open()
        try:
            call = reductions.exscan(engine, x, op, initial, out)
        except BaseException as error:
            engine.refuse("exscan", error)
            raise
        return engine.make(call, blocking)

    def reduce_scatter(self, x: Any, op: Any, counts: Any, out: Any, blocking: bool) -> Any:
        engine, x = self._open(), _packed_if_short(x)
        if nd.is_array(x):
            result = inline.repeat_cut(engine, "reduce_scatter", op, 0, x, counts, out, blocking)
            if result is not inline.MISSED:
                return result
        try:
            call = reductions.reduce_scatter(engine, x, op, counts, out)
        except BaseException as error:
            engine.refuse("reduce_scatter", error)
            raise
        return engine.make(call, blocking)

    def cumsum(self, x: Any, axis: Any) -> Any:
        engine = self._open()
        try:
            call = derived.cumsum(engine, x, axis)
        except BaseException as error:
            engine.refuse("cumsum", error)
            raise
        return engine.call(call)

    def arg_extreme(self, name: str, x: Any) -> Any:
        """argmin or argmax."""
        engine = self._open()
        try:
            call = derived.arg_extreme(engine, name, x)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return engine.call(call)

    def exact_sum(self, x: Any) -> Any:
        engine = self._open()
        try:
            call = derived.exact_sum(engine, x)
        except BaseException as error:
            engine.refuse("sum", error)
            raise
        return engine.call(call)

    # Moves of arrays.

    def barrier(self, blocking: bool) -> Any:
        engine = self._open()
        if engine.lanes.server is None or not engine.lanes.server.must_flush():
            result = inline.repeat(engine, "barrier", None, 0, None, None, blocking)
            if result is not inline.MISSED:
                return result
        return engine.make(collective.barrier(engine), blocking)

    def bcast(self, x: Any, root: Any, out: Any, blocking: bool) -> Any:
        return self._from_root("bcast", x, root, None, 0, out, blocking)

    def scatter(self, x: Any, root: Any, counts: Any, axis: Any, out: Any, blocking: bool) -> Any:
        return self._from_root("scatter", x, root, counts, axis, out, blocking)

    def _from_root(
        self, name: str, x: Any, root: Any, counts: Any, axis: Any, out: Any, blocking: bool
    ) -> Any:
        engine, rank = self._open(), system.whole_number(root)
        if 0 <= rank < self.size and system.whole_number(axis) == 0:
            if rank != self.rank or x is not None:
                source = x if rank == self.rank else None
                result = inline.repeat_cut(engine, name, None, rank, source, counts, out, blocking)
                if result is not inline.MISSED:
                    return result
        return engine.make(self._build_from_root(name, x, root, counts, axis, out, None), blocking)

    def _build_from_root(
        self, name: str, x: Any, root: Any, counts: Any, axis: Any, out: Any, sink: Buffer | None
    ) -> Call:
        try:
            return rooted.from_root(self._engine, name, x, root, counts, axis, out, sink)
        except BaseException as error:
            self._engine.refuse(name, error)
            raise

    def gather(
        self, name: str, x: Any, root: Any, axis: Any, out: Any, counted: bool, blocking: bool
    ) -> Any:
        """gather or allgather."""
        engine, rank, x = self._open(), system.whole_number(root), _packed_if_short(x)
        if nd.is_array(x) and 0 <= rank < self.size and system.whole_number(axis) == 0:
            result = inline.repeat_ragged(engine, name, rank, x, None, out, counted, blocking)
            if result is not inline.MISSED:
                return result
        try:
            rank = arguments.rank_in(self.size, root, "root")
            if arguments.is_number(x) or type(x) is str:  # as a scalar, a str has any length
                value = np.str_(x) if type(x) is str else x
                call = self._gather_scalar(name, value, rank, axis, out, counted, blocking)
            else:
                is_empty = (type(x) is list or type(x) is tuple) and not x
                array = forms.NOTHING if is_empty else arguments.as_array(x, "x")
                call = ragged.gather(engine, name, array, rank, axis, out, counted)
                collective.heed_labels(call, x, 0)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return engine.make(call, blocking)

    def _gather_scalar(
        self, name: str, x: Any, root: int, axis: Any, out: Any, counted: bool, blocking: bool
    ) -> Any:
        """The call, or its result if it has run inline."""
        if system.whole_number(axis) and arguments.integer(axis, "axis") not in (0, -1):
            raise ValueError(f"axis {axis} is out of range for x of shape (1,)")
        if isinstance(x, (str, bytes)):
            casts.require_no_padding(x)
        engine, receives = self._engine, self.rank == root or name == "allgather"
        route = engine.router.untyped(name, root)
        if out is None and not counted:
            if inline.exchange(engine, route, x, blocking) is not inline.MISSED:
                return scalars.stack(engine) if receives else None
        return scalars.gather(engine, route, x, out, receives, counted)

    def alltoall(
        self, x: Any, counts: Any, axis: Any, join: Any, out: Any, counted: bool, blocking: bool
    ) -> Any:
        engine = self._open()
        if system.whole_number(axis) == 0 and join is None:
            if nd.is_array(x := _packed_if_short(x)):
                result = inline.repeat_ragged(
                    engine, "alltoall", 0, x, counts, out, counted, blocking
                )
                if result is not inline.MISSED:
                    return result
        try:
            call = ragged.alltoall(engine, x, counts, axis, join, out, counted)
        except BaseException as error:
            engine.refuse("alltoall", error)
            raise
        return engine.make(call, blocking)

    def halo(self, u: Any, dims: Any, width: Any, periodic: Any, blocking: bool) -> Any:
        engine = self._open()
        result = inline.repeat_halo(engine, u, dims, width, periodic, blocking)
        if result is not inline.MISSED:
            return result
        try:
            call = halos.halo(engine, u, dims, width, periodic)
        except BaseException as error:
            engine.refuse("halo", error)
            raise
        return engine.make(call, blocking)

    def exchange(self, name: str, parts: Any) -> dict[int, Any]:
        """exchange or exchange_object."""
        engine = self._open()
        try:
            call = exchanges.prepare(engine, name, parts)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        if engine.observer is None:
            return exchanges.run(engine, call)
        return _as_one_call(engine, _run_exchange, call)

    def share_table(self, x: Any, root: Any) -> Array:
        engine = self._open()
        try:
            rank = arguments.rank_in(self.size, root, "root")
            array = arguments.as_array(x, "x") if rank == self.rank else None
        except BaseException as error:
            engine.refuse("share", error)
            raise
        tell = functools.partial(self._tell_of_table, rank)
        return _as_one_call(engine, tables.share, tell, array, rank)

    def _tell_of_table(self, root: int, value: Any) -> Any:
        return self._make(pickles.gather(self._engine, "share", value, 0), f"root={root}", True)

    # Ghost plans.

    def plan_ghosts(self, n: Any, indices: Any) -> Forest:
        engine = self._open()
        try:
            wanted, claim = ghosts.examine(n, indices)
        except BaseException as error:
            engine.refuse("ghosts", error)
            raise
        starts, number = ghosts.starts_of(self.gather_objects("ghosts", claim, 0)), self.calls
        try:
            theirs, rows, counts = ghosts.group(wanted, starts)
            ours = Side(claim[0], *self.alltoall(rows, counts, 0, None, None, True, True))
            peers = max(len(ours.peers), len(theirs.peers))
            return Forest(ours, theirs, max(self.share("allgather", peers, None)), number)
        except BaseException as error:
            engine.fail_if_cut_short(error)
            raise

    def forward(self, forest: Forest, owned: Any, out: Any, blocking: bool) -> Any:
        engine = self._open()
        result = inline.repeat_rows(forest.bound, engine, "forward", None, owned, out, blocking)
        if result is not inline.MISSED:
            return result
        try:
            call = ghosts.forward(engine, forest, owned, out)
        except BaseException as error:
            engine.refuse("forward", error)
            raise
        return engine.make(call, blocking)

    def reverse(self, forest: Forest, values: Any, into: Any, op: Any, blocking: bool) -> Any:
        engine = self._open()
        if blocking and ghosts.repeat_reverse(engine, forest, values, into, op):
            return into
        try:
            call = ghosts.reverse(engine, forest, values, into, op)
        except BaseException as error:
            engine.refuse("reverse", error)
            raise
        return engine.make(call, blocking)

    # Moves of buffers. A front end has checked them, and `None` stands for one that is not needed.

    def bcast_buffer(self, data: Buffer, root: int, form: str | None, blocking: bool) -> Any:
        if root != self.rank:
            return self._buffer_from_root("bcast", None, None, root, data, form, blocking)
        source = data.read()
        out = source if typemaps.is_writable(source) else None  # which spares the root a copy
        return self._bytes_from_root("bcast", source, None, root, out, None, form, blocking)

    def scatter_buffer(
        self, sent: Buffer | None, into: Buffer | None, root: int, form: str | None, blocking: bool
    ) -> Any:
        source, lengths = (None, None) if sent is None else (sent.read(), sent.lengths())
        return self._buffer_from_root("scatter", source, lengths, root, into, form, blocking)

    def _buffer_from_root(
        self,
        name: str,
        source: Any,
        lengths: list[int] | None,
        root: int,
        into: Buffer | None,
        form: str | None,
        blocking: bool,
    ) -> Any:
        out = None if into is None else into.view()
        return self._bytes_from_root(name, source, lengths, root, out, into, form, blocking)

    def _bytes_from_root(
        self,
        name: str,
        source: Any,
        lengths: list[int] | None,
        root: int,
        out: Any,
        sink: Buffer | None,
        form: str | None,
        blocking: bool,
    ) -> Any:
        engine = self._open()
        if form is None and blocking and not typemaps.is_mapped(out):
            result = inline.repeat_cut(engine, name, None, root, source, lengths, out, True)
            if result is not inline.MISSED:
                if sink is not None and result is not out:
                    sink.write(result, [nd.nbytes(result)])
                return None
        call = self._build_from_root(name, source, root, lengths, 0, out, sink)
        return self._make(call, form, blocking)

    def gather_buffer(
        self,
        name: str,
        sent: Any,
        into: Buffer | None,
        root: int,
        form: str | None,
        blocking: bool,
    ) -> Any:
        """gather or allgather. `sent` may be memory, such as this rank's own block of `into`."""
        engine = self._open()
        if form is None and blocking:
            if (
                inline.repeat_bytes(engine, name, root, _packed(sent), None, into)
                is not inline.MISSED
            ):
                return None
        call = ragged.gather_bytes(engine, name, _bytes_of(sent), root, into)
        return self._make(call, form, blocking)

    def alltoall_buffer(self, sent: Buffer, into: Buffer, form: str | None, blocking: bool) -> Any:
        engine = self._open()
        if form is None and blocking:
            x = sent.packed()
            if sent is into and x is not None and nd.nbytes(x) <= _COPIED_NBYTES:
                x = typemaps.copy_of(x)
            if inline.repeat_bytes(engine, "alltoall", 0, x, sent, into) is not inline.MISSED:
                return None
        call = ragged.alltoall_bytes(engine, "alltoall", sent.read(), sent.lengths(), into)
        return self._make(call, form, blocking)

    def _make(self, call: Call, form: str | None, blocking: bool) -> Any:
        if form is not None and call.signature is not None:
            call.signature, call.signed = calllog.sign(call.signature.name, None, form), None
        return self._engine.make(call, blocking)

    # Scalars and objects.

    def share(self, name: str, value: Any, op_name: str | None) -> list[Any]:
        """Every rank's value. That is quick for what `is_short`, and otherwise it is pickled."""
        engine = self._open()
        route = engine.router.untyped_with(name, op_name, 0)
        try:
            if inline.exchange(engine, route, value, True) is not inline.MISSED:
                return scalars.load(engine, self.size)
            call = scalars.share(engine, route, value)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return engine.call(call)

    def offset(self, n: Any) -> tuple[int, int]:
        engine = self._open()
        try:
            length = arguments.integer(n, "n")
        except BaseException as error:
            engine.refuse("offset", error)
            raise
        return scalars.start_and_total(self.share("offset", length, None), self.rank)

    def bcast_object(self, value: Any, root: Any) -> Any:
        engine, rank, sent = self._open(), system.whole_number(root), pickles.to_send(value, 0)
        data = sent.read_ahead() if rank == self.rank else None
        if 0 <= rank < self.size and (rank != self.rank or data is not None):
            found = inline.repeat(engine, "bcast_object", None, rank, data, None, True)
            if found is not inline.MISSED:
                return pickled.of(found, None).load()
        return self._object_from_root("bcast_object", sent, root)

    def scatter_object(self, values: Any, root: Any) -> Any:
        engine, rank = self._open(), system.whole_number(root)
        sent = pickles.to_send(values, self.size)
        if 0 <= rank < self.size:
            found = pickles.repeat_scatter(engine, "scatter_object", sent, rank, pickles.OBJECT)
            if found is not inline.MISSED:
                return found
        return self._object_from_root("scatter_object", sent, root)

    def _object_from_root(self, name: str, sent: Sent, root: Any) -> Any:
        engine = self._open()
        try:
            call = pickles.from_root(engine, name, sent, root, sent, pickles.OBJECT)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return engine.call(call)

    def gather_objects(self, name: str, value: Any, root: Any) -> Any:
        """To the root for gather_object and its kin, and otherwise to all."""
        engine = self._open()
        try:
            rank = arguments.rank_in(self.size, root, "root")
            route, part = engine.router.untyped(name, rank), pickled.dump(value, pickled.ALL)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        return pickles.run_gather(engine, route, rank, part, pickles.OBJECTS)

    def alltoall_objects(self, values: Any) -> Any:
        engine = self._open()
        try:
            if values is None:
                raise TypeError("objects must be a sequence with one for each rank, not None")
            sent = pickles.to_send(values, self.size)
            data = sent.read()
        except BaseException as error:
            engine.refuse("alltoall_object", error)
            raise
        return pickles.run_alltoall(engine, "alltoall_object", sent, data, pickles.OBJECTS)

    def fold_objects(self, name: str, value: Any, op: Any, root: Any) -> Any:
        engine = self._open()
        try:
            rank = arguments.rank_in(self.size, root, "root")
            route = engine.router.reduction(name, None, op, rank)
            part, ending = pickled.dump(value, pickled.ALL), pickles.folding(route, op)
        except BaseException as error:
            engine.refuse(name, error)
            raise
        if route.own or route.may_diverge:
            return engine.call(
                consensus.settled(pickles.gather_by(engine, route, rank, part, ending))
            )
        return pickles.run_gather(engine, route, rank, part, ending)

    def fold_objects_by(
        self, conclude: Callable[[list[Any]], Any], value: Any, form: str, blocking: bool
    ) -> Any:
        """An allreduce whose result is `conclude` of every rank's value."""
        call = pickles.gather_for(self._open(), conclude, value)
        call.signature, call.signed = calllog.sign("allreduce", None, form), None
        return self._engine.make(call, blocking)

    # Objects that a front end pickles and loads in its own way. Off a root, it gives `None`.

    def bcast_pickle(self, part: Pickled | None, root: int) -> Pickled:
        engine, data = self._open(), None if part is None else pickles.announcement_of(part)
        found = inline.repeat(engine, "bcast", None, root, data, None, True)
        if found is not inline.MISSED:
            return pickled.of(found, None)
        sent = pickles.already_pickled(None if part is None else [part], 0)
        return engine.call(pickles.from_root(engine, "bcast", data, root, sent, pickles.PICKLES))[0]

    def scatter_pickles(self, parts: list[Pickled] | None, root: int) -> Pickled:
        engine, sent = self._open(), pickles.already_pickled(parts, self.size)
        found = pickles.repeat_scatter(engine, "scatter", sent, root, pickles.PICKLES)
        if found is inline.MISSED:
            found = engine.call(
                pickles.from_root(engine, "scatter", sent, root, sent, pickles.PICKLES)
            )
        return found[0]

    def gather_pickles(self, name: str, part: Pickled, root: int) -> list[Pickled] | None:
        engine = self._open()
        route = engine.router.along_axis(name, _BYTE, root, 0)
        return pickles.run_gather(engine, route, root, part, pickles.PICKLES)

    def alltoall_pickles(self, parts: list[Pickled]) -> list[Pickled]:
        engine, sent = self._open(), pickles.already_pickled(parts, self.size)
        return pickles.run_alltoall(engine, "alltoall", sent, sent.read(), pickles.PICKLES)

    # Point to point. These take no number.

    def send(self, x: Any, dest: Any, tag: Any, blocking: bool) -> Any:
        engine = self._open()
        peer, number = messages.peer_of(engine, dest, "dest"), messages.tag_of(tag)
        return self._send(x, peer, number, blocking)

    def _send(self, x: Any, peer: int, tag: int, blocking: bool) -> Any:
        engine, x = self._engine, _packed_if_short(x)
        if inline.send(engine, x, peer, tag) is not inline.MISSED:
            return engine.make(None, blocking)
        return engine.make(messages.send(engine, x, peer, tag, blocking, blocking), blocking)

    def send_object(self, value: Any, dest: Any, tag: Any, blocking: bool) -> Any:
        engine = self._open()
        peer, number = messages.peer_of(engine, dest, "dest"), messages.tag_of(tag)
        return self._send(messages.pickle_of(value, blocking), peer, number, blocking)

    def receive(self, source: Any, tag: Any, out: Any, with_status: bool, blocking: bool) -> Any:
        engine = self._open()
        if blocking:
            result = inline.receive(engine, source, tag, out, with_status)
            if result is not inline.MISSED:
                return result
        call = messages.receive(engine, source, tag, out, with_status, blocking)
        return engine.call(call) if blocking else engine.start(call)

    def send_receive(
        self, x: Any, dest: Any, source: Any, send_tag: Any, receive_tag: Any, out: Any
    ) -> Any:
        engine = self._open()
        call = messages.send_receive(engine, source, receive_tag, out)
        peer, tag = messages.peer_of(engine, dest, "dest"), messages.tag_of(send_tag)
        if inline.send(engine, x, peer, tag) is inline.MISSED:
            call.carry(messages.send(engine, x, peer, tag, True, False))
        elif (
            result := inline.receive(engine, source, receive_tag, out, False)
        ) is not inline.MISSED:
            return result
        return engine.call(call)

    def probe(self, source: Any, tag: Any, blocking: bool) -> Any:
        engine = self._open()
        call = messages.probe(engine, source, tag, blocking)
        return engine.call(call) if blocking else engine.try_once(call)

    # A collective that a front end makes of messages, in an order of its own.

    def begin_exchange(self, name: str, op_name: str, root: int) -> int:
        """It takes a number. Returns the tag of its messages, which no other receive matches."""
        engine = self._open()
        signature = engine.router.untyped_with(name, op_name, root).signature
        return matcher.PRIVATE - (engine.mark(signature) >> 1)

    def send_part(self, tag: int, x: Any, dest: int) -> None:
        """A pickle, with at most `most_buffers`, arrives as a pickle."""
        self._send(x, dest, tag, True)

    def receive_part(self, tag: int, source: int) -> Any:
        call = messages.receive(self._engine, source, 0, None, False, True)
        call.tag, call.keeps_pickle = tag, True
        return self._engine.call(call)

    # Windows.

    def expose(self, n: Any, dtype: Any) -> Exposure:
        share = functools.partial(self.gather_objects, "window", root=0)
        return windows.expose(self._open(), share, n, dtype)

    def check_peer(self, peer: Any) -> None:
        arguments.rank_in(self.size, peer, "peer")

    def check_access(self, part: Array, kind: str, local: Any, at: Any, op: Any) -> Access:
        return windows.check(part, kind, local, at, op)

    def access(self, exposure: Exposure, peer: Any, accesses: list[Access], batched: bool) -> None:
        windows.access(self._open(), exposure, peer, accesses, batched)

    def notify(self, exposure: Exposure, kind: str, peer: Any, index: Any) -> None:
        windows.notify(self._open(), exposure, kind, peer, index)

    def flush(self, exposure: Exposure) -> None:
        windows.flush(self._open(), exposure)

    def close_window(self, exposure: Exposure, with_peers: bool) -> None:
        if not with_peers:
            exposure.orphan()
        elif not self._engine.shut:
            exposure.close()

    # For front ends whose threads share a communicator.

    def take_turn(self) -> None:
        """Wait until the other threads' turns have ended, but no longer than the timeout."""
        self._engine.take_turn()

    def end_turn(self) -> None:
        self._engine.end_turn()

    def __enter__(self) -> None:
        self._engine.take_turn()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._engine.end_turn()

    def wait(self, request: Any, seconds: float) -> None:
        """In its turn, until it is done, the time is up or another thread wants a turn.

        It does not raise the request's error.
        """
        engine, deadline = self._engine, system.now() + seconds
        if request.done:
            return
        if seconds == math.inf:
            progress.attend([request.inner()], True, engine.is_wanted)
        else:
            progress.attend(
                [request.inner()], True, lambda: engine.is_wanted() or system.now() > deadline
            )

    def whereabouts(self, request: Any) -> str:
        """For a front end that gives up on it: the end of a sentence, and where the ranks are."""
        said: list[str] = []
        if not request.done:
            self._engine.lend(
                lambda engine: said.append(engine.faults.monitor.story(request.inner()))
            )
        return "".join(said)

    def when_done(self, request: Any, hook: Hook) -> None:
        """Have `hook(value, error)` called once: by the thread that finishes it, or at once.

        It runs inside a call, so it must neither block nor call pycoll. The progress thread treats
        the request as awaited: it may time out, and an error that the hook gets counts as reported.
        """
        request.inner().add_hook(hook)

    def hand_over(self, at_once: bool) -> None:
        """Whether the progress thread takes the next calls as they start, if that is left to it."""
        engine = self._engine
        if engine.background != workers.NEVER and engine.settings.progress == "auto":
            engine.background = workers.AT_ONCE if at_once else workers.WHEN_LEFT_OPEN

    def await_calls(self) -> None:
        """In this turn, a call that gives a request also waits for it, as `wait` would."""
        self.hand_over(False)
        self._engine.awaits_calls = True

    # What a front end may know, and set.

    def refuse(self, name: str, error: BaseException, calls_before: int) -> None:
        """The front end's own rules have found fault with a collective's arguments."""
        engine = self._engine
        if not (self._is_shut or engine.shut or engine.has_failed) and self.calls == calls_before:
            engine.refuse(name, error)

    @property
    def calls(self) -> int:
        """How many collectives have been made."""
        return self._engine.log.last()

    @property
    def host(self) -> int:
        """A number that the ranks of this host have, and no others. A timing may divide a host."""
        return self._engine.topology.places[self.rank]

    @property
    def timeout(self) -> float:
        return self._engine.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._engine.timeout = seconds

    @property
    def has_open_collective(self) -> bool:
        return self._engine.queue.first is not None

    @property
    def has_thread(self) -> bool:
        return bool(self._engine.background)

    @property
    def is_timed(self) -> bool:
        return self._engine.is_timed()

    @property
    def is_observed(self) -> bool:
        """Whether its calls are timed, traced or counted."""
        return self._engine.observer is not None

    @property
    def has_shared_memory(self) -> bool:
        """If so, every rank has the compiled core."""
        return bool(self._engine.topology.shared)


def _as_one_call(engine: Engine, make: Callable[..., Any], *given: Any) -> Any:
    """For statistics. A result that is an array counts as its bytes."""
    observer, result = engine.observer or Observer(), None
    observer.open_calls()
    try:
        result = make(engine, *given)
    finally:
        observer.close_calls(nd.nbytes(result) if nd.is_array(result) else 0)
    return result


def _run_exchange(engine: Engine, parts: Any) -> Any:
    """Once compiled, `exchanges.run` is a C function, which cannot be passed."""
    return exchanges.run(engine, parts)


def _packed_if_short(x: Any) -> Any:
    """A short view is copied anyway, and the copy can run inline."""
    if nd.is_array(x) and not nd.is_packed(x) and nd.code_of(nd.dtype(x)) >= 0:
        return arguments.operand(x)
    return x


def _packed(given: Any) -> Any:
    if not isinstance(given, Buffer):
        return given
    buffer = given
    return buffer.packed()


def _bytes_of(given: Any) -> Any:
    if not isinstance(given, Buffer):
        return given
    buffer = given
    return buffer.read()


def most_buffers() -> int:
    return messages.MOST_BUFFERS


def is_short(value: Any) -> bool:
    """Whether it is a number, or a pair of integers, that fits two words."""
    return header.fits_record(value)


def pack(array: Array, is_scalar: bool) -> Pickled:
    """A packed array of numbers, with its dtype and shape. No pickle starts as this does."""
    return header.pack(array, is_scalar)


def unpack(packed: Pickled) -> Any:
    """What `pack` was given, in memory of its own; `None` if these are other bytes."""
    return header.unpack(packed)
