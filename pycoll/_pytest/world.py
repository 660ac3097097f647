"""`MPI.COMM_WORLD` as a test sees it: exactly its ranks, slowed on request, and left empty."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest
from mpi4py import MPI

import pycoll
from pycoll._pmpi import job, loading

if TYPE_CHECKING:
    from pycoll._pmpi.observing import Observation

_PROBES = 16  # an MPI may take in as little as one message at each probe


class _StandIn(MPI.Intracomm):
    """Passes every call on to `target`, so that references taken at import follow the test."""

    def __getattribute__(self, name: str) -> Any:
        target = _fields(self).get("target")
        if target is None or name in ("__reduce__", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        return getattr(target, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _current_world, ()


def _fields(stand_in: MPI.Intracomm) -> Any:
    return object.__getattribute__(stand_in, "__dict__")


def _aim(stand_in: MPI.Intracomm, target: MPI.Intracomm) -> None:
    """Compiled code takes the handle straight from the object."""
    _fields(stand_in)["target"] = target
    ctypes.memmove(MPI._addressof(stand_in), MPI._addressof(target), MPI._sizeof(target))


def _current_world() -> MPI.Intracomm:
    return MPI.COMM_WORLD


class World:
    """The ranks of a test. `timed` says whether any of their tests will be slowed."""

    def __init__(self, ranks: MPI.Intracomm, timed: bool) -> None:
        self.plain = self.comm = ranks
        if timed:
            self.comm = _StandIn(ranks)
            _aim(self.comm, ranks)
            job.is_needless = True
        self._observation: Observation | None = None  # of the calls that MPI runs
        self._timing: str | None = None  # while the test is being slowed
        self._slowed: MPI.Intracomm | None = None
        self._slowing = pytest.MonkeyPatch()
        self._drains: list[MPI.Request] = []

    @contextlib.contextmanager
    def lent(self, module: ModuleType | None, timing: str | None) -> Iterator[None]:
        """Be the world, in mpi4py and in the test's module, for the length of a test."""
        with pytest.MonkeyPatch.context() as patch:
            if (previous := MPI.COMM_WORLD) is not self.comm:
                for holder in filter(None, (MPI, module)):
                    for name in [name for name, held in vars(holder).items() if held is previous]:
                        patch.setattr(holder, name, self.comm)
            if timing is not None:
                # The adapter keeps one set of settings for each MPI handle, hence a new handle.
                with pytest.MonkeyPatch.context() as settings:
                    settings.setenv("PYCOLL_TIMING", timing)
                    self._slowed = pycoll.accelerate(self.plain.Dup())
                    self._observe()
            self._set_timing(timing)
            try:
                yield
            finally:
                self._set_timing(None)

    def _observe(self) -> None:
        if loading.is_loaded():
            from pycoll._pmpi import silence
            from pycoll._pmpi.observing import Observation

            silence.install()
            self._observation = Observation(self.plain)

    @contextlib.contextmanager
    def at_full_speed(self) -> Iterator[None]:
        """For making what outlives the test, and so must not take its timing."""
        timing = self._timing
        self._set_timing(None)
        try:
            yield
        finally:
            self._set_timing(timing)

    def _set_timing(self, timing: str | None) -> None:
        self._slowing.undo()
        self._timing = timing
        if timing is not None:
            self._slowing.setenv("PYCOLL_TIMING", timing)
        if self._slowed is not None:
            _aim(self.comm, self.plain if timing is None else self._slowed)
        if self._observation is not None:
            (self._observation.suspend if timing is None else self._observation.resume)()

    def has_message(self) -> bool:
        return any(self.plain.Iprobe() for _ in range(_PROBES))

    def settle(self, check: bool = True) -> list[str]:
        """Once every rank has finished the test: clear up, and say what it left behind."""
        left = self._drain(self.plain) if check else []
        if (observation := self._observation) is not None:
            self._observation = None
            observation.close()
        if (slowed := self._slowed) is not None:
            self._slowed = None
            left += self._drain(slowed)
            try:
                slowed.Free()
            except pycoll.Error as error:
                left.append(f"{type(error).__name__}: {error}")
        return left

    def _drain(self, comm: MPI.Intracomm) -> list[str]:
        left, status = [], MPI.Status()
        while any(comm.Iprobe(status=status) for _ in range(_PROBES)):
            source, tag, nbytes = status.source, status.tag, status.Get_count()
            left.append(
                f"a message from rank {source} to rank {comm.rank} on MPI.COMM_WORLD "
                f"(tag {tag}, {nbytes} bytes) was never received"
            )
            # No waiting: a long message moves only while its sender is inside MPI.
            self._drains.append(comm.Irecv(bytearray(nbytes), source, tag))
        return left
