"""Collectives on scalars.

Every rank gets every value, and does in Python what one process would do. That is how `0` on one
rank meets `2.5` on another, and how integers never overflow.
"""

from __future__ import annotations

import functools
import operator
import pickle
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls import blocks, objects
from pycoll._calls.arrays import PYTHON_NUMBERS, Destination, as_array
from pycoll._engine import Engine
from pycoll._ledger import Signature
from pycoll._protocols import Call, LateError
from pycoll._text import disagreement, name_call
from pycoll.errors import MismatchError
from pycoll.ops import Operation, Reduction
from pycoll.transport.signals import Array, Work

# A record is a tag and 16 bytes. transport/core/shortcuts.pxi reads and writes the commonest.
RECORD = struct.Struct("q16s")
_PICKLED = 0  # the values follow in a second exchange
_FORMATS = {1: "?", 2: "q", 3: "d"}
_TAGS = {bool: 1, int: 2, float: 3}
_NUMPY = 256  # plus the dtype's character


def _minimum(left: Any, right: Any) -> Any:
    return left if left <= right or left != left else right


def _maximum(left: Any, right: Any) -> Any:
    return left if left >= right or left != left else right


# The ops that the compiled shortcuts may apply to values of one type.
ARITHMETIC: dict[object, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.multiply: operator.mul,
    np.minimum: _minimum,
    np.maximum: _maximum,
}


def _record(value: Any) -> bytes:
    tag = _TAGS.get(type(value))
    if tag and (tag != 2 or -(1 << 63) <= value < 1 << 63):
        return RECORD.pack(tag, struct.pack(_FORMATS[tag], value))
    if isinstance(value, np.generic) and value.dtype.char in "?bBhHiIlLqQefdFD":
        return RECORD.pack(_NUMPY + ord(value.dtype.char), value.tobytes())
    return RECORD.pack(_PICKLED, b"")


def exchange(engine: Engine, value: Any, records: bytes | None = None) -> Work[list[Any]]:
    """Every rank's value. `records` are those of a first exchange that has already been made."""
    if records is None:
        mine = np.frombuffer(_record(value), np.uint8)
        records = (yield from blocks.allgather_alike(engine, mine, "scalars")).tobytes()
    values = []
    for tag, data in RECORD.iter_unpack(records):
        if tag == _PICKLED:
            everyone = yield from objects.collect(engine, pickle.dumps(value), None)
            return everyone or []
        if tag >= _NUMPY:
            values.append(np.frombuffer(data, chr(tag - _NUMPY), count=1)[0])
        else:
            values.append(struct.unpack_from(_FORMATS[tag], data)[0])
    return values


def common_dtype(engine: Engine, values: list[Any]) -> ops.DType | None:
    """The dtype that the values promote to, or `None` if all are Python numbers."""
    typed = {rank: v.dtype for rank, v in enumerate(values) if isinstance(v, np.generic)}
    if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in typed.values()}) > 1:
        assert engine.running and engine.running._entry
        number, _, text = engine.running._entry
        said = {r: text.replace("scalar", f"{dtype} scalar", 1) for r, dtype in typed.items()}
        raise MismatchError(disagreement(name_call(number, engine.name), said))
    if not typed:
        return None
    untyped = {type(v): v for v in values if not isinstance(v, np.generic)}
    try:
        return np.result_type(*set(typed.values()), *untyped.values())
    except TypeError as error:
        raise LateError(error) from None


def to_accumulator(value: Any, reduction: Reduction, name: str) -> Array:
    """A copy of `value` in the accumulator's dtype, unless that would change its kind."""
    dtype = reduction.dtypes[2]
    array = as_array(value, name)
    if dtype.kind in "iu" and array.dtype.kind in "iu":
        if not np.array_equal(array.astype(dtype), array):
            raise ValueError(f"{name} {value!r} does not fit {dtype}")
    elif dtype.kind != "b" and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} {value!r} of dtype {array.dtype} does not convert to {dtype}")
    return array.astype(dtype)


def fold(
    engine: Engine,
    signature: Signature,
    x: Any,
    operation: Operation,
    root: int,
    destination: Destination,
    initial: Any,
) -> Call:
    if isinstance(x, np.generic):
        ops.bind(operation, as_array(x).dtype, engine.size)
    destination.require_scalar()
    value = x if initial is None else (x, initial)
    return Call(signature, finish(engine, signature.name, value, operation, root, destination))


def finish(
    engine: Engine,
    collective: str,
    value: Any,
    operation: Operation,
    root: int,
    destination: Destination,
    records: bytes | None = None,
) -> Work[Any]:
    values = yield from exchange(engine, value, records)
    initial = []
    if isinstance(values[0], tuple):
        values[0], *initial = values[0]
    dtype = common_dtype(engine, values)
    if collective == "reduce" and engine.rank != root:
        return None
    count = {"scan": engine.rank + 1, "exscan": engine.rank}.get(collective, engine.size)
    try:
        if dtype is None:
            result = _fold_numbers(operation, initial + values[:count], values[0])
        else:
            reduction = ops.bind(operation, dtype, engine.size)
            result = _fold_typed(reduction, initial, np.array(values, dtype)[:count])
    except Exception as error:  # all data has moved, so the communicator is none the worse
        raise LateError(error) from None
    return destination.deliver_scalar(result)


def _fold_typed(reduction: Reduction, initial: list[Any], values: Array) -> Any:
    _, dtype, accumulator = reduction.dtypes
    operands = [to_accumulator(value, reduction, "initial").reshape(1) for value in initial]
    operands += list(values.astype(accumulator).reshape(-1, 1))
    if not operands:
        identity = reduction.identity
        return None if identity is None else np.array(identity, dtype)[()]
    total, reduction = operands[0], reduction.of_shape(())
    for operand in operands[1:]:
        reduction.apply(total, operand, total)
    result = np.empty(1, dtype)
    reduction.store(total.view(np.uint8), result.view(np.uint8))
    return result[0]


def _fold_numbers(operation: Operation, values: list[Any], sample: Any) -> Any:
    function = operation.function
    if not values:
        if operation.own:
            return operation.identity
        kind = next(kind for kind in PYTHON_NUMBERS if isinstance(sample, kind))
        identity = ops.bind(operation, np.dtype(kind), 1).identity
        return None if identity is None else np.asarray(identity).item()
    if operation.own:
        return functools.reduce(function, values)
    if function in (np.add, np.multiply) or (
        function in ARITHMETIC and not any(isinstance(value, complex) for value in values)
    ):
        first = int(values[0]) if function is np.add and isinstance(values[0], bool) else values[0]
        total = functools.reduce(ARITHMETIC[function], values[1:], first)
        return total / len(values) if operation.name == "mean" else total
    assert isinstance(function, np.ufunc)
    if function in ops.LOGICAL:
        return bool(function.reduce([bool(value) for value in values]))
    exact = all(isinstance(value, int) for value in values) and "OO->O" in function.types
    with np.errstate(all="ignore"):
        pairwise = functools.partial(function, dtype=object) if exact else function
        total = functools.reduce(pairwise, values)
    return total.item() if isinstance(total, np.generic) else total
