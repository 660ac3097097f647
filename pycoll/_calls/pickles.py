"""The calls on any Python objects. Their pickles are buffers, which travel as bytes."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from pycoll import ops
from pycoll._calls import ragged
from pycoll._calls.collective import Collective
from pycoll._runtime import router
from pycoll._runtime.call import LateError
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array
from pycoll.transport.buffers import Buffer

_ON_OBJECTS = {function: meaning.on_objects for function, meaning in ops.MEANINGS.items()}
_dumps, _loads = pickle.dumps, pickle.loads


def pickled(value: Any) -> Array:
    return nd.from_bytes(_dumps(value, 5))


def unpickled(data: Array) -> Any:
    try:
        return _loads(nd.memory_of(data))
    except Exception as error:  # such as a class that this rank cannot import
        raise LateError(error) from None


class Pickle(Buffer):
    """One object, or `count` of them, of which one comes back. They are pickled when it is read."""

    def __init__(self) -> None:
        self.value: Any = None
        self.count = 0
        self._lengths: list[int] | None = None

    def read(self) -> Array:
        values = self.value
        if not self.count:
            return pickled(values)
        # A labelled vector has keys too, but gives its values by position.
        if type(values) is not list and hasattr(values, "keys") and getattr(values, "ndim", 0) != 1:
            raise TypeError(
                f"a {type(values).__name__} would give only its keys; call scatter_object or "
                "alltoall_object with a list that has an object for each rank, such as "
                "[by_rank.get(rank) for rank in range(comm.size)]"
            )
        parts = [_dumps(value, 5) for value in ([None] * self.count if values is None else values)]
        if len(parts) != self.count:
            raise ValueError(f"there are {len(parts)} objects for {self.count} ranks")
        self._lengths = [len(part) for part in parts]
        return nd.from_bytes(b"".join(parts))

    def lengths(self) -> list[int] | None:
        return self._lengths

    def write(self, data: Array, lengths: list[int]) -> Any:
        return _loads(nd.memory_of(data))


def of(value: Any, count: int) -> Pickle:
    data = system.new(Pickle)
    data.value, data.count = value, count
    return data


class Objects(Buffer):
    """It takes an object from each rank, and gives their list."""

    def write(self, data: Array, lengths: list[int]) -> Any:
        values, start = [], 0
        for nbytes in lengths:
            values.append(_loads(nd.memory_of(nd.span(data, start, nbytes))))
            start += nbytes
        return values


class Concluded(Objects):
    def __init__(self, conclude: Callable[[list[Any]], Any]) -> None:
        self._conclude = conclude

    def write(self, data: Array, lengths: list[int]) -> Any:
        return self._conclude(Objects.write(self, data, lengths))


class Folded(Objects):
    """It folds the first `count` from the left."""

    def __init__(self) -> None:
        self.function: Any = None
        self.count, self.is_mean = 0, False

    def write(self, data: Array, lengths: list[int]) -> Any:
        if not self.count:
            return None
        values = Objects.write(self, data, lengths[: self.count])
        total = values[0]
        for index in range(1, self.count):
            total = self.function(total, values[index])
        return total / self.count if self.is_mean else total


_OBJECTS = Objects()


def gather(engine: Engine, name: str, value: Any, root: int) -> Collective:
    return gather_pickle(engine, name, pickled(value), root)


def gather_pickle(engine: Engine, name: str, data: Array, root: int) -> Collective:
    route = engine.router.untyped(name, root)
    return ragged.gather_into(engine, route, data, _OBJECTS if route.folded >= 0 else None)


def gather_for(engine: Engine, conclude: Callable[[list[Any]], Any], value: Any) -> Collective:
    route = engine.router.untyped("allgather_object", 0)
    return ragged.gather_into(engine, route, pickled(value), Concluded(conclude))


def alltoall(engine: Engine, values: Any) -> Collective:
    if values is None:
        raise TypeError("objects must be a sequence with one for each rank, not None")
    sent = of(values, engine.size)
    data = sent.read()
    return ragged.alltoall_bytes(engine, "alltoall_object", data, sent.lengths(), _OBJECTS)


def fold(engine: Engine, name: str, value: Any, op: Any, root: int) -> Collective:
    """A rank gets every object that its result needs."""
    route, sink = engine.router.reduction(name, None, op, root), system.new(Folded)
    sink.count, sink.is_mean = route.folded, route.is_mean
    function = route.function
    sink.function = router.function_of(op) if route.own else _ON_OBJECTS.get(function, function)
    return ragged.gather_into(engine, route, pickled(value), sink if route.folded >= 0 else None)
