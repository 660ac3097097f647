"""A group that torch's key-value store serves. It needs no MPI."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch.distributed import PrefixStore, Store

from pycoll._system import platform
from pycoll._util.interrupts import suppress
from pycoll.errors import Error
from pycoll.transport.channel import Lane
from pycoll.transport.group import Address, Wait, share
from pycoll.transport.torch.lane import GlooLane
from pycoll.transport.torch.wire import Wire

_NONCE_NBYTES = 8


def fresh_part(store: Store, members: Sequence[int], rank: int, wait: Wait) -> Store:
    """A part of the store that no earlier group has written to. Collective.

    torch gives the same keys again after `destroy_process_group`, and when torchrun restarts a job.
    So each rank draws a nonce, and trusts only a list from rank 0 that has it. Groups that
    each rank makes only for itself also get the same keys, so the members' ranks are part of them.
    """
    size, names = len(members), " ".join(map(str, members))
    store = PrefixStore(f"pycoll/{hashlib.sha256(names.encode()).hexdigest()[:16]}", store)
    nonce = os.urandom(_NONCE_NBYTES).hex()
    store.set(f"nonce/{rank}", nonce)
    nonces = [f"nonce/{peer}" for peer in range(size)]
    listed = [""]

    def is_listed() -> bool:
        if store.check(["list"]):
            listed[:] = store.get("list").decode().split()
        return nonce in listed

    def all_agree() -> bool:
        if store.check(nonces):
            found = [value.decode() for value in store.multi_get(nonces)]
            if found != listed:
                store.set("list", " ".join(found))
                listed[:] = found
        return bool(store.add(f"{nonce}/agreed", 0) == size - 1)

    wait(is_listed if rank else all_agree)
    if rank:
        store.add(f"{listed[0]}/agreed", 1)
    return PrefixStore(listed[0] if rank else nonce, store)


def host() -> tuple[object, ...]:
    """Equal for processes that can open each other's memory, and that a user calls one host."""
    processes = ""
    with suppress(OSError):
        processes = os.readlink("/proc/self/ns/pid")
    return platform.kernel(), os.uname().nodename, processes, os.getuid()


class StoreGroup:
    """It has `store` to itself."""

    no_rank = -1
    is_borrowed = ends_together = False
    channel = "Gloo"

    def __init__(
        self, store: Store, rank: int, size: int, name: str, world: tuple[int, int], wait: Wait
    ) -> None:
        self._store, self.rank, self.size, self.name = store, rank, size, name
        self.world_rank, self.world_size = world
        self._wait, self._rounds = wait, 0
        self._wire: Wire | None = None

    def wait_by(self, wait: Wait, has_timeout: bool) -> None:
        self._wait = wait

    def wait(self, done: Callable[[], bool]) -> None:
        self._wait(done)

    def _next_key(self) -> str:
        self._rounds += 1
        return str(self._rounds)

    def _await(self, key: str) -> None:
        """Count this rank in, and wait for the others."""
        if self._store.add(key, 1) < self.size:
            self._wait(lambda: self._store.add(key, 0) == self.size)

    def barrier(self) -> None:
        """Rank 0 leaves last, since the store often ends with its process."""
        self._await(self._next_key())
        if self.rank:
            self._store.add(self._next_key(), 1)
        else:
            self._await(self._next_key())

    def allgather(self, data: bytes) -> list[bytes]:
        key = self._next_key()
        self._store.set(f"{key}/{self.rank}", data)
        self._await(key)
        return list(self._store.multi_get([f"{key}/{rank}" for rank in range(self.size)]))

    def _child(self, prefix: str, rank: int, size: int) -> StoreGroup:
        world = self.world_rank, self.world_size
        return StoreGroup(PrefixStore(prefix, self._store), rank, size, "", world, self._wait)

    def split(self, color: int | None, key: int) -> StoreGroup | None:
        wishes = share(self, (color, key))
        chosen = sorted((k, rank) for rank, (c, k) in enumerate(wishes) if c == color)
        prefix, rank = f"{self._next_key()}/{color}", chosen.index((key, self.rank))
        return None if color is None else self._child(prefix, rank, len(chosen))

    def dup(self) -> StoreGroup:
        return self._child(self._next_key(), self.rank, self.size)

    def for_lanes(self) -> StoreGroup:
        child = self.dup()
        self.barrier()  # nothing interrupts Gloo while it connects
        child._wire = Wire(child._store, self.rank, self.size)
        return child

    def free(self) -> None:
        if self._wire is not None:
            self._wire.close()

    def first_of_host(self) -> int:
        return share(self, mine := host()).index(mine)

    def clock_offset(self, leaders: Sequence[int]) -> float:
        """A store is too slow to time round trips, so this trusts the hosts' wall clocks."""
        began: list[float] = share(self, time.time() - time.monotonic())
        return began[self.rank] - began[0]

    def handle(self) -> Any:
        raise Error("these ranks met through torch's store, and have no MPI communicator")

    def lane(self, index: int, tally: Any, rank: int, addresses: Sequence[Address]) -> Lane:
        assert self._wire is not None
        return GlooLane(self._wire, index, tally, rank, addresses)

    def lost(self) -> Collection[int]:
        return self._wire.lost() if self._wire else ()

    def poller(self) -> Callable[[], object]:
        return _nothing

    def open_roll_call(self) -> None:
        pass

    def catch_up(self) -> None:
        pass

    def allows_threads(self) -> bool:
        return True

    def admit_thread(self) -> None:
        pass


def _nothing() -> None:
    pass
