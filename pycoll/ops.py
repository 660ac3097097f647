"""Reduction ops: what a user may name, and what that means for a given dtype."""

from __future__ import annotations

import functools
import types
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pycoll._util import ufuncs
from pycoll._util.text import unknown

DType = np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Op:
    """Your own associative `function(left, right)`, where `left` comes from the lower ranks.

    commutative: the operands may be swapped, which allows more algorithms.
    identity: what `exscan` gives on rank 0.
    elementwise: the function may be given any flat run of elements, which allows pipelining.
        Otherwise it is given whole arrays.
    """

    __module__ = "pycoll"

    function: Callable[[Any, Any], Any]
    commutative: bool = False
    identity: Any = None
    elementwise: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"an Op needs a function of two arguments, not {self.function!r}")


@dataclass(frozen=True, eq=False)
class Operation:
    """An op in the one form that the rest of pycoll handles, before a dtype is known.

    It is cached, so it never holds the user's own function or identity, which may hold anything.
    """

    name: str  # the same on every rank that means the same op
    function: np.ufunc | None  # `None` for the user's own
    freedom: Literal["commutative", "associative", "none"]
    elementwise: bool = True
    identity: Any = None  # for the user's own, `True` if it has one

    @functools.cached_property
    def own(self) -> bool:
        return self.function is None


_NAMED: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_NAMES = {function: name for name, function in _NAMED.items()}
_COMMUTATIVE = {*_NAMES, np.fmin, np.fmax, np.logical_xor, np.gcd, np.logaddexp, np.logaddexp2}
_COMMUTATIVE.update(ufuncs.BY_NAME.values())
LOGICAL = (np.logical_or, np.logical_and, np.logical_xor)
_MEAN = Operation("mean", np.add, "commutative")


def resolve(op: object) -> Operation:
    """Make sense of anything that a user may pass as `op`."""
    if isinstance(op, str):
        if op == "mean":
            return _MEAN
        if op not in _NAMED:
            raise ValueError(unknown("op", op, [*_NAMED, "mean"]))
        return _BY_NAME[op]
    if isinstance(op, np.ufunc):
        return _BY_NAME[_NAMES[op]] if op in _NAMES else _from_ufunc(op)
    if callable(op) or isinstance(op, Op):
        return _from_op(op if isinstance(op, Op) else Op(op))
    if isinstance(op, np.ndarray):  # as in mpi4py's Allreduce(x, y)
        raise TypeError("op cannot be an array; a receive buffer is given as out=")
    raise TypeError(f"op must be a name, a ufunc, a function or a pycoll.Op, not {op!r}")


def _from_ufunc(function: np.ufunc) -> Operation:
    if (function.nin, function.nout) != (2, 1):
        raise TypeError(f"op must take two operands and give one result, unlike {function!r}")
    name = _NAMES.get(function, function.__name__)
    if function.signature:
        freedom: Any = "associative" if function is np.matmul else "none"
        return Operation(name, None, freedom, elementwise=False)
    freedom = "commutative" if function in _COMMUTATIVE else "none"
    if function.types == ["OO->O"]:  # made by np.frompyfunc
        return Operation(name, None, freedom, identity=function.identity is not None or None)
    return Operation(name, function, freedom, identity=function.identity)


_BY_NAME = {name: _from_ufunc(function) for name, function in _NAMED.items()}


def _from_op(op: Op) -> Operation:
    name = _function_name(op.function)
    traits = [trait for trait in ("commutative", "elementwise") if getattr(op, trait)]
    return Operation(
        f"{name} ({', '.join(traits)})" if traits else name,
        None,
        "commutative" if op.commutative else "associative",
        bool(op.elementwise),
        op.identity is not None or None,
    )


def _function_name(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # a functools.partial
    name: str = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if code is None:
        return f"function {name}"
    # Two functions of one name, lambdas above all, are told apart by their code.
    return f"function {name} #{zlib.crc32(_spell(code).encode()):08x}"


def _spell(constant: object) -> str:
    """The same text in every process."""
    if isinstance(constant, types.CodeType):
        return f"{constant.co_code!r}{constant.co_names}{_spell(constant.co_consts)}"
    if isinstance(constant, frozenset):
        return str(sorted(map(_spell, constant)))
    return str([*map(_spell, constant)]) if isinstance(constant, tuple) else repr(constant)


@dataclass(frozen=True, eq=False)
class Reduction:
    """An op bound to three dtypes."""

    operation: Operation
    dtypes: tuple[DType, DType, DType]  # input, output, accumulator
    identity: Any
    divisor: int | None = None  # for a mean

    @functools.cached_property
    def itemsizes(self) -> tuple[int, ...]:
        return tuple(dtype.itemsize for dtype in self.dtypes)


@functools.lru_cache(maxsize=256)
def bind(operation: Operation, dtype: DType, size: int) -> Reduction:
    """The reduction of `size` arrays of `dtype`, which is in native byte order."""
    function = operation.function
    half = dtype.name in ("float16", "bfloat16")
    output = accumulator = dtype
    if function in LOGICAL and (half or dtype.kind in "biufc"):
        output = accumulator = np.dtype(bool)
    elif half:
        accumulator = np.dtype(np.float32)
    elif operation is _MEAN and dtype.kind in "biu":
        output = accumulator = np.dtype(np.float64)
    elif operation.name == "sum" and dtype.kind == "b":
        output = accumulator = np.dtype(np.int64)
    if function is not None:
        _check_closed(operation, function, dtype, accumulator)
    identity = operation.identity if operation.own else _identity(operation, accumulator)
    divisor = size if operation is _MEAN else None
    return Reduction(operation, (dtype, output, accumulator), identity, divisor)


def _check_closed(operation: Operation, function: np.ufunc, dtype: DType, inner: DType) -> None:
    try:
        result = function.resolve_dtypes((inner, inner, None))[-1]
    except TypeError:
        raise TypeError(f"op {operation.name} is not defined for {dtype}") from None
    if result != inner:
        raise TypeError(
            f"op {operation.name} turns {dtype} into {result}, so it cannot be folded; "
            "convert the array first"
        )


def _identity(operation: Operation, dtype: DType) -> Any:
    if operation.function not in (np.minimum, np.maximum, np.fmin, np.fmax):
        if operation.identity is None:
            return None
        return np.array(operation.identity).astype(dtype)[()]  # so that -1 is all ones
    largest = operation.function in (np.minimum, np.fmin)
    if dtype.kind == "b":
        return largest
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    if dtype.kind in "mM":  # the least int64 is NaT
        return np.array(2**63 - 1 if largest else 1 - 2**63).view(dtype)[()]
    extreme = np.inf if largest else -np.inf
    return complex(extreme, extreme) if dtype.kind == "c" else extreme
