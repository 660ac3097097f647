"""The names in `mpi4py.MPI` that have to know of timed communicators.

mpi4py's classes cannot be changed, so subclasses take their places in the module.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import communicators as accelerated
from pycoll._adapters.mpi4py.timed import communicators, uncovered
from pycoll._adapters.mpi4py.timed.point_to_point import Matched
from pycoll._adapters.mpi4py.timed.requests import Many, Pending, Persistent
from pycoll._rehearsal import timed_rank

_module: Any = MPI
_PROBES = {"Probe": "Mprobe", "Iprobe": "Improbe", "probe": "mprobe", "iprobe": "improbe"}


def cover(comm: accelerated.Intracomm) -> accelerated.Intracomm:
    """Collective."""
    if not MPI.Is_initialized() or MPI.Is_finalized():
        return comm
    _install()
    return communicators.timed(comm)


def cover_world() -> None:
    """As `mpi4py.MPI` is imported. If the program starts MPI itself, the set-up follows that."""
    _install()
    world = _module.COMM_WORLD
    world.__class__ = communicators.Intracomm  # a copy cannot be made before MPI has started

    accelerated.set_up(world)


def _stand_in(name: str, ours: type | None, members: Mapping[str, Any]) -> None:
    """Whatever is of mpi4py's class or of `ours` counts as an instance of the stand-in."""
    plain = getattr(MPI, name)
    kinds = (plain, ours) if ours else (plain,)

    class Meta(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return (
                isinstance(instance, kinds) if cls is made else super().__instancecheck__(instance)
            )

        def __subclasscheck__(cls, subclass: type) -> bool:
            return (
                issubclass(subclass, kinds) if cls is made else super().__subclasscheck__(subclass)
            )

        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            if cls is not made or ours is None:
                return super().__call__(*arguments, **keywords)
            is_copy = len(arguments) == 1 and isinstance(arguments[0], ours)
            return arguments[0] if is_copy else plain(*arguments, **keywords)

    made = Meta(name, (plain,), {"__module__": plain.__module__, "__slots__": (), **members})
    setattr(MPI, name, made)


def _kind_of(request: Pending) -> type:
    return Persistent if isinstance(request, Persistent) else Pending


@functools.cache
def _timed_subclass(theirs: type, ours: type) -> type:
    special = {name: getattr(ours, name) for name in ("__bool__", "__eq__", "__hash__", "handle")}
    members = {"__module__": theirs.__module__, "py2f": vars(Pending)["py2f"], **special}
    made: type = type(theirs)(theirs.__name__, (theirs, ours), members)
    return made


def _copying(plain: Any) -> dict[str, Any]:
    """A program's own subclass may be made from a timed request, whose state it then shares."""

    def new(kind: type, request: Any = None) -> Any:
        if not isinstance(request, Pending):
            return plain.__new__(kind, request)
        copy = plain.__new__(_timed_subclass(kind, _kind_of(request)))
        copy.__dict__ = vars(request)
        return copy

    return {"__new__": new, "__init__": lambda *_, **__: None}


def _by_instance(name: str) -> Callable[..., Any]:
    """For calls such as `MPI.Request.Wait(request)`."""
    plain = getattr(MPI.Prequest, name)

    def call(request: Any, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(_kind_of(request), name) if isinstance(request, Pending) else plain
        return method(request, *arguments, **keywords)

    return call


def _probing(name: str) -> Any:
    plain = getattr(MPI.Message, name)

    def probe(comm: MPI.Comm, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(comm, communicators.Intracomm):
            return getattr(comm, _PROBES[name])(*arguments, **keywords)
        return plain(comm, *arguments, **keywords)

    return staticmethod(probe)


@functools.cache
def _install() -> None:
    many = {name: member for name, member in vars(Many).items() if not name.startswith("_")}
    single = "Wait Test Get_status Cancel Free wait test get_status cancel free Start"
    members = many | {name: _by_instance(name) for name in single.split()}
    _stand_in("Prequest", Persistent, members | _copying(MPI.Prequest))
    members = {name: member for name, member in members.items() if not name.startswith("Start")}
    _stand_in("Request", Pending, members | _copying(MPI.Request))
    _stand_in("Message", Matched, {name: _probing(name) for name in _PROBES})
    for family in ("Win", "File"):
        _stand_in(family, None, uncovered.members_of(family))
    _module.Wtime = _wtime
    uncovered.watch_subclasses()


def _wtime(_plain: Callable[[], float] = MPI.Wtime) -> float:
    """Return an elapsed time on the calling processor."""
    job = timed_rank.of_job
    if job is None:
        return _plain()
    if job.model.is_virtual:
        return job.wtime()
    reading = _plain()
    job.wtime()
    return reading
