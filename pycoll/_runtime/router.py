# mypy: no-warn-return-any
"""From a call to its signature and programs. Nothing is decided here: the planner's answers are
remembered, so that a repeated call runs no Python.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal

import numpy as np

from pycoll import ops
from pycoll._faults.calllog import Signature
from pycoll._util import dtypes, system
from pycoll._util import ndarrays as nd
from pycoll.ops import Op, Operation
from pycoll.transport.core.executor import Program
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.mpi import ops as mpi_ops

# Of a reduction's plan: each rank folds its own input; rank 0 has an initial value; neither.
Variant = Literal["chain", "initial"] | None

_RECENT, _CACHED = 256, 2048
_operations: dict[object, Operation] = {}
_ufunc, _is_pure, _is_from_python = np.ufunc, ops.is_pure, ops.is_from_python


class Route:
    """What all calls of one name, dtype, op and root share."""

    def __init__(
        self,
        signature: Signature,
        make_program: Callable[[int], Program] | None = None,
        *,
        header: Program | None = None,
        sends_ahead: bool = False,
        operation: Operation | None = None,
        reducer: Reducer | None = None,
        folded: int = 0,
    ) -> None:
        self.signature = signature
        self.loose: Signature | None = None  # for a gather whose ranks compare `dtype_word` instead
        self.dtype_word = 0  # for an alltoall, only of strings, whose widths may differ
        self.header: Any = header  # moves the shapes, lengths or scalars
        self.sends_ahead = sends_ahead  # size changes no message, so data may follow its length
        self.operation: Any = operation
        self.reducer: Any = reducer
        self.own = operation is not None and operation.own
        self.has_identity = reducer is not None and reducer.reduction.identity is not None
        self.function: Any = operation and operation.function
        self.is_mean = operation is not None and operation.name == "mean"
        self.folded = folded  # how many ranks' inputs this rank's result has; -1 if it gets none
        # Every rank gets the one result, but their ops may differ, so all must take rank 0's.
        self.may_diverge = False
        self.is_rooted = False  # of a gather of any kind: only the root gets the parts
        self.root = 0  # of that
        # For scalars: how many ranks' come to this one, from rank 0 on; and unless all ranks get
        # this one's, those that do.
        self.heard = 0
        self.listeners: tuple[int, ...] | None = None
        self.identity: Any = None  # as a scalar, once that has been worked out
        self.closing_bcast: Any = None  # the program for that, by size class, where one is needed
        self._make_program: Any = make_program
        self._programs: list[Any] = [None] * 65

    def program(self, nbytes: int) -> Program:
        """The program for this size's class, as `selection.size_class` defines it."""
        return self.program_at(system.bit_length(max(nbytes - 1, 0)))

    def program_at(self, index: int) -> Program:
        program = self._programs[index]
        if program is None:
            program = self._programs[index] = self._make_program(index)
        return program


class _Recent:
    def __init__(
        self, name: str, dtype: Any, op: object, root: int, detail: object, route: Route
    ) -> None:
        self.name, self.dtype, self.op, self.detail = name, dtype, op, detail
        self.root, self.route = root, route
        self.names = None if dtype is None else dtypes.names_in(dtype)


class Router:
    """Communicators with the same ranks' layout and settings share one."""

    def __init__(self, planner: Any) -> None:
        self.planner = planner
        self._routes: dict[object, Route] = {}
        self._recent: list[_Recent | None] = [None] * _RECENT  # by the arguments' addresses

    # Each raises what the planner raises for arguments that make no sense.

    def untyped(self, name: str, root: int) -> Route:
        """For scalars or objects, or where only the root knows the dtype."""
        return self._route(name, None, NO_OP, root, None)

    def untyped_with(self, name: str, op_name: str | None, root: int) -> Route:
        """The same, where a front end folds the values. Ranks must agree on its op's name."""
        return self._route(name, None, NO_OP, root, op_name)

    def meeting(self, name: str) -> Route:
        """A barrier that is pycoll's own, so that it takes no modelled time."""
        return self._route(name, None, NO_OP, 0, "meeting")

    def bcast(self, root: int, content: str) -> Route:
        return self._route("bcast", None, NO_OP, root, content)

    def along_axis(self, name: str, dtype: Any, root: int, axis: int | None) -> Route:
        return self._route(name, dtype, NO_OP, root, axis)

    def alltoall(self, dtype: Any, cut_axis: int, join_axis: int) -> Route:
        return self._route("alltoall", dtype, NO_OP, join_axis, cut_axis)

    def halo(self, dtype: Any, grid: object) -> Route:
        return self._route("halo", dtype, NO_OP, 0, grid)

    def among_neighbours(self, name: str, dtype: Any, op: object, neighbours: object) -> Route:
        return self._route(name, dtype, op, 0, neighbours)

    def reduction(
        self, name: str, dtype: Any, op: object, root: int, variant: Variant = None
    ) -> Route:
        """A `dtype` of `None` is for scalars and objects."""
        return self._route(name, dtype, op, root, variant)

    def reduce_scatter(self, dtype: Any, op: object, counts: tuple[int, ...] | None) -> Route:
        return self._route("reduce_scatter", dtype, op, 0, counts)

    def _route(self, name: str, dtype: Any, op: object, root: int, detail: object) -> Route:
        slot = system.hash_ids(name, dtype, op, detail, root) & _RECENT - 1
        recent = self._recent[slot]
        if recent is not None and recent.name is name and recent.dtype is dtype:
            if recent.op is op and recent.root == root and recent.detail is detail:
                if recent.names is None or dtypes.are_unchanged(recent.names):
                    return recent.route
        return self._look_up(name, dtype, op, root, detail, slot)

    def _look_up(
        self, name: str, dtype: Any, op: object, root: int, detail: object, slot: int
    ) -> Route:
        operation = None if op is NO_OP else operation_of(op)
        key = (name, None if dtype is None else dtypes.key_of(dtype), operation, root, detail)
        route = self._routes.get(key)
        if route is None:
            private = None if dtype is None else nd.unshared(dtype)
            route = self.planner.route(name, private, operation, root, detail)
            if len(self._routes) >= _CACHED:
                self._routes.clear()
            self._routes[key] = route
        if not (route.own or type(detail) is tuple):  # never hold the user's function
            self._recent[slot] = _Recent(name, dtype, op, root, detail, route)
        return route


NO_OP = object()


def operation_of(op: Any) -> Operation:
    key: object
    if type(op) is str or (type(op) is _ufunc and not (op.ntypes == 1 and _is_from_python(op))):
        key = op
    elif type(op) is _ufunc:
        key = (_key_of(op), op.nin, op.nout, op.identity is None, _ufunc)
    elif isinstance(op, Op):
        key = (
            _key_of(op.function),
            bool(op.commutative),
            bool(op.elementwise),
            op.identity is None,
        )
    else:
        key = _key_of(op)
    operation = _operations.get(key)
    if operation is None:
        if len(_operations) >= _CACHED:
            _operations.clear()
        operation = _operations[key] = ops.resolve(mpi_ops.translate(op))
    return operation


def _key_of(function: Any) -> object:
    """All that `ops.resolve` looks at, and nothing that keeps the function alive."""
    if type(function) is FunctionType:
        return function.__code__, function.__name__
    if isinstance(function, str):
        return str(function)
    if type(function).__module__ == "mpi4py.MPI":
        return type(function), getattr(function, "handle", None)
    if _is_pure(function):
        return function
    inner = ops.innermost(function)
    handle = getattr(function, "handle", None)  # which tells subclasses of mpi4py's ops apart
    return (
        type(function),
        type(inner),
        getattr(inner, "__module__", None),
        getattr(inner, "__name__", None),
        getattr(inner, "__code__", None),
        handle if type(handle) is int else None,
    )


def function_of(op: Any) -> Any:
    """The function of an op that is the user's own."""
    return op.function if isinstance(op, Op) else op


def identity_of(op: Any) -> Any:
    return op.identity if isinstance(op, (Op, _ufunc)) else None


def reducer_for(route: Route, op: Any, shape: tuple[int, ...]) -> Reducer:
    """A reducer for one call, which may hold the user's function."""
    if not route.own:
        return Reducer(route.reducer.reduction, route.reducer.function, route.reducer.identity)
    reducer = Reducer(route.reducer.reduction, function_of(op), identity_of(op))
    reducer.shape = None if route.operation.elementwise else shape
    return reducer
