"""The calls on any Python objects, which travel as pickles."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycoll._calls import blocks
from pycoll._calls.arrays import rank_in
from pycoll._engine import Engine
from pycoll._ledger import sign
from pycoll._protocols import Call, LateError
from pycoll.transport.signals import Bytes, Work


def _dumps(value: Any) -> bytes:
    return pickle.dumps(value, protocol=5)


def _loads(data: Bytes) -> Any:
    try:
        return pickle.loads(data.data)
    except Exception as error:  # such as a class that this rank cannot import
        raise LateError(error) from None


def _lengths_from(
    engine: Engine, pickles: Sequence[bytes], count: int, root: int
) -> Work[list[int]]:
    lengths = np.array([len(data) for data in pickles] or [0] * count, np.int64)
    yield from blocks.bcast(engine, lengths, lengths, root, "header")
    listed: list[int] = lengths.tolist()
    return listed


def bcast_object(engine: Engine, value: Any, root: Any) -> Call:
    root = rank_in(engine.size, root)
    pickles = [_dumps(value)] if engine.rank == root else []

    def work() -> Work[Any]:
        (nbytes,) = yield from _lengths_from(engine, pickles, 1, root)
        data = np.frombuffer(bytearray(pickles.pop()) if pickles else bytearray(nbytes), np.uint8)
        yield from blocks.bcast(engine, data, data, root)
        return _loads(data)

    return Call(sign("bcast_object", details=f"root={root}"), work())


def scatter_object(engine: Engine, values: Any, root: Any) -> Call:
    root = rank_in(engine.size, root)
    pickles = []
    if engine.rank == root:
        pickles = [_dumps(value) for value in ([None] * engine.size if values is None else values)]
        if len(pickles) != engine.size:
            raise ValueError(f"there are {len(pickles)} objects for {engine.size} ranks")

    def work() -> Work[Any]:
        lengths = yield from _lengths_from(engine, pickles, engine.size, root)
        source = np.frombuffer(b"".join(pickles), np.uint8)
        pickles.clear()
        data = np.empty(lengths[engine.rank], np.uint8)
        yield from blocks.scatter(engine, source, data, lengths, root)
        return _loads(data)

    return Call(sign("scatter_object", details=f"root={root}"), work())


def gather_object(engine: Engine, value: Any, root: Any, name: str = "gather_object") -> Call:
    root = rank_in(engine.size, root)
    return Call(sign(name, details=f"root={root}"), collect(engine, _dumps(value), root))


def allgather_object(engine: Engine, value: Any, name: str = "allgather_object") -> Call:
    return Call(sign(name), collect(engine, _dumps(value), None))


def collect(engine: Engine, mine: bytes, root: int | None) -> Work[list[Any] | None]:
    """Unpickle every rank's bytes on the root, or with no root, on every rank."""
    lengths = yield from blocks.gather_lengths(engine, len(mine), root)
    data = np.empty(sum(lengths), np.uint8) if root in (None, engine.rank) else None
    yield from blocks.gather(engine, np.frombuffer(mine, np.uint8), data, lengths, root)
    if data is None:
        return None
    ends = itertools.accumulate(lengths)
    return [_loads(data[end - length : end]) for length, end in zip(lengths, ends, strict=True)]
