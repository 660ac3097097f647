"""Without the compiled core no call runs inline. `repeats.pyx` has the same interface."""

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


def run(engine: Engine, name: str, op: Any, root: int, x: Any, out: Any, blocking: bool) -> Any:
    """Make the call if it repeats one: returns its result or its request, or else `MISSED`."""
    return MISSED


def exchange(engine: Engine, route: Route, blocking: bool) -> bool:
    """Once it is clear, begin a call by exchanging the engine's records. True if that is over."""
    return False


def is_clear(engine: Engine) -> bool:
    """Whether a call may run inline: it needs no turn, check, chore, record or delay."""
    return False
