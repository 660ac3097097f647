"""The calls on any Python objects. Their pickles travel as arrays of bytes."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from pycoll._calls.collective import Collective
from pycoll._calls.ragged import Exchange, Gather, Ragged
from pycoll._calls.spread import Spread
from pycoll._runtime import buffers, router
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array
from pycoll.transport.core.executor import Program

_dumps, _loads = pickle.dumps, pickle.loads


def pickled(value: Any) -> Array:
    return nd.from_bytes(_dumps(value, 5))


def unpickled(data: Array) -> Any:
    try:
        return _loads(nd.memory_of(data))
    except Exception as error:  # such as a class that this rank cannot import
        raise LateError(error) from None


def _pickle_each(values: Any, size: int) -> tuple[Array, list[int]]:
    if type(values) is not list and isinstance(values, Mapping):
        raise TypeError(
            f"a {type(values).__name__} would give only its keys; call scatter_object or "
            "alltoall_object with a list that has an object for each rank, such as "
            "[by_rank.get(rank) for rank in range(comm.size)]"
        )
    pickles = [_dumps(value, 5) for value in ([None] * size if values is None else values)]
    if len(pickles) != size:
        raise ValueError(f"there are {len(pickles)} objects for {size} ranks")
    return nd.from_bytes(b"".join(pickles)), [len(data) for data in pickles]


class SpreadObjects(Spread):
    def examine(self) -> None:
        if self.cuts:
            self.source, self.counts = _pickle_each(self.given, self.engine.size)
        else:
            self.source = pickled(self.given)
        self.described = self.source

    def deliver(self, output: Array) -> Any:
        return unpickled(output)

    def remember(self, program: Program, row: int) -> None:
        pass  # its arguments are no arrays


def spread(engine: Engine, name: str, value: Any, root: Any) -> Call:
    try:
        rank = buffers.rank_in(engine.size, root, "root")
    except Exception as error:
        engine.refuse(name, error)
        raise
    call = system.new(SpreadObjects)
    route = engine.router.route(name, None, router.NO_OP, rank, None)
    call.bind(engine, route, rank, value, None, name == "scatter_object")
    if engine.rank == rank:
        call.offer()
    return call


def _unpickle_parts(call: Ragged, data: Array, count: int) -> list[Any]:
    values, start = [], 0
    for peer in range(count):
        values.append(unpickled(nd.span(data, start, call.rows_from(peer))))
        start += call.rows_from(peer)
    return values


class GatherObjects(Gather):
    def deliver(self, output: Array) -> Any:
        return _unpickle_parts(self, output, self.engine.size)


def gather(engine: Engine, name: str, value: Any, root: Any, to_root: bool) -> Call:
    try:
        return gather_pickle(engine, name, pickled(value), root, to_root)
    except Exception as error:
        engine.refuse(name, error)
        raise


def gather_pickle(
    engine: Engine, name: str, data: Array, root: Any, to_root: bool
) -> GatherObjects:
    rank = buffers.rank_in(engine.size, root, "root")
    route = engine.router.route(name, None, router.NO_OP, rank, "to the root" if to_root else None)
    call = system.new(GatherObjects)
    call.bind(engine, route, data, 0, None, False)
    call.receives = not to_root or engine.rank == rank
    return call


class ExchangeObjects(Exchange):
    def deliver(self, output: Array) -> Any:
        return _unpickle_parts(self, output, self.engine.size)


def alltoall(engine: Engine, values: Any) -> Call:
    try:
        if values is None:
            raise TypeError("objects must be a sequence with one for each rank, not None")
        data, counts = _pickle_each(values, engine.size)
    except Exception as error:
        engine.refuse("alltoall_object", error)
        raise
    call = system.new(ExchangeObjects)
    route = engine.router.route("alltoall_object", None, router.NO_OP, 0, None)
    call.bind(engine, route, data, 0, None, False)
    call.cut(data, 0, counts)
    return call


def _has_array(left: Any, right: Any) -> bool:
    return isinstance(left, np.ndarray) or isinstance(right, np.ndarray)


def _least(left: Any, right: Any) -> Any:
    if _has_array(left, right):
        return np.minimum(left, right)
    return right if right < left else left


def _greatest(left: Any, right: Any) -> Any:
    if _has_array(left, right):
        return np.maximum(left, right)
    return right if right > left else left


def _either(left: Any, right: Any) -> Any:
    return np.logical_or(left, right) if _has_array(left, right) else left or right


def _both(left: Any, right: Any) -> Any:
    return np.logical_and(left, right) if _has_array(left, right) else left and right


_OPERATORS = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "min": _least,
    "max": _greatest,
    "any": _either,
    "all": _both,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


class FoldObjects(Gather):
    """A rank gets every object that its result needs, and folds them from the left."""

    def choose(self, op: Any) -> None:
        operation, self.count = self.route.operation, self.route.folded
        self.receives = self.count >= 0
        if self.route.own:
            self.function = router.function_of(op)
        else:
            self.function = _OPERATORS.get(operation.name, operation.function)

    def deliver(self, output: Array) -> Any:
        values, function = _unpickle_parts(self, output, self.count), self.function
        if not values:
            return None
        try:
            total = values[0]
            for index in range(1, self.count):
                total = function(total, values[index])
            return total / self.count if self.route.is_mean else total
        except Exception as error:  # all data has moved, so the communicator is none the worse
            raise LateError(error) from None

    def release(self) -> None:
        Collective.release(self)
        self.function = None


def fold(engine: Engine, name: str, value: Any, op: Any, root: Any) -> FoldObjects:
    try:
        rank = buffers.rank_in(engine.size, root, "root")
        route = engine.router.route(name, None, op, rank, None)
        call = system.new(FoldObjects)
        call.bind(engine, route, pickled(value), 0, None, False)
    except Exception as error:
        engine.refuse(name, error)
        raise
    call.choose(op)
    return call
