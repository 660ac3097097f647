"""A group that MPI serves."""

from __future__ import annotations

import functools
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from pycoll._system import platform
from pycoll._util.own_work import own_work
from pycoll.errors import Error
from pycoll.transport.channel import Lane
from pycoll.transport.group import Address, Wait
from pycoll.transport.mpi import abort, blocking, process, world
from pycoll.transport.mpi.lane import MpiLane
from pycoll.transport.mpi.library import MPI, mark_as_own

_CLOCK_TRIPS = 20
_UNUSED_TAG = 32767


def group_of(mpi_comm: Any, is_borrowed: bool = False) -> MpiGroup:
    """A user's communicator, or for `None` the world. It stays the user's, so duplicate it."""
    comm = MPI.COMM_WORLD if mpi_comm is None else mpi_comm
    is_live = isinstance(comm, MPI.Comm) and comm != MPI.COMM_NULL
    if is_live:
        # Without MPI_Init, only a session can have made it.
        is_made = comm not in (MPI.COMM_WORLD, MPI.COMM_SELF)
        process.start(has_session=is_made and not MPI.Is_finalized())
    if not is_live or comm.Is_inter():
        kinds = "a live mpi4py intracommunicator or a torch process group"
        raise TypeError(f"mpi_comm must be {kinds}, not {comm!r}")
    is_alone = world.find().size == 1 and not platform.is_under_mpirun()
    if comm != MPI.COMM_SELF and (is_alone or platform.is_under_torchrun()):
        process.refuse_other_launcher()
    name = "world" if comm == MPI.COMM_WORLD else comm.Get_name() or "unnamed"
    return MpiGroup(MPI.Intracomm(comm), name, is_borrowed)


@own_work()
def group_among(world_ranks: Sequence[int], name: str) -> MpiGroup:
    """Collective among these ranks alone, which must all have come. The caller frees it."""
    parent = MPI.Intracomm(MPI.COMM_WORLD)
    everyone = parent.Get_group()
    members = everyone.Incl(world_ranks)
    comm = parent.Create_group(members)
    for handle in (members, everyone):
        handle.Free()
    return MpiGroup(comm, name)


@own_work()
def allgather_now(comm: MPI.Intracomm, data: bytes) -> bytearray:
    """As many bytes from each rank. Nothing interrupts it, so all ranks must be known to come."""
    everyone = bytearray(len(data) * comm.size)
    comm.Allgather(data, everyone)
    return everyone


def start_allgather(comm: MPI.Intracomm, data: bytes) -> Callable[[], bytearray]:
    """The same without waiting. Returns what waits for it."""
    everyone = bytearray(len(data) * comm.size)
    request = blocking.start(functools.partial(comm.Iallgather, data, everyone))

    def finish() -> bytearray:
        blocking.wait_for(request)
        return everyone

    return finish


@functools.cache
def _poller() -> Callable[[], object]:
    # A probe that finds a message need not do anything else, so ask for one that never comes.
    comm = world.find().comm
    return functools.partial(comm.Iprobe, comm.rank, _UNUSED_TAG)


def _is_main_thread() -> bool:
    if world.is_initialized():
        return MPI.Is_thread_main()
    return threading.current_thread() is threading.main_thread()  # Open MPI's answer would crash


def _spin(done: Callable[[], bool]) -> None:
    while not done():
        os.sched_yield()


class MpiGroup:
    channel = "mpi"
    ends_together = True

    def __init__(self, comm: MPI.Intracomm, name: str = "", is_borrowed: bool = False) -> None:
        self._comm, self.name, self.is_borrowed = comm, name, is_borrowed
        self.rank, self.size = comm.rank, comm.size
        self.no_rank = MPI.PROC_NULL
        self._wait: Wait = _spin
        self._has_timeout = False

    @property
    def world_rank(self) -> int:
        return world.find().rank

    @property
    def world_size(self) -> int:
        return world.find().size

    def handle(self) -> MPI.Intracomm:
        if not self._comm:
            raise Error("comm.mpi has been freed; leave that to comm.close()")
        return self._comm

    def wait_by(self, wait: Wait, has_timeout: bool) -> None:
        self._wait, self._has_timeout = wait, has_timeout

    def wait(self, done: Callable[[], bool]) -> None:
        self._wait(done)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        action = functools.partial(method, *arguments)
        return blocking.call(self._comm, action, self._wait, self._has_timeout)

    def _child(self, comm: MPI.Intracomm) -> MpiGroup:
        child = MpiGroup(comm)
        child.wait_by(self._wait, self._has_timeout)
        return child

    def barrier(self) -> None:
        blocking.finish(self._comm.Ibarrier, self._wait)

    def allgather(self, data: bytes) -> list[bytes]:
        comm, length = self._comm, np.array([len(data)], np.int64)
        lengths = np.empty(self.size, np.int64)
        blocking.finish(functools.partial(comm.Iallgather, length, lengths), self._wait)
        counts, joined = lengths.tolist(), bytearray(int(lengths.sum()))
        start = functools.partial(comm.Iallgatherv, data, [joined, counts, MPI.BYTE])
        blocking.finish(start, self._wait)
        ends = itertools.accumulate(counts)
        return [bytes(joined[end - n : end]) for n, end in zip(counts, ends, strict=True)]

    def split(self, color: int | None, key: int) -> MpiGroup | None:
        part = self._call(self.handle().Split, MPI.UNDEFINED if color is None else color, key)
        return None if color is None else self._child(part)

    def dup(self) -> MpiGroup:
        return self._twin() if self.is_borrowed else self._own(self._call(self.handle().Dup))

    def for_lanes(self) -> MpiGroup:
        mark_as_own((twin := self._twin())._comm, "lanes")
        return twin

    def _twin(self) -> MpiGroup:
        """Not by `Dup`, which runs the copy functions of the program's attributes."""
        return self._own(self._call(self.handle().Split, 0, self.rank))

    def _own(self, comm: MPI.Intracomm) -> MpiGroup:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        return self._child(comm)

    @own_work()
    def free(self) -> None:
        self._wait = _spin
        if not self.is_borrowed:
            self._comm.free()

    @own_work()
    def first_of_host(self) -> int:
        # Being able to open a peer's memory proves nothing: containers may share process ids.
        local = self._call(self._comm.Split_type, MPI.COMM_TYPE_SHARED, self.rank)
        theirs, ours = local.Get_group(), self._comm.Get_group()
        (lowest,) = theirs.Translate_ranks([0], ours)
        for handle in (theirs, ours, local):
            handle.Free()
        return int(lowest)

    def clock_offset(self, leaders: Sequence[int]) -> float:
        """Each leader asks rank 0 the time, and trusts the quickest of its round trips."""
        comm, best, theirs = self.for_lanes().handle(), (math.inf, 0.0), np.zeros(1)
        for leader in leaders:
            for _ in range(_CLOCK_TRIPS if self.rank in (0, leader) else 0):
                if self.rank == 0:
                    comm.Recv(theirs, leader)
                    comm.Send(np.array([time.monotonic()]), leader)
                else:
                    asked = time.monotonic()
                    comm.Sendrecv_replace(theirs, 0, source=0)
                    trip = time.monotonic() - asked
                    best = min(best, (trip, float(theirs[0]) - asked - trip / 2))
        comm.Free()
        return best[1]

    def lane(self, index: int, tally: Any, rank: int, addresses: Sequence[Address]) -> Lane:
        return MpiLane(self._comm, index, tally, rank, addresses)

    def lost(self) -> Collection[int]:
        return ()  # the launcher ends the job

    def poller(self) -> Callable[[], object]:
        return _poller()

    @own_work()
    def open_roll_call(self) -> None:
        if abort.needs_roll_call() and self.size == self.world_size:
            ordered = self._call(self._comm.Split, 0, self.world_rank)
            abort.open_roll_call(ordered, self._wait)
            ordered.Free()

    def catch_up(self) -> None:
        blocking.pay()
        abort.answer_roll_call()

    def allows_threads(self) -> bool:
        return process.obstacle_to_threads() is None

    def admit_thread(self) -> None:
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED and not _is_main_thread():
            raise Error(
                "MPI was started at a thread level that lets only the main thread communicate; "
                "leave mpi4py.rc.thread_level at its default"
            )
