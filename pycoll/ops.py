"""Reduction ops: what a user may name, and what that means for a given dtype."""

from __future__ import annotations

import functools
import gc
import math
import operator
import types
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pycoll._util import dtypes, pairwise, ufuncs
from pycoll._util import ndarrays as nd
from pycoll._util.text import unknown

DType = np.dtype[Any]
Pairwise = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Op:
    """Your own op for reductions, with what pycoll may assume about it.

    Args:
        function: An associative `function(left, right)`, where `left` comes from the lower ranks.
        commutative: Whether the operands may be swapped, which allows more algorithms.
        identity: What `exscan` gives on rank 0.
        elementwise: Whether the function may be given any flat run of elements, which allows
            pipelining. Otherwise it is given whole arrays.

    Raises:
        TypeError: `function` cannot be called.

    Examples:
        ```python
        larger = pycoll.Op(lambda a, b: np.where(abs(a) >= abs(b), a, b), elementwise=True)
        assert comm.allreduce([-comm.rank, 1], larger).tolist() == [-2, 1]
        ```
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
    pure: bool = True  # it is known to hold no state, and so to do the same on every rank

    @functools.cached_property
    def own(self) -> bool:
        return self.function is None


class Meaning(NamedTuple):
    """A predefined op, whatever it is called and whatever it is applied to."""

    name: str | None
    mpi_name: str
    # The ufunc's values in a twentieth of its time. A logical op's takes bools.
    on_numbers: Pairwise
    on_objects: Pairwise


MEANINGS: dict[np.ufunc, Meaning] = {
    np.add: Meaning("sum", "SUM", operator.add, operator.add),
    np.multiply: Meaning("prod", "PROD", operator.mul, operator.mul),
    np.minimum: Meaning("min", "MIN", pairwise.least_number, pairwise.least),
    np.maximum: Meaning("max", "MAX", pairwise.greatest_number, pairwise.greatest),
    np.bitwise_and: Meaning("and", "BAND", operator.and_, operator.and_),
    np.bitwise_or: Meaning("or", "BOR", operator.or_, operator.or_),
    np.bitwise_xor: Meaning("xor", "BXOR", operator.xor, operator.xor),
    np.logical_or: Meaning("any", "LOR", operator.or_, pairwise.either),
    np.logical_and: Meaning("all", "LAND", operator.and_, pairwise.both),
    np.logical_xor: Meaning(None, "LXOR", operator.xor, np.logical_xor),
}
_NAMED = {meaning.name: function for function, meaning in MEANINGS.items() if meaning.name}
_NAMES = {function: name for name, function in _NAMED.items()}
_COMMUTATIVE = {*_NAMES, np.fmin, np.fmax, np.logical_xor, np.gcd, np.logaddexp, np.logaddexp2}
_COMMUTATIVE.update(ufuncs.BY_NAME.values())
LOGICAL = (np.logical_or, np.logical_and, np.logical_xor)
_MEAN = Operation("mean", np.add, "commutative")
_COMPILED_TYPES = (np.ufunc, types.BuiltinFunctionType)
_PURE = frozenset(
    function
    for functions in (vars(np), vars(operator), vars(math), ufuncs.BY_NAME)
    for function in functions.values()
    if type(function) in _COMPILED_TYPES
) | {min, max}
_WRAPPERS = 8  # the most that are looked through


def is_pure(function: object) -> bool:
    """Any other may read a closure, a default or a global that differs between ranks."""
    return type(function) in _COMPILED_TYPES and function in _PURE


def is_from_python(function: object) -> bool:
    """Whether `np.frompyfunc` made it."""
    return isinstance(function, np.ufunc) and function.ntypes == 1 and "O->O" in function.types[0]


def innermost(function: Any) -> Any:
    """The function inside a partial, a vectorized function or the like."""
    for _ in range(_WRAPPERS):
        if hasattr(function, "__code__"):
            break
        if is_from_python(function):  # it shows its function only to the collector
            inner = next(filter(callable, gc.get_referents(function)), None)
        elif isinstance(function, np.vectorize):
            inner = function.pyfunc
        else:
            inner = getattr(function, "func", None) or getattr(function, "__wrapped__", None)
        if inner is None:
            break
        function = inner
    return function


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
    if is_from_python(function):
        name = f"ufunc of {_function_name(function)}"
        return Operation(name, None, "none", True, function.identity is not None or None, False)
    pure = is_pure(function)
    # Another library's may have any name, even that of one of our ops.
    name = _NAMES.get(function, function.__name__) if pure else f"ufunc {function.__name__}"
    if function.signature:
        freedom: Any = "associative" if function is np.matmul else "none"
        return Operation(name, None, freedom, elementwise=False, pure=pure)
    freedom = "commutative" if function in _COMMUTATIVE else "none"
    return Operation(name, function, freedom, identity=function.identity, pure=pure)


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
        is_pure(op.function),
    )


def _function_name(function: Callable[..., Any]) -> str:
    function = innermost(function)
    name: str = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if function is sum or (code and _takes_an_axis(function, code)):
        # It would take its right operand for a start or an axis, and often not complain.
        raise TypeError(
            f"op {name} works on the elements of one operand, and does not combine two; pass a "
            'name such as "sum" or "max", or a ufunc such as np.add or np.maximum'
        )
    if code is None:
        return f"function {name}"
    # Two functions of one name, lambdas above all, are told apart by their code.
    return f"function {name} #{zlib.crc32(_spell(code).encode()):08x}"


def _takes_an_axis(function: object, code: types.CodeType) -> bool:
    module = str(getattr(function, "__module__", ""))
    return module.partition(".")[0] == "numpy" and code.co_varnames[1:2] == ("axis",)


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


def bind(operation: Operation, dtype: DType, size: int) -> Reduction:
    """The reduction of `size` arrays of `dtype`, which is in native byte order."""
    return _bind(operation, nd.unshared(dtype), size, dtypes.key_of(dtype))


@functools.lru_cache(maxsize=256)
def _bind(operation: Operation, dtype: DType, size: int, key: object) -> Reduction:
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
