"""The moves on raw bytes that the calls are built from."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from pycoll._engine import Engine
from pycoll._routing import Cargo, Route
from pycoll.collectives.selection import size_class
from pycoll.transport.signals import Array, Work
from pycoll.transport.tiling import Layout, part_lengths


@functools.lru_cache(maxsize=1024)
def even(count: int, blocks: int, whole_input: bool = True) -> Layout:
    return Layout.of(part_lengths(count, blocks), whole_input)


def bcast(
    engine: Engine, source: Array | None, result: Array, root: int, cargo: Cargo = "arrays"
) -> Work[None]:
    route = engine.router.route("bcast", size_class(result.nbytes), root, cargo=cargo)
    return engine.run(route, even(result.nbytes, route.job.plan.blocks), source, result)


def bcast_bytes(engine: Engine, data: bytes | int, root: int) -> Work[bytes]:
    """The root gives the bytes; the others give their number."""
    buffer = (
        np.empty(data, np.uint8) if isinstance(data, int) else np.frombuffer(data, np.uint8).copy()
    )
    yield from bcast(engine, buffer, buffer, root, "header")
    return buffer.tobytes()


def scatter(
    engine: Engine, source: Array | None, result: Array, lengths: Sequence[int], root: int
) -> Work[None]:
    route = engine.router.route("scatter", size_class(sum(lengths)), root)
    return engine.run(route, Layout.of(lengths, whole_output=False), source, result)


def allgather(engine: Engine, source: Array, result: Array, lengths: Sequence[int]) -> Work[None]:
    route = engine.router.route("allgather", size_class(sum(lengths)))
    return engine.run(route, Layout.of(lengths, whole_input=False), source, result)


def allgather_alike(engine: Engine, mine: Array, cargo: Cargo) -> Work[Array]:
    """Stack a small array that has the same size on every rank."""
    result = np.empty((engine.size, *mine.shape), mine.dtype)
    route = engine.router.route("allgather", size_class(result.nbytes), cargo=cargo)
    yield from engine.run(route, even(result.nbytes, engine.size, False), mine, result)
    return result


def lengths_route(engine: Engine, root: int) -> Route | None:
    """How a gather's lengths reach its root, unless other ranks need them too."""
    route = engine.router.route("gather", 0, root, cargo="header")
    relays = engine.router.route("gather", 0, root).choice.algorithm.relays
    return None if relays or route.choice.algorithm.relays else route


def gather_lengths(engine: Engine, length: int, root: int | None) -> Work[list[int]]:
    """The ranks' lengths, as far as this rank's part in a gather needs them; zero for the rest."""
    mine = np.array(length, np.int64)
    route = None if root is None else lengths_route(engine, root)
    if route is None:
        lengths = yield from allgather_alike(engine, mine, "header")
    else:
        lengths = np.zeros(engine.size, np.int64)
        lengths[engine.rank] = length
        yield from engine.run(route, even(lengths.nbytes, engine.size, False), mine, lengths)
    listed: list[int] = lengths.tolist()
    return listed


def gather(
    engine: Engine, source: Array, result: Array | None, lengths: Sequence[int], root: int | None
) -> Work[None]:
    """With no root, every rank gets the result."""
    if root is None:
        assert result is not None
        return allgather(engine, source, result, lengths)
    route = engine.router.route("gather", 0, root)
    return engine.run(route, Layout.of(lengths, whole_input=False), source, result)


def swap_lengths(engine: Engine, sent: Sequence[int]) -> Work[tuple[list[int], int]]:
    """For an alltoall: what each rank sends to this one, and the most that any sends to any."""
    pairs = np.array(list(zip(sent, itertools.repeat(max(sent)))), np.int64)
    received = np.empty_like(pairs)
    route = engine.router.route("alltoall", size_class(pairs.nbytes), cargo="header")
    yield from engine.run(route, even(pairs.nbytes, engine.size), pairs, received)
    lengths, longest = received.T.tolist()
    return lengths, max(longest)


def alltoall(
    engine: Engine,
    source: Array,
    result: Array,
    sent: Sequence[int],
    received: Sequence[int],
    longest: int,
) -> Work[None]:
    route = engine.router.route("alltoall", size_class(longest * engine.size))
    return engine.run(route, Layout.exchange(sent, received, longest), source, result)
