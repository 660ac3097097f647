# mypy: no-warn-return-any
"""Ghost plans: rows of a distributed array, picked by global index, as in PETSc's star forest."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, collective, inline
from pycoll._calls.collective import Collective
from pycoll._runtime import router
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array
from pycoll.collectives.neighbours import Neighbours
from pycoll.transport import buffers, typemaps
from pycoll.transport.core.reducer import QUIET, Reducer
from pycoll.transport.layout import Layout

_add = np.add


class Side:
    """The rows of one array that this rank's peers have a part in, grouped by peer."""

    def __init__(self, length: int, rows: Array, counts: Array) -> None:
        """`counts` has one for each rank."""
        self.length, self.rows = length, np.ascontiguousarray(rows, np.int64)
        self.peers = tuple(np.flatnonzero(counts).tolist())
        self.counts = counts[counts > 0].tolist()
        self._is_in_order = len(rows) == length and np.array_equal(rows, np.arange(length))
        self._typemap: Any = None  # the last one, since making it takes a pass over the rows
        self._row_nbytes = self._stride = 0

    def within(self, array: Any) -> Any:
        if self._is_in_order:
            return array
        row, stride = buffers.slab_of(array, 0, 1), nd.strides(array)[0]
        if not typemaps.is_run(row):
            return buffers.within(array, 0, typemaps.indexed(self.rows, stride, row))
        if self._typemap is None or row.nbytes != self._row_nbytes or stride != self._stride:
            self._typemap = typemaps.indexed(self.rows, stride, row)
            self._row_nbytes, self._stride = row.nbytes, stride
        return buffers.within(array, 0, self._typemap)


class Forest:
    """One rank's part of a plan."""

    def __init__(self, owned: Side, ghosts: Side, most_peers: int, number: int) -> None:
        self.owned, self.ghosts, name = owned, ghosts, f"plan from call {number}"
        self.forward = Neighbours(owned.peers, ghosts.peers, most_peers, name)
        self.reverse = Neighbours(ghosts.peers, owned.peers, most_peers, name)
        self.bound: list[Any] = []  # its calls' bound plans


# Making a plan.


def examine(n: Any, indices: Any) -> tuple[Array, tuple[int, int, int]]:
    """The indices, and what every rank must know: `n`, and the least and greatest of them."""
    length, array = arguments.integer(n, "n"), arguments.as_array(indices, "indices")
    if length < 0:
        raise ValueError(f"a rank cannot own {length} rows")
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        found = f"{array.dtype}{list(array.shape)}"
        raise TypeError(f"indices must be a vector of integers, not {found}")
    return array, (length, int(array.min()), int(array.max())) if array.size else (length, 0, -1)


def starts_of(claims: list[tuple[int, int, int]]) -> Array:
    """Each rank's first row, and then the total."""
    starts = np.cumsum([0, *[claim[0] for claim in claims]], dtype=np.int64)
    total = int(starts[-1])
    for rank, (_, least, greatest) in enumerate(claims):
        if least < 0 or greatest >= total:
            raise ValueError(
                f"index {least if least < 0 else greatest}, which rank {rank} gave, is out of "
                f"range: the ranks own {total} rows"
            )
    return starts


def group(indices: Array, starts: Array) -> tuple[Side, Array, Array]:
    """By owner. Also gives them as their owners number them, and how many each rank owns."""
    wanted = indices.astype(np.int64)
    owners = starts.searchsorted(wanted, "right") - 1
    order, counts = owners.argsort(kind="stable"), np.bincount(owners, minlength=len(starts) - 1)
    return Side(len(wanted), order, counts), (wanted - starts[owners])[order], counts


# Using one.


class Exchange(Collective):
    def bind(self, engine: Engine, route: Route, array: Array, out: Any) -> None:
        self.open(engine, route, out)
        self.signed, self.omitted = array, 1
        self.row_nbytes = arguments.row_length(array, 0) * nd.itemsize(nd.dtype(array))
        self.rows: Any = None  # those that come

    def connect(self, sending: Side, receiving: Side) -> None:
        self.sending, self.receiving = sending, receiving
        self.source = sending.within(self.signed)

    def lay_out(self, layout: Layout) -> None:
        blocks = self.route.program_at(0).blocks
        layout.among(blocks, self.sending.counts, self.receiving.counts, self.row_nbytes)

    def remember(self, forest: Forest, name: str, op: Any) -> None:
        array: Any = self.signed
        rows, route = self.rows, self.route
        if nd.is_simple(array) and nd.is_packed(rows) and not route.own:
            bound = inline.remember_rows(
                forest.bound, self.engine, name, op, route, array, self.source, self.output
            )
            if bound is not None:
                bound.gives(nd.dtype(array), nd.ndim(rows), nd.dims(rows), True)
                self.lay_out(bound.layout)

    def advance(self) -> bool:
        engine = self.engine
        if self.phase == collective.START:
            program, layout = self.route.program_at(0), engine.scratch.layout
            self.lay_out(layout)
            engine.executor.start(program, layout, self.source, self.output, 0)
            self.phase = collective.DATA
        if not engine.executor.run():
            return False
        self.value = self.conclude()
        return True

    def conclude(self) -> Any:
        return self.deliver(self.rows)

    def release(self) -> None:
        Collective.release(self)
        self.rows = None


class Reverse(Exchange):
    """The rows are folded once all have come, since slices from several ranks come in turn."""

    def __init__(self) -> None:
        super().__init__()
        self.op: Any = None

    def conclude(self) -> Any:
        try:
            _fold(self.route, self.op, self.target, self.receiving.rows, self.rows)
        except Exception as error:  # all data has moved, so the communicator is none the worse
            raise LateError(error) from None
        return self.out

    def release(self) -> None:
        Exchange.release(self)
        self.op = None


def _fold(route: Route, op: Any, into: Array, indices: Array, rows: Array) -> None:
    if route.function is _add and nd.is_packed(into) and arguments.has_dtype(into, nd.dtype(rows)):
        if typemaps.add_at(into, indices, rows):
            return
    if route.own:
        _fold_in_rounds(router.reducer_for(route, op, into.shape[1:]), into, indices, rows)
    else:
        QUIET.copy().run(route.function.at, into, indices, rows)


def _fold_in_rounds(reducer: Reducer, into: Array, indices: Array, rows: Array) -> None:
    """`ufunc.at` for any function. A round takes the first of each index that is left.

    One that is not elementwise gets one row at a time.
    """
    left = np.arange(len(indices) if rows.size else 0)
    while len(left):
        ready = left if reducer.shape is None else left[:1]
        places, first = np.unique(indices[ready], return_index=True)
        values = rows[left[first]]
        folded = reducer.combine(into[places].reshape(-1), values.reshape(-1))
        into[places] = folded.reshape(values.shape)
        left = np.delete(left, first) if ready is left else left[1:]


def _rows(x: Any, name: str, side: Side, what: str) -> Array:
    array = arguments.as_array(x, name)
    if not nd.ndim(array) or nd.dims(array)[0] != side.length:
        raise ValueError(f"{name} has shape {array.shape}, but this rank has {side.length} {what}")
    return array


def _native(array: Array) -> Array:
    return array if arguments.swapped(array) is None else arguments.plain(array)


def _shape_like(array: Array, rows: int) -> Array:
    shape = nd.zero_words(nd.ndim(array))
    for axis in range(nd.ndim(array)):
        nd.words(shape, 0)[axis] = nd.dims(array)[axis] if axis else rows
    return shape


def forward(engine: Engine, forest: Forest, owned: Any, out: Any) -> Call:
    given = _rows(owned, "owned", forest.owned, "rows of its own")
    array, call = _native(given), system.new(Exchange)
    dtype, ndim, shape = nd.dtype(array), nd.ndim(array), _shape_like(array, forest.ghosts.length)
    route = engine.router.among_neighbours("forward", dtype, router.NO_OP, forest.forward)
    call.bind(engine, route, array, out)
    if call.target is not None:
        if (error := arguments.misfit(call.target, dtype, ndim, nd.words(shape, 0))) is not None:
            raise error
    call.like = arguments.swapped(given)
    call.rows = arguments.place(call.target, dtype, ndim, nd.words(shape, 0), array)
    call.connect(forest.owned, forest.ghosts)
    call.output = forest.ghosts.within(call.rows)
    collective.heed_labels(call, owned, 1)
    call.remember(forest, "forward", None)
    return call


def reverse(engine: Engine, forest: Forest, values: Any, into: Any, op: Any) -> Call:
    target = arguments.target_of(into, "into")
    if target is None:
        raise TypeError("into must be an array to write into, not None")
    if type(values) is list and not values and nd.ndim(target):  # it has no dtype of its own
        values = target[:0]
    array, call = _native(_rows(values, "values", forest.ghosts, "ghosts")), system.new(Reverse)
    dtype, ndim, shape = nd.dtype(array), nd.ndim(array), _shape_like(array, forest.owned.length)
    if arguments.misfit(target, dtype, ndim, nd.words(shape, 0)) is not None:
        raise ValueError(
            f"into is {target.dtype}{list(target.shape)}, but this rank's own rows of these values "
            f"are {dtype}{shape.tolist()}"
        )
    route = engine.router.among_neighbours("reverse", dtype, op, forest.reverse)
    call.bind(engine, route, array, into)
    nd.words(shape, 0)[0] = nd.size(forest.owned.rows)
    call.rows = call.output = nd.empty(dtype, ndim, nd.words(shape, 0))
    call.op = op
    call.connect(forest.ghosts, forest.owned)
    collective.heed_labels(call, values, 1)
    call.remember(forest, "reverse", op)
    return call


def repeat_reverse(engine: Engine, forest: Forest, values: Any, into: Any, op: Any) -> bool:
    """A blocking `reverse`, if it can run inline."""
    if not (nd.is_array(values) and nd.is_simple(into) and nd.is_writable(into)):
        return False
    dtype, ndim = nd.dtype(values), nd.ndim(values)
    if nd.dtype(into) is not dtype or nd.ndim(into) != ndim:
        return False
    for axis in range(ndim):
        if nd.dims(into)[axis] != (nd.dims(values)[axis] if axis else forest.owned.length):
            return False
    rows = inline.repeat_rows(forest.bound, engine, "reverse", op, values, None, True)
    if rows is inline.MISSED:
        return False
    route = engine.router.among_neighbours("reverse", dtype, op, forest.reverse)
    _fold(route, op, into, forest.owned.rows, rows)
    return True
