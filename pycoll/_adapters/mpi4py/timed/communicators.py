"""The timed communicator classes: how they are made, and what they leave to MPI."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import communicators as accelerated
from pycoll._adapters.mpi4py.timed import shadows
from pycoll._adapters.mpi4py.timed.carrier import Carrier, carried, close_freed, deliver_unclaimed
from pycoll._adapters.mpi4py.timed.point_to_point import PointToPoint
from pycoll._adapters.mpi4py.timed.uncovered import name_uncovered
from pycoll._session import config
from pycoll._util.own_work import own_work
from pycoll.timing import Timing

_ON_OBJECTS = "bcast scatter gather allgather alltoall reduce allreduce scan exscan"
_UNCOVERED = {
    "intercommunicators": "Create_intercomm Spawn Spawn_multiple Accept Connect",
    "partitioned messages": "Psend_init Precv_init",
}
_Plain = MPI.Intracomm


@functools.cache
def _keyval() -> int:
    """A carrier is an attribute of the MPI handle, so every Python object for that shares it."""
    return MPI.Comm.Create_keyval()


class Intracomm(PointToPoint, accelerated.Intracomm):  # type: ignore[misc]
    """An accelerated communicator, all of whose communication is timed and traced."""

    __module__ = "mpi4py.MPI"
    _carries = frozenset(vars(PointToPoint))  # for the statistics

    @functools.cached_property
    def _carrier(self) -> Carrier:  # type: ignore[override]
        """Collective, the first time for a handle."""
        state = self._state
        with own_work():
            # A trace alone needs a clock too, if one that charges nothing: it sends the receipts.
            state.set_up(None if config.setting("timing", str) else Timing())
        assert state.session is not None
        if (carrier := self.Get_attr(_keyval())) is None:
            self.Set_attr(_keyval(), carrier := Carrier(state.session, self))
        assert isinstance(carrier, Carrier)
        return carrier

    @property
    def _is_open(self) -> bool:
        return not self._carrier.session.closed

    def _set_up(self) -> None:
        self._open()

    def _open(self) -> Any:
        if self:
            self._carrier  # noqa: B018
        return self

    def _bear(self, kind: type[Any], make: Callable[..., Any], *args: Any, **named: Any) -> Any:
        with self._carrier, own_work():
            close_freed()
            self._carrier.meet()
            return super()._bear(_KINDS.get(kind, kind), make, *args, **named)._open()

    def Create_graph(self, *arguments: Any, **keywords: Any) -> Any:
        return self._bear(Graphcomm, _Plain.Create_graph, *arguments, **keywords)

    def Create_dist_graph(self, *arguments: Any, **keywords: Any) -> Any:
        return self._bear(Distgraphcomm, _Plain.Create_dist_graph, *arguments, **keywords)

    def Create_dist_graph_adjacent(self, *arguments: Any, **keywords: Any) -> Any:
        return self._bear(Distgraphcomm, _Plain.Create_dist_graph_adjacent, *arguments, **keywords)

    def Create_group(self, group: MPI.Group, tag: int = 0) -> Any:
        with own_work():
            return Intracomm(super().Create_group(group, tag))._open()

    def Idup(self, info: MPI.Info | None = None) -> Any:
        name_uncovered("all but the blocking collectives of a communicator from Idup", self)
        return accelerated.kind_for(self)(self).Idup(info)

    def Free(self) -> None:
        with own_work():
            if self and self != MPI.COMM_WORLD and self != MPI.COMM_SELF:
                self._carrier.free()
                del self._carrier
                vars(self).pop("_state", None)
            _Plain.Free(self)


class _Topology(Intracomm):
    def _open(self) -> Any:
        if super()._open():
            self._carrier.open_neighbourhood()
        return self

    def neighbor_allgather(self: Any, sendobj: Any) -> Any:
        return shadows.exchange_objects(self, [sendobj] * self.outdegree)

    def neighbor_alltoall(self: Any, sendobj: Any) -> Any:
        values = [None] * self.outdegree if sendobj is None else list(sendobj)
        if len(values) != self.outdegree:
            raise ValueError(f"expecting {self.outdegree} items, got {len(values)}")
        return shadows.exchange_objects(self, values)


class Cartcomm(_Topology, accelerated.Cartcomm):  # type: ignore[misc]
    __module__ = "mpi4py.MPI"


class Graphcomm(_Topology, MPI.Graphcomm):  # type: ignore[misc]
    __module__ = "mpi4py.MPI"


class Distgraphcomm(_Topology, MPI.Distgraphcomm):  # type: ignore[misc]
    __module__ = "mpi4py.MPI"


_KINDS: dict[type, type] = {
    accelerated.Intracomm: Intracomm,
    accelerated.Cartcomm: Cartcomm,
    accelerated.Graphcomm: Graphcomm,
    accelerated.Distgraphcomm: Distgraphcomm,
}


def _in_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a blocking collective. Unless it is also `carried`, its pickling counts as computing."""

    @functools.wraps(method)
    def call(comm: Intracomm, *arguments: Any, **keywords: Any) -> Any:
        comm._carrier.acquire()
        try:
            result = comm._carrier.collectively(method, comm, *arguments, **keywords)
        finally:
            comm._carrier.release()
        deliver_unclaimed()
        return result

    return call


def _naming(what: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(comm: Intracomm, *arguments: Any, **keywords: Any) -> Any:
        name_uncovered(what, comm)
        with own_work():
            return method(comm, *arguments, **keywords)

    return call


def _methods() -> Iterable[tuple[str, Callable[..., Any]]]:
    yield from shadows.methods(shadows.COLLECTIVES)
    for name in (*shadows.COLLECTIVES, "barrier"):
        yield name, carried(_in_turn(getattr(accelerated.Intracomm, name)))
    for name in _ON_OBJECTS.split():
        yield name, _in_turn(getattr(accelerated.Intracomm, name))
    for what, names in _UNCOVERED.items():
        for name in names.split():
            yield name, _naming(what, getattr(_Plain, name))


for _name, _method in _methods():
    setattr(Intracomm, _name, _method)
for _name, _method in shadows.methods(shadows.NEIGHBOURHOODS):
    setattr(_Topology, _name, _method)
shadows.shadow_declined_calls(Intracomm)


def timed(comm: accelerated.Intracomm) -> accelerated.Intracomm:
    """Collective. One that was set up before the timing or the trace stays as it is."""
    session = comm._state.session
    if isinstance(comm, Intracomm) or (session is not None and not session.engine.is_timed()):
        return comm
    with own_work():
        opened: Intracomm = _KINDS[accelerated.kind_for(comm)](comm)._open()
    return opened
