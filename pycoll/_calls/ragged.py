# mypy: no-warn-return-any
"""gather, allgather and alltoall. Parts may differ in length, so the lengths go first."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, collective, forms, inline
from pycoll._calls.collective import Collective
from pycoll._faults.control import DisagreementError
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import dtypes, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType
from pycoll.transport import buffers, layout, typemaps
from pycoll.transport.buffers import Buffer
from pycoll.transport.core.executor import Program

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int64)
# In an alltoall's third word: a flag for mapped memory, and the bit where an itemsize begins.
_MAPPED, _WIDTH_AT = 1 << 39, 40


class Ragged(Collective):
    """The parts are joined along `axis`. Their lengths on it come `stride` words apart."""

    def __init__(self) -> None:
        super().__init__()
        self.shaped: Any = None  # the input as an array, for its dtype and shape
        self.joined: Any = None  # the result
        self.is_staged = self.is_bytes = False
        self.counts: list[int] | None = None  # of an alltoall
        self.widths: list[DType] | None = None  # each rank's dtype, if strings differ in width

    def bind(
        self, engine: Engine, route: Route, source: Any, axis: int, out: Any, counted: bool
    ) -> None:
        self.open(engine, route, out)
        self.shaped = source if nd.is_array(source) else nd.blank(typemaps.nbytes(source))
        self.source, self.signed, self.omitted = source, self.shaped, 1
        self.omitted <<= axis
        # `ahead` counts the steps of the data's plan that ran before the lengths had come.
        self.axis, self.counted, self.receives, self.stride, self.ahead = axis, counted, True, 1, 0
        if engine.queue.begun:  # by the inline case, whose lengths are on their way
            self.phase, self.ahead = collective.HEADER, engine.scratch.progress

    def announce(self) -> None:
        """Write this rank's lengths, and lay out their exchange."""
        raise NotImplementedError

    def lay_out_own(self) -> None:
        """Lay out this rank's writes alone, which need no peer's length."""
        raise NotImplementedError

    def lay_out(self) -> int:
        """Once the lengths have come. Returns the size by which all ranks choose the algorithm."""
        raise NotImplementedError

    def advance(self) -> bool:
        relay = self.engine.executor.relay
        if relay is None or self.phase != collective.START:
            return self._run_phases()
        relay.cork()  # so that a length and the data behind it are one message
        try:
            return self._run_phases()
        finally:
            relay.uncork()

    def _run_phases(self) -> bool:
        engine = self.engine
        executor = engine.executor
        if self.phase == collective.START:
            self._send_lengths()
            self.phase = collective.HEADER
        if self.phase == collective.HEADER:
            if not executor.run():
                return False
            nbytes = self.lay_out()
            program = self.route.program(0 if self.ahead else nbytes)
            program = program.staged() if self.is_staged else program
            self._remember(program)
            executor.start(program, engine.scratch.layout, self.source, self.output, self.ahead)
            self.phase = collective.DATA
        if not executor.run():
            return False
        if self.receives:
            self.value = self.conclude()
        elif self.counted:
            self.value = (None, None)
        return True

    def _send_lengths(self) -> None:
        """Short data goes right behind its length, so that both take one round."""
        engine, header = self.engine, self.route.header
        executor = engine.executor
        self.announce()
        executor.start(
            header, engine.scratch.header_layout, engine.scratch.sent, engine.scratch.received, 0
        )
        done = executor.run_until(header.opening_writes) if self.route.sends_ahead else 0
        if done:
            if done == header.opening_writes:
                program = self.route.program_at(0)
                self.lay_out_own()
                executor.start(program, engine.scratch.layout, self.source, None, 0)
                self.ahead = executor.run_until(program.opening_writes)
            executor.start(
                header,
                engine.scratch.header_layout,
                engine.scratch.sent,
                engine.scratch.received,
                done,
            )

    def _remember(self, program: Program) -> None:
        engine, route, source, joined = self.engine, self.route, self.source, self.joined
        if self.axis or self.like is not None or self.widths is not None or not self.is_usual():
            return
        if not (nd.is_array(source) and nd.is_packed(source)) or typemaps.is_mapped(joined):
            return
        if self.signature is None or not (
            self.signature is route.signature or self.signature is route.loose
        ):
            return
        if self.receives and not (
            nd.is_packed(joined) and dtypes.are_same(nd.dtype(joined), self.dtype)
        ):
            return
        op = inline.BYTES if self.is_bytes else None
        bound = inline.remember_ragged(engine, self.signature, op, route.root, program, source)
        if bound is not None:
            bound.keep_header(engine, route, self.stride, self.words_sent())
            bound.counts, bound.own_at = self.counts, 0
            for peer in range(engine.rank):
                bound.own_at += self.rows_from(peer)
            if self.receives:
                bound.gives(nd.dtype(joined), nd.ndim(joined), nd.dims(joined), True)

    def is_usual(self) -> bool:
        """Whether its lengths and layouts hold for any packed arrays of the same forms."""
        raise NotImplementedError

    def words_sent(self) -> int:
        raise NotImplementedError

    def rows_from(self, peer: int) -> int:
        return nd.words(self.engine.scratch.received, 0)[peer * self.stride]

    def itemsize_from(self, peer: int, usual: int) -> int:
        return usual if self.widths is None else nd.itemsize(self.widths[peer])

    def place(self) -> None:
        """The caller has put the result's shape into the engine's `dims`, but for the axis."""
        if self.sink is not None:
            self._place_in(self.sink)
            return
        source, dims, rows = self.shaped, nd.words(self.engine.scratch.dims, 0), 0
        for peer in range(self.engine.size):
            rows += self.rows_from(peer)
        dims[self.axis] = rows
        if self.widths is not None:
            self.dtype = np.result_type(*set(self.widths))
        self.joined = self.output = arguments.place(
            self.target, self.dtype, self.ndim, dims, source
        )
        if self.widths is not None:  # parts arrive one after the other, and are then widened
            self.output = nd.vector(_BYTE, nd.nbytes(self.joined))
        elif self.axis:
            counts, size = nd.words(self.engine.scratch.received, 0), self.engine.size
            self.output = buffers.of_parts(self.joined, self.axis, counts, self.stride, size)

    def _place_in(self, sink: Buffer) -> None:
        """The parts go straight into the buffer if each is as long as its block."""
        view, nbytes, own_at = self.view, 0, 0
        for peer in range(self.engine.size):
            if 0 <= sink.length_of(peer) != self.rows_from(peer):
                view = None
                self._judge_length(sink, peer)
            own_at = nbytes if peer == self.engine.rank else own_at
            nbytes += self.rows_from(peer)
        if view is not None and not sink.is_apart(view, self.source):
            view = view if self.works_in_place(view, own_at) else None
        self.target = view
        self.joined = self.output = nd.vector(_BYTE, nbytes) if view is None else view

    def works_in_place(self, view: Any, own_at: int) -> bool:
        return False

    def _judge_length(self, sink: Buffer, peer: int) -> None:
        if (words := sink.misfit(peer, self.rows_from(peer))) is not None:
            engine, name = self.engine, self.route.signature.name
            said = {
                peer: f"{name} sends {words[0]} to rank {engine.rank}",
                engine.rank: f"{name} expects {words[1]} from rank {peer}",
            }
            raise DisagreementError(said)

    def conclude(self) -> Any:
        joined, self.joined = self.joined, None
        if self.sink is not None:
            if joined is self.target:
                return None
            return self.pour(self.sink, [self.rows_from(peer) for peer in range(self.engine.size)])
        if self.widths is not None:
            self._widen(joined, self.widths)
        delivered = self.deliver(joined)
        if not self.counted:
            return delivered
        counts = nd.vector(_WORD, self.engine.size)
        for peer in range(self.engine.size):
            nd.words(counts, 0)[peer] = self.rows_from(peer)
        return delivered, counts

    def _widen(self, joined: Array, widths: list[DType]) -> None:
        start = offset = 0
        for peer, dtype in enumerate(widths):
            end = start + self.rows_from(peer)
            slab = joined[(*[slice(None)] * self.axis, slice(start, end))]
            slab[...] = np.ndarray(slab.shape, dtype, self.output, offset)
            start, offset = end, offset + slab.size * dtype.itemsize

    def take_shape(self, array: Array) -> None:
        dims = nd.words(self.engine.scratch.dims, 0)
        self.dtype, self.ndim = nd.dtype(array), nd.ndim(array)
        for axis in range(self.ndim):
            dims[axis] = nd.dims(array)[axis]

    def release(self) -> None:
        Collective.release(self)
        self.shaped = self.joined = None


class Gather(Ragged):
    """To every rank, or to a root.

    Each rank announces its rows, and with a `stride` of 3 its dtype and row shape (`forms.py`).
    """

    def __init__(self) -> None:
        super().__init__()
        self.named_axis: Any = None  # for an empty list, which has only its peers' axes

    def announce(self) -> None:
        engine, rows = self.engine, nd.dims(self.shaped)[self.axis]
        sent, received = nd.words(engine.scratch.sent, 0), nd.words(engine.scratch.received, 0)
        sent[0] = rows
        if self.stride > 1:
            first = self.route.dtype_word + self.axis * forms.AXIS_UNIT
            sent[1] = 0 if self.source is forms.NOTHING else first
            sent[2] = forms.shape_word(self.shaped, self.axis)
        if not self.receives:  # it may hear no lengths at all, and then needs none
            for peer in range(engine.size):
                for word in range(self.stride):
                    received[peer * self.stride + word] = sent[word]
                received[peer * self.stride] = rows if peer == engine.rank else 0
        engine.scratch.header_layout.gathered(engine.size, engine.size, 8 * self.stride)

    def lay_out_own(self) -> None:
        engine = self.engine
        engine.scratch.layout.gathered(engine.size, engine.size, nd.nbytes(self.shaped))

    def lay_out(self) -> int:
        if self.stride > 1 and not forms.are_alike(self.engine):
            self._reconcile()
        engine, source = self.engine, self.shaped
        row, usual = arguments.row_length(source, self.axis), nd.itemsize(nd.dtype(source))
        engine.scratch.layout.open(engine.size)
        for peer in range(engine.size):
            itemsize = self.itemsize_from(peer, usual)
            engine.scratch.layout.lengths[peer] = self.rows_from(peer) * row * itemsize
        engine.scratch.layout.end_gathered()
        if self.receives:
            self.take_shape(source)
            self.place()
        return engine.scratch.layout.output_length

    def is_usual(self) -> bool:
        return self.named_axis is None and (self.stride == 1 or forms.are_alike(self.engine))

    def words_sent(self) -> int:
        return self.stride

    def works_in_place(self, view: Any, own_at: int) -> bool:
        if not (nd.is_array(view) and nd.is_array(self.source)):
            return False
        return nd.coincide(nd.span(view, own_at, nd.nbytes(self.source)), self.source)

    def _reconcile(self) -> None:
        engine, name = self.engine, self.route.signature.name
        records = engine.scratch.received.reshape(-1, 3).tolist()
        each = forms.reconcile(records, engine.rank, self.named_axis, name)
        if self.source is forms.NOTHING:
            own = each[engine.rank]
            self.source, self.axis = np.empty(own.shape, own.dtype), own.axis
            self.shaped = self.source
        if len({form.dtype for form in each}) > 1:
            self.widths = [form.dtype for form in each]


def gather(
    engine: Engine, name: str, array: Array, root: int, axis: Any, out: Any, counted: bool
) -> Gather:
    """gather and allgather of an array."""
    array = array if nd.ndim(array) else array.reshape(1)
    along = 0 if array is forms.NOTHING else arguments.axis_of(array, axis, "axis")
    source = arguments.operand(array)
    route = engine.router.along_axis(name, nd.dtype(source), root, along)
    call = system.new(Gather)
    call.bind(engine, route, source, along, out, counted)
    call.receives = name == "allgather" or engine.rank == root
    if route.loose is not None and forms.shape_word(source, along) >= 0:
        call.signature, call.stride = route.loose, 3
    if array is forms.NOTHING:
        call.named_axis = arguments.integer(axis, "axis")
    if source is not array:
        call.like = arguments.swapped(array)
    return call


def gather_bytes(
    engine: Engine, name: str, source: Any, root: int, sink: Buffer | None
) -> Collective:
    route = engine.router.along_axis(name, _BYTE, root, 0)
    return gather_into(engine, route, source, sink)


def gather_into(engine: Engine, route: Route, source: Any, sink: Buffer | None) -> Collective:
    """A rank with no `sink` gets nothing."""
    call = system.new(Gather)
    call.bind(engine, route, source, 0, None, False)
    call.sink, call.receives, call.is_bytes = sink, sink is not None, True
    call.view = None if sink is None else sink.view()
    return call


class Exchange(Ragged):
    """An alltoall. Each rank tells each the lengths of its part for it, along the axis of joining
    and along the axis of cutting, and the size of its longest part, with the width of its strings
    and whether its memory is mapped.
    """

    def cut(self, axis: int, counts: list[int] | None) -> None:
        self.cut_axis, self.counts, self.stride = axis, counts, 3
        self.row = arguments.row_length(self.shaped, axis) * nd.itemsize(nd.dtype(self.shaped))

    def _is_mapped(self) -> bool:
        """Whether its input is, or its output may be."""
        if self.axis or self.cut_axis or typemaps.is_mapped(self.view):
            return True
        is_packed = nd.is_array(self.source) and nd.is_packed(self.source)
        return not (is_packed and (self.target is None or nd.is_packed(self.target)))

    def is_usual(self) -> bool:
        return not self._is_mapped()

    def words_sent(self) -> int:
        return 3 * self.engine.size

    def rows_for(self, peer: int) -> int:
        if self.counts is not None:
            return self.counts[peer]
        return layout.part_length(nd.dims(self.shaped)[self.cut_axis], self.engine.size, peer)

    def announce(self) -> None:
        engine, sent, longest = self.engine, nd.words(self.engine.scratch.sent, 0), 0
        for peer in range(engine.size):
            rows = sent[3 * peer + 1] = self.rows_for(peer)
            sent[3 * peer] = rows if self.axis == self.cut_axis else nd.dims(self.shaped)[self.axis]
            longest = max(longest, rows * self.row)
        if self.cut_axis:
            rows_for_each = nd.words(engine.scratch.sent, 1)
            self.source = buffers.of_parts(
                self.shaped, self.cut_axis, rows_for_each, 3, engine.size
            )
        if self._is_mapped():
            longest |= _MAPPED
        if self.route.dtype_word:
            longest |= nd.itemsize(nd.dtype(self.shaped)) << _WIDTH_AT
        for peer in range(engine.size):
            sent[3 * peer + 2] = longest
        engine.scratch.header_layout.whole(engine.size, engine.size, 24)

    def _write_own_lengths(self) -> None:
        engine, sent = self.engine, nd.words(self.engine.scratch.sent, 0)
        engine.scratch.layout.open(engine.size)
        for peer in range(engine.size):
            engine.scratch.layout.lengths[peer] = sent[3 * peer + 1] * self.row

    def lay_out_own(self) -> None:
        self._write_own_lengths()
        self.engine.scratch.layout.end_whole()

    def lay_out(self) -> int:
        engine, received, longest = self.engine, nd.words(self.engine.scratch.received, 0), 0
        self.take_shape(self.shaped)
        if self.axis != self.cut_axis:
            self._require_same_cut()
            nd.words(engine.scratch.dims, 0)[self.cut_axis] = received[1]
        if self.route.dtype_word:
            self._take_widths()
        self.place()
        row = arguments.row_length(self.joined, self.axis) if self.sink is None else 1
        usual = nd.itemsize(self.dtype)
        self._write_own_lengths()
        for peer in range(engine.size):
            nbytes = received[3 * peer] * row * self.itemsize_from(peer, usual)
            engine.scratch.layout.lengths[engine.size + peer] = nbytes
            longest = max(longest, received[3 * peer + 2] & _MAPPED - 1)
            self.is_staged |= received[3 * peer + 2] & _MAPPED != 0
        engine.scratch.layout.exchanged(longest)
        return longest * engine.size

    def _take_widths(self) -> None:
        received, itemsizes = nd.words(self.engine.scratch.received, 0), []
        for peer in range(self.engine.size):
            itemsizes.append(received[3 * peer + 2] >> _WIDTH_AT)
        if len(set(itemsizes)) > 1:
            kind = self.dtype.kind
            self.widths = [np.dtype((kind, n // 4 if kind == "U" else n)) for n in itemsizes]

    def _require_same_cut(self) -> None:
        engine, received = self.engine, nd.words(self.engine.scratch.received, 0)
        for peer in range(engine.size):
            if received[3 * peer + 1] != received[1]:
                where = f"along axis {self.cut_axis} for rank {engine.rank}"
                said = {}
                for rank in range(engine.size):
                    said[rank] = f"alltoall cuts {received[3 * rank + 1]} {where}"
                raise DisagreementError(said)


def alltoall(
    engine: Engine, x: Any, counts: Any, axis: Any, join_axis: Any, out: Any, counted: bool
) -> Call:
    given = array = arguments.as_array(x, "x")
    cut = arguments.axis_of(array, axis, "axis")
    join = cut if join_axis is None else arguments.axis_of(array, join_axis, "join_axis")
    if not cut or arguments.swapped(array) is not None:
        array = arguments.operand(array)
    listed = None
    if counts is not None:
        listed = arguments.counts_for(engine.size, counts)
        arguments.require_total(listed, nd.dims(array)[cut])
    # An alltoall has no root, so the axis of joining takes its place.
    route = engine.router.alltoall(nd.dtype(array), cut_axis=cut, join_axis=join)
    call = system.new(Exchange)
    call.bind(engine, route, array, join, out, counted)
    call.like = arguments.swapped(given)
    call.cut(cut, listed)
    collective.heed_labels(call, x, 1 << cut)
    return call


def route_of_bytes(engine: Engine, name: str) -> Route:
    """For alltoall or alltoall_object."""
    dtype, axis = (_BYTE, 0) if name == "alltoall" else (None, None)
    return engine.router.along_axis(name, dtype, 0, axis)


def alltoall_bytes(
    engine: Engine, name: str, source: Any, lengths: list[int] | None, sink: Buffer
) -> Collective:
    call = system.new(Exchange)
    call.bind(engine, route_of_bytes(engine, name), source, 0, None, False)
    call.cut(0, lengths)
    call.sink, call.view, call.is_bytes = sink, sink.view(), True
    return call
