"""`pycoll run --stats`: counts and times the calls on all accelerated communicators."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import encoding, specs
from pycoll._adapters.mpi4py.communicators import Cartcomm, Intracomm
from pycoll._util import exits
from pycoll._util.text import format_seconds, round_nbytes
from pycoll.transport.mpi import process

_COLLECTIVES = (
    "Barrier Bcast Scatter Scatterv Gather Gatherv Allgather Allgatherv Alltoall Alltoallv "
    "Alltoallw Reduce Allreduce Scan Exscan Reduce_scatter Reduce_scatter_block Neighbor_allgather "
    "Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw"
)
_MESSAGES = "Send Ssend Bsend Rsend Recv Sendrecv Sendrecv_replace Probe Mprobe"
_Key = tuple[str, str]  # a call, and who ran it

_totals: dict[_Key, list[float]] = {}  # calls, bytes and seconds
_reported = False


def install(intracomm: type = Intracomm, cartcomm: type = Cartcomm) -> None:
    for blocking in f"{_COLLECTIVES} {_MESSAGES}".split():
        for name in (blocking, f"I{blocking.lower()}", blocking.lower(), f"i{blocking.lower()}"):
            kind = intracomm if hasattr(intracomm, name) else cartcomm
            if hasattr(kind, name):
                setattr(kind, name, _counted(name, getattr(kind, name)))
    exits.last_actions.append(_report)
    if MPI.Is_initialized():
        _watch_for_finalize()
    for name in ("Init", "Init_thread"):
        setattr(MPI, name, _then_watch(getattr(MPI, name)))


def _then_watch(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def started(*arguments: Any, **keywords: Any) -> Any:
        result = start(*arguments, **keywords)
        _watch_for_finalize()
        return result

    return started


def _counted(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def counted(comm: Intracomm, *arguments: Any, **keywords: Any) -> Any:
        before, began = comm._state.accelerated, time.perf_counter()
        result = method(comm, *arguments, **keywords)
        seconds = time.perf_counter() - began
        is_ours = comm._state.accelerated > before or name in getattr(comm, "_carries", ())
        runner = "pycoll" if is_ours else "MPI"
        totals = _totals.setdefault((name, runner), [0, 0, 0.0])
        given = signature.bind(comm, *arguments, **keywords).arguments
        nbytes = 0
        with contextlib.suppress(Exception):  # an iterator that the call has used up, say
            nbytes = _nbytes(comm, name, given, result)
        for position, amount in enumerate((1, nbytes, seconds)):
            totals[position] += amount
        return result

    return counted


def _nbytes(comm: Intracomm, name: str, given: Mapping[str, Any], result: Any) -> int:
    """What this rank put into a call. For a receive, a bcast or a scatter, what it had room for."""
    call = name.lower().removeprefix("i")
    if MPI.PROC_NULL in (given.get("dest"), None if "dest" in given else given.get("source")):
        return 0
    if name.islower():
        if call in ("recv", "bcast", "scatter"):
            return 0 if name == "irecv" else encoding.nbytes_of(result)
        return sum(encoding.nbytes_of(given[key]) for key in ("obj", "sendobj") if key in given)
    if call.endswith("w") or not given.keys() & {"buf", "sendbuf"}:
        return 0
    sent, received = given.get("sendbuf", given.get("buf")), given.get("recvbuf")
    if call.startswith("scatter") or specs.is_in_place(sent):
        if specs.is_in_place(received):
            return 0
        spec, is_whole = received, "gather" in call
    else:
        spec, is_whole = sent, False
    blocks = comm.size if is_whole or "alltoall" in call or call.endswith("block") else 1
    if call.startswith("neighbor_alltoall"):
        blocks = len(MPI.Topocomm(comm).outedges)
    lengths = specs.lengths_of(spec, blocks, (is_whole or "alltoall" in call) and call[-1] == "v")
    return lengths[comm.rank] if is_whole else sum(lengths)


@functools.cache
def _watch_for_finalize() -> None:
    process.before_finalize(_report)


def _report() -> None:
    global _reported
    if _reported or not MPI.Is_initialized() or MPI.Is_finalized():
        return
    _reported = True
    everyone = MPI.Intracomm(MPI.COMM_WORLD).gather(_totals)
    if everyone is not None:
        sys.stdout.flush()
        sys.stderr.write("".join(f"{line}\n" for line in _table(everyone)))


def _table(everyone: list[dict[_Key, list[float]]]) -> Iterable[str]:
    sums: dict[_Key, list[float]] = {}
    for totals in everyone:
        for key, amounts in totals.items():
            sums[key] = [a + b for a, b in zip(sums.get(key, [0, 0, 0]), amounts, strict=True)]
    row = "{:<22}{:<8}{:>12}{:>12}{:>15}".format
    yield row("Call", "Run by", "Count", "Bytes", "Time per rank")
    for (name, runner), (calls, nbytes, seconds) in sorted(sums.items(), key=lambda s: -s[1][2]):
        per_rank = format_seconds(seconds / len(everyone))
        yield row(name, runner, f"{calls:,}", round_nbytes(int(nbytes)), per_rank)
    yield f"Counts and bytes are sums over {len(everyone)} ranks. Waits for requests are left out."
