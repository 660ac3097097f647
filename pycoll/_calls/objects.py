"""The calls on any Python objects, which travel as pickles."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll._calls import blocks
from pycoll._calls.arrays import rank_in
from pycoll._engine import Engine
from pycoll._ledger import sign
from pycoll._protocols import Call, LateError
from pycoll.errors import PeerError
from pycoll.transport.signals import Bytes, Work


def _dumps(value: Any) -> bytes:
    return pickle.dumps(value, protocol=5)


def _loads(data: Bytes) -> Any:
    try:
        return pickle.loads(data.data)
    except Exception as error:  # such as a class that this rank cannot import
        raise LateError(error) from None


def _one_pickle(engine: Engine, value: Any) -> list[bytes]:
    return [_dumps(value)]


def _pickle_each(engine: Engine, values: Any) -> list[bytes]:
    pickles = [_dumps(value) for value in ([None] * engine.size if values is None else values)]
    if len(pickles) != engine.size:
        raise ValueError(f"there are {len(pickles)} objects for {engine.size} ranks")
    return pickles


class _Offer:
    """The root's pickles, or its refusal, which the peers cannot see and so must be sent."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        root: Any,
        to_pickles: Callable[[Engine, Any], list[bytes]],
        given: Any,
    ) -> None:
        self._engine, self._name, self.root = engine, name, rank_in(engine.size, root)
        self._pickle = functools.partial(to_pickles, engine, given)
        self.pickles: list[bytes] = []
        self._refusal = self._attempt() if engine.rank == self.root else None

    def _attempt(self) -> Exception | None:
        try:
            self.pickles = self._pickle()
        except Exception as error:  # pickling runs the objects' own code
            return error
        return None

    def call(self, work: Work[Any]) -> Call:
        return Call(sign(self._name, details=f"root={self.root}"), work, self._refusal)

    def lengths(self, count: int) -> Work[list[int]]:
        """Those of the pickles. A negative one announces the text of a refusal instead."""
        engine, root, refusal = self._engine, self.root, self._refusal
        text = _dumps((type(refusal).__name__, str(refusal))) if refusal else b""
        lengths = np.array([len(data) for data in self.pickles] or [-len(text)] * count, np.int64)
        yield from blocks.bcast(engine, lengths, lengths, root, "header")
        listed: list[int] = lengths.tolist()
        if listed[0] >= 0:
            return listed
        kind, why = pickle.loads((yield from blocks.bcast_bytes(engine, text or -listed[0], root)))
        # The same mistake need not read the same, since it may quote an address.
        if (own := refusal or self._attempt()) and type(own).__name__ == kind:
            raise LateError(own)
        raise LateError(PeerError(f"rank {root} refused {self._name}: {kind}: {why}", root))


def bcast_object(engine: Engine, value: Any, root: Any) -> Call:
    offer = _Offer(engine, "bcast_object", root, _one_pickle, value)

    def work() -> Work[Any]:
        (nbytes,) = yield from offer.lengths(1)
        pickles = offer.pickles
        data = np.frombuffer(bytearray(pickles.pop()) if pickles else bytearray(nbytes), np.uint8)
        yield from blocks.bcast(engine, data, data, offer.root)
        return _loads(data)

    return offer.call(work())


def scatter_object(engine: Engine, values: Any, root: Any) -> Call:
    offer = _Offer(engine, "scatter_object", root, _pickle_each, values)

    def work() -> Work[Any]:
        lengths = yield from offer.lengths(engine.size)
        source = np.frombuffer(b"".join(offer.pickles), np.uint8)
        offer.pickles.clear()
        data = np.empty(lengths[engine.rank], np.uint8)
        yield from blocks.scatter(engine, source, data, lengths, offer.root)
        return _loads(data)

    return offer.call(work())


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
