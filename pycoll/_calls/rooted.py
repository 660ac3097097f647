# mypy: no-warn-return-any
"""scatter and bcast. Only the root knows what is coming, so its header goes first.

Every rank remembers each root's last header. A repeat is not sent: the data comes at once, under a
signature that says so.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from pycoll._calls import arguments, collective, inline
from pycoll._calls.collective import Collective
from pycoll._faults.control import DisagreementError
from pycoll._runtime import header
from pycoll._runtime.call import LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.header import Header
from pycoll._runtime.router import Route
from pycoll._system import stacks
from pycoll._util import dtypes, labels, system
from pycoll._util import ndarrays as nd
from pycoll._util.interrupts import is_interrupt
from pycoll._util.labels import Labels
from pycoll._util.text import at_site, who_said_what
from pycoll.errors import PeerError
from pycoll.transport import buffers, layout, typemaps
from pycoll.transport.buffers import Buffer
from pycoll.transport.core.executor import Program
from pycoll.transport.layout import Layout
from pycoll.transport.typemaps import Mapped

_BYTE = np.dtype(np.uint8)
_SPARE = -1  # the index of the header that a root writes into
_AWAIT_ROOT, _TOKEN = 10, 11  # phases beside those of `collective`


class Refusal(NamedTuple):
    """The peers cannot see a mistake in the root's input, so its header tells them.

    That way every rank raises, and the communicator stays usable.
    """

    kind: str
    text: str
    lacks_input: bool
    counts: list[int] | None
    rows: int | None  # if the counts do not add up to them
    site: str


class FromRoot(Collective):
    """A scatter `cuts` the root's input, and a bcast does not."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: list[int] | None = None
        self.nbytes = 0  # of this rank's result
        self.described: Any = None  # on the root, the array that the header describes
        self.held: Any = None  # or the value that it holds
        self.labels: Labels | None = None  # on the root, those of its input
        self.objection: ValueError | None = None  # to `out`, which is raised once all has moved

    def bind(self, engine: Engine, route: Route, root: int, x: Any, out: Any, cuts: bool) -> None:
        self.open(engine, route, out)
        self.root, self.given, self.cuts = root, x, cuts
        self.axis: Any = 0

    def offer(self) -> None:
        """The root's part in checking arguments."""
        try:
            self.examine()
        except Exception as error:  # pickling runs the objects' own code
            if is_interrupt(error):
                raise
            rows = None
            if self.described is not None and self.counts is not None:
                rows = self.described.shape[self.axis]
            self.refusal, self.described = error, None
            kind, lacks_input = type(error).__name__, self.given is None
            self.held = Refusal(kind, str(error), lacks_input, self.counts, rows, stacks.here())

    def examine(self) -> None:
        x = self.given
        if not nd.is_array(x):
            if isinstance(x, (Buffer, Mapped)):
                self._take_bytes(x)
                return
            if x is None:
                raise TypeError("the root gave no input: x is None")
            if not self.cuts and (arguments.is_number(x) or isinstance(x, str)):
                if nd.is_scalar(x):
                    arguments.as_array(x, "x")
                self.held = x
                return
        array = arguments.as_array(x, "x")
        axis = arguments.axis_of(array, self.axis, "axis") if self.cuts else 0
        self.described, self.axis = array, axis
        if array is not x and (found := arguments.labels_of(x)):
            self.labels = labels.without_axes(found, 1 << self.axis if self.cuts else 0) or None
        if self.counts is not None:
            arguments.require_total(self.counts, nd.dims(array)[axis])
        array, size = array if nd.is_simple(array) else arguments.operand(array), self.engine.size
        if not axis:
            self.source = buffers.of(array)
            return
        table = nd.zero_words(size)
        rows = nd.words(table, 0)
        for peer in range(size):
            even = layout.part_length(nd.dims(array)[axis], size, peer)
            rows[peer] = even if self.counts is None else self.counts[peer]
        self.source = buffers.of_parts(array, axis, rows, 1, size)

    def _take_bytes(self, x: Any) -> None:
        if isinstance(x, Buffer):
            data = x
            x, self.counts = data.read(), data.lengths()
        self.source, self.described = x, x if nd.is_array(x) else nd.blank(typemaps.nbytes(x))

    def advance(self) -> bool:
        executor = self.engine.executor
        if self.phase == collective.START:
            self.header = self._header_of(self.root)
            if self.engine.rank == self.root:
                self._send_header()
            else:
                self.phase = _AWAIT_ROOT
        if self.phase == _AWAIT_ROOT and not self._hear_from_root():
            return False
        while executor.run():
            if self.phase == collective.DATA:
                if self.objection is not None:
                    raise LateError(self.objection)
                if self.sink is None:
                    self.value = self.deliver(self.output)
                elif self.output is not self.target:
                    self.value = self.pour(self.sink, [nd.nbytes(self.output)])
                return True
            if self.phase == _TOKEN or not self._start_next():
                if self.out_labels and (error := labels.objection(None, self.out_labels, "out")):
                    raise LateError(error)
                self.value = arguments.deliver_scalar(self.held, self.target, self.out)
                return True
        return False

    def _hear_from_root(self) -> bool:
        """A header and a repeat's data may come by way of different ranks."""
        executor, sender = self.engine.executor, self.route.header.sources[0]
        found, repeat = executor.peek(sender), executor.signature ^ inline.REPEAT
        if found != repeat and found != executor.signature and self._may_repeat():
            other = self._program_for(self._row_nbytes()).sources[0]
            if other != sender:  # so that was nothing, or it belongs to a later call
                found = repeat if executor.peek(other) == repeat else -1
        if found == repeat:
            self._start_data(True)
        elif found >= 0:
            self._start_header()
        return found >= 0

    def _may_repeat(self) -> bool:
        known = self.header
        return known.dtype is not None and known.is_array() and (known.ndim > 0 or not self.cuts)

    def _row_nbytes(self) -> int:
        """For a bcast, the whole array is one row."""
        known = self.header
        row = nd.itemsize(known.dtype)
        for axis in range(known.ndim):
            row *= 1 if self.cuts and axis == known.axis else known.dims[axis]
        return row

    def _program_for(self, row: int) -> Program:
        known = self.header
        program = self.route.program(row * known.dims[known.axis] if self.cuts else row)
        return program.staged() if known.is_mapped else program

    def awaited_peers(self) -> Collection[int]:
        return self.route.header.sources[:1] if self.phase == _AWAIT_ROOT else ()

    def own_nbytes(self) -> int:
        return self.nbytes

    def _header_of(self, key: int) -> Header:
        found = self.engine.scratch.headers[key]
        if found is None:
            found = self.engine.scratch.headers[key] = Header(self.engine.size)
        return found

    def _send_header(self) -> None:
        fresh = self._header_of(_SPARE)
        if self.described is None:
            fresh.hold(self.held)
        else:
            fresh.describe(self.described, self.axis, self.counts, self.labels)
            if typemaps.is_mapped(self.source):
                fresh.note_mapped()
            if fresh.equals(self.header):
                self._start_data(True)
                return
        self.engine.scratch.headers[_SPARE], self.engine.scratch.headers[self.root] = (
            self.header,
            fresh,
        )
        self.header = fresh
        self._start_header()

    def _start_header(self) -> None:
        engine, memory = self.engine, self.header.memory
        engine.scratch.header_layout.whole(1, 8 * header.SHORT_WORDS, 1)
        engine.executor.start(self.route.header, engine.scratch.header_layout, memory, memory, 0)
        engine.scratch.headers_seen += 1
        self.phase = collective.HEADER

    def _start_next(self) -> bool:
        """After a part of the header. False if the value has come in it, and that is all."""
        self.header.open()
        if self.phase == collective.HEADER and self.header.count > header.SHORT_WORDS:
            rest = self.header.memory[header.SHORT_WORDS : self.header.count]
            self._start_bcast(rest, "header", collective.MORE_HEADER)
            return True
        if self.engine.rank != self.root:
            self.header.parse()
        if self.header.is_array():
            self._start_data(False)
            return True
        if self.engine.rank != self.root:
            self.held = self.header.value()
        if type(self.held) is Refusal:
            raise LateError(self.refusal or self._share_of(self.held))
        if self.engine.is_timed():  # headers take no injected time, so charge for a token
            self._start_bcast(nd.zero_words(1), "scalars", _TOKEN)
        return self.engine.is_timed()

    def _start_bcast(self, data: Any, content: str, phase: int) -> None:
        engine = self.engine
        route = engine.router.bcast(self.root, content)
        program = route.program(nd.nbytes(data))
        engine.scratch.header_layout.whole(program.blocks, nd.nbytes(data), 1)
        engine.executor.start(program, engine.scratch.header_layout, data, data, 0)
        self.phase = phase

    def _start_data(self, is_repeat: bool) -> None:
        engine, known, source, target = self.engine, self.header, self.described, self.target
        if self.cuts and engine.rank != self.root and (self.counts is not None or self.axis):
            self._require_agreement()
        if self.out_labels is not None:
            self.objection = labels.objection(known.labels(), self.out_labels, "out")
            target = target if self.objection is None else None
        # The root's own dtype may have been renamed since its header was last sent.
        given = known.dtype if self.described is None else nd.dtype(self.described)
        dtype, dims = arguments.native(given), nd.words(engine.scratch.dims, 0)
        if dtype is not given:
            self.like = given
        for axis in range(known.ndim):
            dims[axis] = known.dims[axis]
        row = self._row_nbytes()
        program = self._program_for(row)
        self._lay_out(engine.scratch.layout, program, row)
        if self.cuts:
            dims[known.axis] = _rows_for(known, engine.size, engine.rank)
        elif source is not None and target is not None and nd.coincide(target, source):
            source = None  # so that it may work in place
        self.nbytes = row * dims[known.axis] if self.cuts else row
        if self.view is not None and self._fits_view(self.nbytes):
            self.output = self.target = self.view
        else:
            self.output = arguments.place(target, dtype, known.ndim, dims, source)
        if is_repeat:
            if self.output is not target or dtypes.are_same(nd.dtype(target), dtype):
                self.remember(program, row)  # whose results take the output's dtype
            engine.executor.signature ^= inline.REPEAT
        is_in_place = source is None and self.source is not None and self.output is target
        output = self.source if is_in_place else self.output  # one map, so that no copy is made
        engine.executor.start(program, engine.scratch.layout, self.source, output, 0)
        self.phase = collective.DATA

    def _fits_view(self, nbytes: int) -> bool:
        if typemaps.nbytes(self.view) != nbytes:
            return False
        if self.source is None or self.source is self.view or self.sink is None:
            return True
        return self.sink.is_apart(self.view, self.source)

    def _lay_out(self, blocks: Layout, program: Program, row: int) -> None:
        known, size = self.header, self.engine.size
        if not self.cuts:
            blocks.whole(program.blocks, row, 1)
        elif known.form == header.ARRAY:
            blocks.scattered(size, known.dims[known.axis], row)
        else:
            blocks.open(size)
            for peer in range(size):
                blocks.lengths[peer] = _rows_for(known, size, peer) * row
            blocks.end_scattered()

    def remember(self, program: Program, row: int) -> None:
        engine, known, output = self.engine, self.header, self.output
        if self.like is not None or known.axis or self.labels:
            return
        if known.is_mapped or self.view is not None:
            return
        name, ndim = self.route.signature.name, known.ndim
        if self.signature is not self.route.signature:
            return  # the door tries no such call inline
        bound = inline.remember(
            engine, name, None, self.root, self.route, program, self.source, ndim
        )
        if bound is not None:
            self._lay_out(bound.layout, program, row)
            bound.gives(nd.dtype(output), ndim, nd.dims(output), True)
            bound.in_place, bound.counts = not self.cuts, self.counts
            bound.headers_seen = engine.scratch.headers_seen

    def _require_agreement(self) -> None:
        """Only the root need give `counts` and `axis`, but a rank that does must be right."""
        engine, root, axis = self.engine, self.root, self.header.axis
        rows = [_rows_for(self.header, engine.size, peer) for peer in range(engine.size)]
        counts = rows if self.counts is None else self.counts
        if counts != rows or self.axis not in (0, axis, axis - self.header.ndim):
            said = {
                root: f"scatter(root={root}, counts={rows}, axis={axis})",
                engine.rank: f"scatter(root={root}, counts={counts}, axis={self.axis})",
            }
            raise DisagreementError(said)

    def _share_of(self, refusal: Refusal) -> Exception:
        """This rank's error: its own if it made the root's mistake, else a `PeerError`."""
        try:
            if (
                refusal.rows is not None
                and self.counts is not None
                and self.counts == refusal.counts
            ):
                arguments.require_total(self.counts, refusal.rows)
            self.examine()
        except Exception as own:
            # Off the root, the TypeError for an `x` of `None` is usually no mistake at all.
            is_like = type(own) is not TypeError or (self.given is None) == refusal.lacks_input
            if (is_like and type(own).__name__ == refusal.kind) or is_interrupt(own):
                return own
        assert self.signature is not None
        text = f"rank {self.root} refused {self.signature.name}: {refusal.kind}: {refusal.text}"
        said = self.engine.faults.whereabouts.of_call(self.number)
        said[self.root] = at_site(f"raised {refusal.kind}", refusal.site)
        return PeerError(f"{text}\n{who_said_what(said)}", self.root)

    def release(self) -> None:
        Collective.release(self)
        self.given = self.described = self.held = None


def _rows_for(known: Header, size: int, peer: int) -> int:
    if known.form == header.SPLIT_ARRAY:
        return known.dims[known.ndim + peer]
    return layout.part_length(known.dims[known.axis], size, peer)


def from_root(
    engine: Engine,
    name: str,
    x: Any,
    root: Any,
    counts: Any,
    axis: Any,
    out: Any,
    sink: Buffer | None,
) -> FromRoot:
    """`x` may be a buffer or mapped. With a `sink`, `out` is where that lies."""
    rank, call = arguments.rank_in(engine.size, root, "root"), system.new(FromRoot)
    route = engine.router.untyped(name, rank)
    if isinstance(out, Mapped) or isinstance(x, Mapped):
        call.view, out = out, None
    call.bind(engine, route, rank, x, out, name == "scatter" or name == "scatter_object")
    call.axis, call.sink = arguments.integer(axis, "axis"), sink
    if counts is not None:
        call.counts = arguments.counts_for(engine.size, counts)
    if engine.rank == rank:
        call.offer()
    return call
