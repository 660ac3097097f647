"""Without the compiled core no call runs inline. `inline.pyx` has the same interface."""

from __future__ import annotations

from typing import Any

from pycoll._faults.calllog import Signature
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util.ndarrays import Array, DType, Words
from pycoll.transport.buffers import Buffer
from pycoll.transport.core.executor import Program
from pycoll.transport.layout import Layout
from pycoll.transport.typemaps import TypeMap

MISSED = object()
BYTES = object()  # in place of an op, for a call that knows no dtype or shape
REPEAT = 1  # flips a bit of the signature, to say that a root's header is as before


class Bound:
    """A call's plan, bound to the dtypes and shapes of its arrays."""

    layout: Layout
    in_place: bool  # its output may be its input
    takes_placeholder: bool  # it has no output, and `out` may be any empty array
    headers_seen: int  # if it holds only while the roots' headers stay as they are
    counts: Any  # a list, if the call was given any; for a halo, its other arguments
    own_at: int  # the byte at which this rank's part starts: in a gather's output, or a halo's edge
    # A halo has a chain of these, one for each axis. `face` is the hash of a face's shape.
    next: Bound | None
    program: Program
    axis: int
    face: int
    is_mapped: bool
    source_map: TypeMap | None
    output_map: TypeMap | None

    def gives(self, dtype: DType, ndim: int, dims: Words, receives: bool) -> None:
        """What `out` must be like, and whether this rank gets a result."""

    def keep_header(self, engine: Engine, route: Route, stride: int, sent_words: int) -> None:
        """Copy the lengths and layout of a gather or an alltoall out of the engine's scratch."""


def remember(
    engine: Engine,
    name: str,
    op: Any,
    root: int,
    route: Route,
    program: Program,
    source: Any,
    ndim: int,
) -> Bound | None:
    """A place for a call's plan, if it could run inline. The caller fills in the rest."""
    return None


def remember_rows(
    slots: list[Any],
    engine: Engine,
    name: str,
    op: Any,
    route: Route,
    array: Any,
    source: Any,
    output: Any,
) -> Bound | None:
    """`remember`, in a list that the caller keeps, for an array whose length is this rank's own.

    `source` and `output` are packed arrays, or are mapped from the start of such.
    """
    return None


def remember_ragged(
    engine: Engine, signature: Signature, op: Any, root: int, program: Program, source: Array
) -> Bound | None:
    """`remember`, for a gather or an alltoall along the first axis. `op` is `None` or `BYTES`."""
    return None


def remember_halo(engine: Engine, signature: Signature, u: Array, omitted: int) -> Bound | None:
    """`remember`, for the head of a halo's chain."""
    return None


# Each of these gives `MISSED` if the door has to build the call after all. By then a collective may
# have its number (`queue.begun`), and its object goes on from there.


def repeat(engine: Engine, name: str, op: Any, root: int, x: Any, out: Any, blocking: bool) -> Any:
    """Make a call that repeats one: returns its result or its request."""
    return MISSED


def repeat_cut(
    engine: Engine, name: str, op: Any, root: int, x: Any, counts: Any, out: Any, blocking: bool
) -> Any:
    """`repeat`, for a call that takes counts."""
    return MISSED


def repeat_ragged(
    engine: Engine,
    name: str,
    root: int,
    x: Array,
    counts: Any,
    out: Any,
    counted: bool,
    blocking: bool,
) -> Any:
    """`repeat`, for a gather or an alltoall. It misses if a peer's length has changed."""
    return MISSED


def repeat_bytes(
    engine: Engine, name: str, root: int, x: Any, sent: Buffer | None, into: Buffer | None
) -> Any:
    """The same, blocking, into a buffer. `x` has the bytes to send: in an alltoall, of `sent`."""
    return MISSED


def repeat_pickles(engine: Engine, route: Route, x: Array, lengths: list[int] | None) -> Any:
    """The same, blocking, of bytes. It gives those that have come and their lengths, or `None`s.

    The list of lengths must not be changed.
    """
    return MISSED


def repeat_halo(
    engine: Engine, u: Any, dims: Any, width: Any, periodic: Any, blocking: bool
) -> Any:
    return MISSED


def repeat_rows(
    slots: list[Any], engine: Engine, name: str, op: Any, x: Any, out: Any, blocking: bool
) -> Any:
    """`repeat`, for what `remember_rows` has kept."""
    return MISSED


def exchange(engine: Engine, route: Route, x: Any, blocking: bool) -> Any:
    """Send a scalar's record. If all that come are of its type, they are then in the scratch."""
    return MISSED


def send(engine: Engine, x: Any, peer: int, tag: int) -> Any:
    """Send a number, a packed array or a pickle in band, if the pipe has room for it."""
    return MISSED


def receive(engine: Engine, source: Any, tag: Any, out: Any, with_status: bool) -> Any:
    """Receive such a message, if it is short, is the next, and comes at once."""
    return MISSED
