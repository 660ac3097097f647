"""Reduction ops: what a user may name, and what that means for a given dtype."""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pycoll._text import unknown

DType = np.dtype[Any]
Bytes = NDArray[np.uint8]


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
    """An op in the one form that the rest of pycoll handles, before a dtype is known."""

    name: str  # the same on every rank that means the same op
    function: Callable[[Any, Any], Any]
    freedom: Literal["commutative", "associative", "none"]
    elementwise: bool = True
    identity: Any = None
    own: bool = False  # the user's function, not a NumPy ufunc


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
LOGICAL = (np.logical_or, np.logical_and, np.logical_xor)
_MPI_OPS = {
    **{name.upper(): _NAMED[name] for name in ("sum", "prod", "min", "max")},
    **{f"B{name.upper()}": _NAMED[name] for name in ("and", "or", "xor")},
    **dict(zip(("LOR", "LAND", "LXOR"), LOGICAL, strict=True)),
}
_MEAN = Operation("mean", np.add, "commutative")


def resolve(op: object) -> Operation:
    """Make sense of anything that a user may pass as `op`."""
    if isinstance(op, str):
        if op == "mean":
            return _MEAN
        if op not in _NAMED:
            raise ValueError(unknown("op", op, [*_NAMED, "mean"]))
        return _from_ufunc(_NAMED[op])
    if isinstance(op, np.ufunc):
        return _from_ufunc(op)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(op, mpi.Op):
        for name, function in _MPI_OPS.items():
            if op == getattr(mpi, name):
                return _from_ufunc(function)
        raise ValueError(
            f"of mpi4py's ops pycoll takes {', '.join(_MPI_OPS)}, not {op!r}; for MINLOC and "
            "MAXLOC use argmin and argmax, and pass your own op as a function"
        )
    if isinstance(op, Op):
        return _from_op(op)
    if callable(op):
        return _from_op.__wrapped__(Op(op))
    raise TypeError(f"op must be a name, a ufunc, a function or a pycoll.Op, not {op!r}")


@functools.lru_cache(maxsize=128)
def _from_ufunc(function: np.ufunc) -> Operation:
    if (function.nin, function.nout) != (2, 1):
        raise TypeError(f"op must take two operands and give one result, unlike {function!r}")
    name = _NAMES.get(function, function.__name__)
    if function.signature:
        freedom: Any = "associative" if function is np.matmul else "none"
        return Operation(name, function, freedom, elementwise=False, own=True)
    freedom = "commutative" if function in _COMMUTATIVE else "none"
    own = function.types == ["OO->O"]  # made by np.frompyfunc
    return Operation(name, function, freedom, identity=function.identity, own=own)


@functools.lru_cache(maxsize=128)
def _from_op(op: Op) -> Operation:
    name = _function_name(op.function)
    traits = [trait for trait in ("commutative", "elementwise") if getattr(op, trait)]
    return Operation(
        f"{name} ({', '.join(traits)})" if traits else name,
        op.function,
        "commutative" if op.commutative else "associative",
        bool(op.elementwise),
        op.identity,
        own=True,
    )


def _function_name(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # a functools.partial
    name: str = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if code is None:
        return f"function {name}"
    # Two functions of one name, lambdas above all, are told apart by their code.
    constants = [c for c in code.co_consts if isinstance(c, int | float | str)]
    fingerprint = zlib.crc32(code.co_code + repr((code.co_names, constants)).encode())
    return f"function {name} #{fingerprint:08x}"


@dataclass(frozen=True, eq=False)
class Reduction:
    """An op bound to three dtypes. Its methods take arrays as flat bytes."""

    operation: Operation
    dtypes: tuple[DType, DType, DType]  # input, output, accumulator
    identity: Any
    divisor: int | None = None  # for a mean
    shape: tuple[int, ...] = (-1,)  # of the operands, for an op that takes whole arrays
    initial: NDArray[Any] | None = None  # folded in on the left as the input is loaded

    @functools.cached_property
    def itemsizes(self) -> tuple[int, ...]:
        return tuple(dtype.itemsize for dtype in self.dtypes)

    @property
    def widens(self) -> bool:
        """Whether input and output must pass through `load` and `store`."""
        return len(set(self.dtypes)) > 1 or self.divisor is not None or self.initial is not None

    def of_shape(self, shape: tuple[int, ...]) -> Reduction:
        return self if self.operation.elementwise else replace(self, shape=shape)

    def fold(self, left: Bytes, right: Bytes, into: Bytes) -> None:
        if len(into):
            dtype = self.dtypes[2]
            self.apply(left.view(dtype), right.view(dtype), into.view(dtype))

    def apply(self, left: NDArray[Any], right: NDArray[Any], into: NDArray[Any]) -> None:
        if self.operation.own:
            self._apply_own(left, right, into)
        else:
            _quietly(self.operation.function, left, right, out=into)

    def combine(
        self, left: NDArray[Any], right: NDArray[Any], into: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """One whole fold of two flat arrays of the input's dtype, which is also the output's."""
        into = np.empty(left.shape, self.dtypes[1]) if into is None else into
        self.apply(left, right, into)  # NumPy's own half precision goes through float32
        return into

    def _apply_own(self, left: NDArray[Any], right: NDArray[Any], into: NDArray[Any]) -> None:
        # Copies, since the operands may be a peer's memory or the caller's input.
        function, name = self.operation.function, self.operation.name
        into = into.reshape(self.shape)
        result = function(left.reshape(self.shape).copy(), right.reshape(self.shape).copy())
        if isinstance(function, np.ufunc) and result.dtype == object:
            result = result.tolist()
        result = np.asarray(result)
        if result.shape != into.shape:
            raise ValueError(f"op {name} gave shape {result.shape} for operands of {into.shape}")
        if not np.can_cast(result.dtype, into.dtype, "same_kind"):
            raise TypeError(f"op {name} gave {result.dtype} for operands of {into.dtype}")
        into[...] = result

    def fill(self, into: Bytes) -> None:
        if len(into):
            into.view(self.dtypes[2]).reshape(self.shape)[...] = self.identity

    def load(self, source: Bytes, into: Bytes, start: int) -> None:
        """Convert the input's elements from `start` on."""
        if len(into):
            values = into.view(self.dtypes[2])
            values[...] = source.view(self.dtypes[0])
            if self.initial is not None:
                self.apply(self.initial.flat[start : start + len(values)], values, values)

    def store(self, source: Bytes, into: Bytes) -> None:
        if len(into):
            values = source.view(self.dtypes[2])
            with np.errstate(all="ignore"):
                into.view(self.dtypes[1])[...] = values / self.divisor if self.divisor else values


@np.errstate(all="ignore")
def _quietly(function: Callable[..., Any], *operands: NDArray[Any], out: NDArray[Any]) -> None:
    """An overflow warning would come on whichever rank happened to fold, or on none."""
    function(*operands, out=out)


@functools.lru_cache(maxsize=256)
def bind(operation: Operation, dtype: DType, size: int) -> Reduction:
    """The reduction of `size` arrays of `dtype`, which is in native byte order."""
    function = operation.function
    half = dtype.name in ("float16", "bfloat16")
    output = accumulator = dtype
    if function in LOGICAL and not operation.own and (half or dtype.kind in "biufc"):
        output = accumulator = np.dtype(bool)
    elif half:
        accumulator = np.dtype(np.float32)
    elif operation is _MEAN and dtype.kind in "biu":
        output = accumulator = np.dtype(np.float64)
    elif operation.name == "sum" and dtype.kind == "b":
        output = accumulator = np.dtype(np.int64)
    if isinstance(function, np.ufunc) and not operation.own:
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
