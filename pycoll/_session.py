"""Everything that one communicator owns, from its set-up to its close."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pycoll import _guard, _lifetime, _process, _shortcuts
from pycoll._connect import Connection, connect
from pycoll._engine import Engine
from pycoll._exposure import Exposure
from pycoll._mpi import MPI
from pycoll._post import Post
from pycoll._served import Server
from pycoll._settings import Settings
from pycoll._trace import tracing
from pycoll.transport.compiled import core
from pycoll.window import Window


def begin(mpi_comm: MPI.Intracomm | None, keywords: Mapping[str, Any]) -> Session:
    stand_in: Session | None = _process.bystander()
    if stand_in is not None:
        return stand_in
    _process.start()
    parent = MPI.COMM_WORLD if mpi_comm is None else mpi_comm
    if not isinstance(parent, MPI.Comm) or parent == MPI.COMM_NULL or parent.Is_inter():
        raise TypeError(f"mpi_comm must be a live mpi4py intracommunicator, not {parent!r}")
    name = "world" if parent == MPI.COMM_WORLD else parent.Get_name() or "unnamed"
    return Session(MPI.Intracomm(parent), keywords, name)


class Session:
    def __init__(
        self,
        parent: MPI.Intracomm,
        origin: Mapping[str, Any] | Connection,
        name: str,
        traced: bool = True,
    ) -> None:
        _lifetime.install()
        connection = connect(parent, origin)
        self.engine = engine = Engine(connection, name)
        self._heritage = replace(connection, shared=None, executor=None)
        self.post, self._server = Post(engine), Server(engine.comm, engine.clock)
        engine.services += [self.post, self._server]
        self._children = itertools.count(1)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._server.on_restart.clear)
        _lifetime.register(engine, self._cleanup.close)
        if traced:
            tracing.join_whole_job(engine, self._untimed_twin)

    def _untimed_twin(self) -> Engine:
        heritage = replace(self._heritage, settings=Settings(transport="mpi"))
        return Session(self.engine.comm, heritage, "trace", traced=False).engine

    def window(self, n: Any, dtype: Any) -> Window:
        return Window(self.engine, Exposure(self.engine, self._server, n, dtype))

    @property
    def closed(self) -> bool:
        return self.engine.shut == _lifetime.CLOSED

    def add_shortcuts(self, communicator: object, base: type) -> None:
        if shortcuts := _shortcuts.install(communicator, base, self.engine):
            self._cleanup.callback(shortcuts.close)

    def shortcuts_for_mpi_ops(self, translate: _shortcuts.Translate) -> core.Shortcuts | None:
        if shortcuts := _shortcuts.for_mpi_ops(self.engine, translate):
            self._cleanup.callback(shortcuts.close)
        return shortcuts

    def dup(self) -> Session:
        engine = self.engine
        return Session(engine.comm, self._heritage, f"{engine.name}.dup{next(self._children)}")

    def split(self, wishes: Sequence[tuple[int | None, int]]) -> Session | None:
        """`wishes` has every rank's color and key. They may be integers that MPI could not take."""
        engine, serial = self.engine, next(self._children)
        color = wishes[engine.rank][0]
        members = sorted((key, rank) for rank, (c, key) in enumerate(wishes) if c == color)
        ranks = [rank for _, rank in members]
        part = engine.comm.Split(
            MPI.UNDEFINED if color is None else ranks[0], ranks.index(engine.rank)
        )
        if color is None:
            return None
        try:
            name = f"{engine.name}.split{serial}[{color}]"
            return Session(MPI.Intracomm(part), self._heritage, name)
        finally:
            part.Free()

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return _guard.guard(self.engine)

    def close(self, error: BaseException | None = None) -> None:
        _lifetime.close(self.engine, error)
