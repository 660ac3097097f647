"""Without the compiled core no call runs inline. `inline.pyx` has the same interface."""

from __future__ import annotations

from typing import Any

from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util.ndarrays import DType, Words
from pycoll.transport.core.executor import Program
from pycoll.transport.layout import Layout

MISSED = object()
REPEAT = 1  # flips a bit of the signature, to say that a root's header is as before


class Bound:
    """A call's plan, bound to the dtypes and shapes of its arrays."""

    layout: Layout
    in_place: bool  # its output may be its input
    takes_placeholder: bool  # it has no output, and `out` may be any empty array
    headers_seen: int  # if it holds only while the roots' headers stay as they are

    def gives(self, dtype: DType, ndim: int, dims: Words, receives: bool) -> None:
        """What `out` must be like, and whether this rank gets a result."""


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


# Each of these gives `MISSED` if the door has to build the call after all. By then a collective may
# have its number (`queue.begun`), and its object goes on from there.


def repeat(engine: Engine, name: str, op: Any, root: int, x: Any, out: Any, blocking: bool) -> Any:
    """Make a call that repeats one: returns its result or its request."""
    return MISSED


def repeat_rows(
    slots: list[Any], engine: Engine, name: str, op: Any, x: Any, out: Any, blocking: bool
) -> Any:
    """`repeat`, for what `remember_rows` has kept."""
    return MISSED


def exchange(engine: Engine, route: Route, x: Any, blocking: bool) -> Any:
    """Give every rank a scalar. If all are of one type, their records are then in the scratch."""
    return MISSED


def send(engine: Engine, x: Any, peer: int, tag: int) -> Any:
    """Send an array that the pipe has room for."""
    return MISSED
