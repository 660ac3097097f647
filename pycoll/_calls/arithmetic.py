"""Folding scalars that have all come to one rank."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls import arguments
from pycoll._runtime import router
from pycoll._runtime.router import Route
from pycoll._util import casts
from pycoll._util import ndarrays as nd
from pycoll.transport.core.reducer import QUIET, Reducer

_OPERATORS = {key: row.on_numbers for key, row in ops.MEANINGS.items() if key not in ops.LOGICAL}
_ON_BOOLS = {key: ops.MEANINGS[key].on_numbers for key in ops.LOGICAL}
_ORDERS = (np.minimum, np.maximum)
_add, _multiply = np.add, np.multiply


def _fold(pairwise: Any, values: list[Any]) -> Any:
    total = values[0]
    for index in range(1, len(values)):
        total = pairwise(total, values[index])
    return total


def fold_numbers(route: Route, op: Any, values: list[Any], sample: Any) -> Any:
    """Fold Python's own numbers. With no values, the identity for the type of `sample`."""
    if route.own:
        return _fold(router.function_of(op), values) if values else router.identity_of(op)
    function = route.function
    if not values:
        return _identity(route.operation, _kind_of(sample))
    pairwise = _OPERATORS.get(function)
    if pairwise is None and function in _ON_BOOLS:
        return _fold(_ON_BOOLS[function], [bool(value) for value in values])
    exact = real = True
    for value in values:
        exact &= isinstance(value, int)
        real &= isinstance(value, (int, float))
    is_ring = function is _add or function is _multiply
    if pairwise is not None and (is_ring or exact or (real and function in _ORDERS)):
        if function is _add and type(values[0]) is bool:
            values[0] = int(values[0])
        total = _fold(pairwise, values)
        return total / len(values) if route.is_mean else total
    if exact and "OO->O" in function.types:
        function = functools.partial(function, dtype=object)
    total = QUIET.copy().run(_fold, function, values)
    return total.item() if nd.is_scalar(total) else total


def _kind_of(number: Any) -> type:
    if isinstance(number, int):
        return bool if type(number) is bool else int
    return float if isinstance(number, float) else complex


@functools.lru_cache(maxsize=256)
def _identity(operation: ops.Operation, kind: type) -> Any:
    identity = ops.bind(operation, np.dtype(kind), 1).identity
    return None if identity is None else np.asarray(identity).item()


def fold_typed(route: Route, op: Any, initial: Any, values: list[Any]) -> Any:
    """Fold values that promote to the route's dtype."""
    reducer = router.reducer_for(route, op, ()) if route.own else route.reducer
    if not values and initial is None:
        if route.identity is not None or reducer.identity is None:
            return route.identity
        identity = arguments.to_accumulator(reducer.identity, reducer, "identity")
        value = identity.astype(reducer.output)[()]
        route.identity = None if route.own else value
        return value
    operands = (
        [] if initial is None else [arguments.to_accumulator(initial, reducer, "initial")[()]]
    )
    if route.own or nd.code_of(reducer.accumulator) < 0:
        operands += list(np.array(values, reducer.input).astype(reducer.accumulator))
    else:
        given, wide = reducer.input.type, reducer.accumulator.type
        for value in values:
            typed = value if type(value) is given else given(value)
            operands.append(typed if wide is given else wide(typed))
    if route.own:
        total = np.array(operands[:1], reducer.accumulator)
        for operand in operands[1:]:
            reducer.apply(total, np.array([operand], reducer.accumulator), total)
        return total.astype(nd.unshared(reducer.output))[0]
    function = route.function
    if nd.code_of(reducer.accumulator) >= 0:
        function = _OPERATORS.get(function) or _ON_BOOLS.get(function, function)
    run = QUIET.copy().run
    total = run(_fold, function, operands)
    if route.is_mean:
        total = run(operator.truediv, total, reducer.reduction.divisor)
    return total if reducer.output is reducer.accumulator else run(reducer.output.type, total)


def fold_mixed(route: Route, op: Any, values: list[Any]) -> Any:
    """Fold Python's numbers and NumPy's scalars from the left, as one process would.

    The route is that of the dtype to which they promote. Converting them to it first would round
    or wrap some that are never combined with one of NumPy's, or that only need comparing.
    """
    reducer, function = route.reducer, route.function
    if route.own:
        total = _fold(router.function_of(op), values)
        total = total[()] if nd.is_array(total) and not nd.ndim(total) else total
    elif function is np.minimum or function is np.maximum:
        total = values[extreme(values, function is np.minimum)]
    elif function in _ON_BOOLS:
        total = fold_numbers(route, op, values, None)
    elif route.is_mean:
        total = QUIET.copy().run(_mean, reducer, values)
    else:
        total = _fold_promoting(route, op, values)
    return casts.scalar_in(reducer.output, total) if arguments.is_number(total) else total


def _mean(reducer: Reducer, values: list[Any]) -> Any:
    total = _fold(operator.add, list(np.array(values, reducer.accumulator)))
    return (total / len(values)).astype(reducer.output)


def _fold_promoting(route: Route, op: Any, values: list[Any]) -> Any:
    count = 0
    while count < len(values) and not nd.is_scalar(values[count]):
        count += 1
    if count:
        values = [fold_numbers(route, op, values[:count], None), *values[count:]]
    if len(values) == 1 and count:
        return values[0]
    dtype = route.reducer.input
    if dtype.kind != "b" and route.reducer.accumulator != dtype:  # half precision rounds only once
        return fold_typed(route, op, None, values)
    if route.function is _add and type(values[0]) is np.bool_:
        values[0] = np.int64(values[0])
    return QUIET.copy().run(_fold, route.function, values)


def extreme(values: list[Any], least: bool) -> int:
    """Where the first of the least or the greatest is. As in NumPy, a NaN beats any number."""
    keys, best = values, 0
    for value in values:
        if type(value) is not type(values[0]) or isinstance(value, complex):
            keys = [casts.sort_key(each) for each in values]
            break
    for index in range(len(values)):
        if values[index] != values[index]:
            return index
        if keys[index] < keys[best] if least else keys[index] > keys[best]:
            best = index
    return best
