"""The collectives that MPI runs: non-blocking and neighbourhood ones, and those we decline.

MPI moves the data, so the result is its own. Beside it runs a *shadow*: pycoll's call of as many
bytes, which is timed and traced. The request is complete when both are.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py import collectives
from pycoll._adapters.mpi4py.specs import is_in_place, lengths_of
from pycoll._adapters.mpi4py.timed.carrier import carried
from pycoll._adapters.mpi4py.timed.requests import Pending, Persistent, unpickled
from pycoll._adapters.mpi4py.timed.uncovered import name_uncovered
from pycoll._calls.collective import meeting
from pycoll._calls.methods import Methods
from pycoll._util.ndarrays import Array

Given = Mapping[str, Any]  # a call's arguments, by mpi4py's names
Shadow = Callable[[Any, str, Given], list[Any]]

_ANY_OP = "or"  # a shadow folds bytes of zero, and its result is not used


def _zeros(nbytes: int) -> Array:
    return np.zeros(nbytes, np.uint8)


def _lengths(name: str, spec: Any, blocks: int) -> list[int]:
    if not name.endswith("w"):
        return lengths_of(spec, blocks, name.endswith("v"))
    counts = [1] * blocks if len(spec) == 2 else spec[1][0] if len(spec) == 3 else spec[1]
    counts = [1] * blocks if counts is None else counts
    return [int(count) * kind.size for count, kind in zip(counts, spec[-1], strict=False)]


def _input(given: Given) -> Any:
    return given["recvbuf"] if is_in_place(given["sendbuf"]) else given["sendbuf"]


def _barrier(comm: Any, name: str, given: Given) -> list[Any]:
    return [comm._carrier.calls.ibarrier()]


def _bcast(comm: Any, name: str, given: Given) -> list[Any]:
    root = given.get("root", 0)
    data = _zeros(*_lengths(name, given["buf"], 1)) if comm.rank == root else None
    return [comm._carrier.calls.ibcast(data, root)]


def _scatter(comm: Any, name: str, given: Given) -> list[Any]:
    calls, root = comm._carrier.calls, given.get("root", 0)
    if comm.rank != root:
        return [calls.iscatter(None, root)]
    counts = _lengths(name, given["sendbuf"], comm.size)
    return [calls.iscatter(_zeros(sum(counts)), root, counts=counts)]


def _gather(comm: Any, name: str, given: Given) -> list[Any]:
    if is_in_place(given["sendbuf"]):
        part = _zeros(_lengths(name, given["recvbuf"], comm.size)[comm.rank])
    else:
        part = _zeros(*lengths_of(given["sendbuf"], 1, is_vector=False))
    calls = comm._carrier.calls
    return [calls.iallgather(part) if name[0] == "A" else calls.igather(part, given.get("root", 0))]


def _alltoall(comm: Any, name: str, given: Given) -> list[Any]:
    counts = _lengths(name, _input(given), comm.size)
    return [comm._carrier.calls.ialltoall(_zeros(sum(counts)), counts=counts)]


def _start_fold(calls: Methods, name: str, nbytes: int, root: int) -> Any:
    rooted = (root,) if name == "reduce" else ()
    return getattr(calls, f"i{name}")(_zeros(nbytes), _ANY_OP, *rooted)


def _fold(comm: Any, name: str, given: Given) -> list[Any]:
    blocks = comm.size if name.endswith("block") else 1
    nbytes = sum(lengths_of(_input(given), blocks, is_vector=False))
    collective = name.lower().removesuffix("_block")
    return [_start_fold(comm._carrier.calls, collective, nbytes, given.get("root", 0))]


def _exchange(comm: Any, payloads: Sequence[Array]) -> list[Any]:
    """The sends, and then the receives. On a grid, what goes down an axis comes from above."""
    calls, (sources, dests) = comm._carrier.calls_to_neighbours, comm.inoutedges
    by_way = isinstance(comm, MPI.Cartcomm)
    parts = [calls.isend(payloads[way], dest, way * by_way) for way, dest in enumerate(dests)]
    return parts + [calls.irecv(source, (way ^ 1) * by_way) for way, source in enumerate(sources)]


def _neighbours(comm: Any, name: str, given: Given) -> list[Any]:
    count = comm.outdegree
    if "allgather" in name:
        lengths = lengths_of(given["sendbuf"], 1, is_vector=False) * count
    else:
        lengths = _lengths(name, given["sendbuf"], count) if count else []
    return _exchange(comm, [_zeros(nbytes) for nbytes in lengths])


_FOLDS = ("Reduce", "Allreduce", "Scan", "Exscan", "Reduce_scatter", "Reduce_scatter_block")
COLLECTIVES: dict[str, Shadow] = {
    "Barrier": _barrier,
    "Bcast": _bcast,
    **dict.fromkeys(("Scatter", "Scatterv"), _scatter),
    **dict.fromkeys(("Gather", "Gatherv", "Allgather", "Allgatherv"), _gather),
    **dict.fromkeys(("Alltoall", "Alltoallv", "Alltoallw"), _alltoall),
    **dict.fromkeys(_FOLDS, _fold),
}
NEIGHBOURHOODS: dict[str, Shadow] = {
    f"Neighbor_{name}": _neighbours
    for name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw")
}


def _owner(name: str) -> type:
    return MPI.Topocomm if name in NEIGHBOURHOODS else MPI.Intracomm


def _starter(name: str, shadow: Shadow) -> Callable[..., Pending]:
    plain = getattr(_owner(name), f"I{name.lower()}")
    names = list(inspect.signature(plain).parameters)[1:]

    @carried
    @functools.wraps(plain)
    def start(comm: Any, *arguments: Any, **keywords: Any) -> Pending:
        real = plain(comm, *arguments, **keywords)  # first, since it checks the arguments
        given = dict(zip(names, arguments, strict=False)) | keywords
        return Pending(comm._carrier, shadow(comm, name, given), real)

    return start


def _blocking(name: str, start: Callable[..., Pending]) -> Callable[..., None]:
    @carried
    @functools.wraps(getattr(_owner(name), name))
    def call(comm: Any, *arguments: Any, **keywords: Any) -> None:
        start(comm, *arguments, **keywords).Wait()

    return call


def _persistent(name: str) -> Callable[..., Persistent]:
    """It has no shadow: ranks may start these in different orders, and pycoll's go in one."""
    plain = getattr(_owner(name), f"{name}_init")

    @carried
    @functools.wraps(plain)
    def initialize(comm: Any, *arguments: Any, **keywords: Any) -> Persistent:
        name_uncovered("persistent collectives", comm)
        carrier, real = comm._carrier, plain(comm, *arguments, **keywords)

        def start() -> Pending:
            real.Start()
            return Pending(carrier, [], real)

        return Persistent(carrier, start, real)

    return initialize


def methods(shadows: Mapping[str, Shadow]) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The non-blocking and persistent forms, and the blocking ones that pycoll never runs."""
    for name, shadow in shadows.items():
        start = _starter(name, shadow)
        yield f"I{name.lower()}", start
        yield f"{name}_init", _persistent(name)
        if name in NEIGHBOURHOODS:
            yield name, _blocking(name, start)


def exchange_objects(comm: Any, values: Sequence[Any]) -> list[Any]:
    """A lower-case neighbourhood collective. It needs no shadow, since its pickles are bytes."""
    pickles = [np.frombuffer(MPI.pickle.dumps(value), np.uint8) for value in values]
    with comm._carrier:
        results = [comm._carrier.wait(part) for part in _exchange(comm, pickles)]
    return [unpickled(data) for data in results[len(values) :]]


def _fold_objects(name: str) -> Callable[..., Any]:
    def fold(comm: Any, value: Any, op: Any, *root: int) -> Any:
        """The ranks have just found that there is too much for pycoll to gather."""
        with comm._carrier:
            engine = comm._carrier.session.engine
            engine.call(meeting(engine, "barrier"))  # so that none is in MPI while one is not done
            result = getattr(MPI.Intracomm, name)(comm, value, op, *root)
            nbytes = MPI.Intracomm.allreduce(comm, len(MPI.pickle.dumps(value)), MPI.MAX)
            _start_fold(comm._carrier.calls, name, nbytes, *(root or (0,))).wait()
        return result

    return fold


def shadow_declined_calls(timed: type[Any]) -> None:
    """The blocking collectives that the adapter leaves to MPI, on communicators of that class."""

    def either(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
        def call(comm: Any, *arguments: Any) -> Any:
            is_timed = isinstance(comm, timed) and comm._is_open
            return (ours if is_timed else getattr(MPI.Intracomm, name))(comm, *arguments)

        return call

    for name, shadow in COLLECTIVES.items():
        collectives.replace_plain(name, either(name, _blocking(name, _starter(name, shadow))))
    for name in ("reduce", "allreduce", "scan", "exscan"):
        collectives.replace_plain(name, either(name, _fold_objects(name)))
