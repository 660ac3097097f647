"""The names in `mpi4py.MPI` that have to know of timed communicators.

mpi4py's classes cannot be changed, so subclasses take their places in the module.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import communicators as accelerated
from pycoll._adapters.mpi4py.timed import communicators
from pycoll._adapters.mpi4py.timed.point_to_point import Matched
from pycoll._adapters.mpi4py.timed.requests import Many, Pending, Persistent
from pycoll._setup import station
from pycoll._util import exits
from pycoll._util.warnings import warn_once
from pycoll.transport import platform
from pycoll.transport.timeline import own_work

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

    def then_open(start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = start(*arguments, **keywords)
            world._open()
            return result

        return call

    if MPI.Is_initialized():
        world._open()
    else:
        _module.Init, _module.Init_thread = then_open(MPI.Init), then_open(MPI.Init_thread)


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
            if cls is not made:
                return super().__call__(*arguments, **keywords)
            is_copy = ours is not None and len(arguments) == 1 and isinstance(arguments[0], ours)
            return arguments[0] if is_copy else plain(*arguments, **keywords)

    made = Meta(name, (plain,), {"__module__": plain.__module__, "__slots__": (), **members})
    setattr(MPI, name, made)


def _by_instance(name: str) -> Callable[..., Any]:
    """For calls such as `MPI.Request.Wait(request)`."""
    plain = getattr(MPI.Prequest, name)

    def call(request: Any, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(type(request), name) if isinstance(request, Pending) else plain
        return method(request, *arguments, **keywords)

    return call


def _probing(name: str) -> Any:
    plain = getattr(MPI.Message, name)

    def probe(comm: MPI.Comm, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(comm, communicators.Intracomm):
            return getattr(comm, _PROBES[name])(*arguments, **keywords)
        return plain(comm, *arguments, **keywords)

    return staticmethod(probe)


def _naming(what: str, method: Any) -> Any:
    def make(kind: type, *arguments: Any, **keywords: Any) -> Any:
        given = [a for a in (*arguments, *keywords.values()) if isinstance(a, MPI.Comm) and a]
        if given and given[0].size > 1:
            communicators.name_uncovered(what, given[0])
        with own_work():
            return kind(method(*arguments, **keywords))

    return classmethod(make)


@functools.cache
def _install() -> None:
    many = {name: member for name, member in vars(Many).items() if not name.startswith("_")}
    single = "Wait Test Get_status Cancel Free wait test get_status cancel free Start"
    members = many | {name: _by_instance(name) for name in single.split()}
    _stand_in("Prequest", Persistent, members)
    _stand_in("Request", Pending, {k: v for k, v in members.items() if not k.startswith("Start")})
    _stand_in("Message", Matched, {name: _probing(name) for name in _PROBES})
    makers = ("Create", "Allocate", "Allocate_shared", "Create_dynamic")
    _stand_in("Win", None, {n: _naming("MPI.Win", getattr(MPI.Win, n)) for n in makers})
    _stand_in("File", None, {"Open": _naming("MPI.File", MPI.File.Open)})
    _module.Wtime = _wtime
    exits.last_actions.append(_name_subclasses)


def _wtime(_plain: Callable[[], float] = MPI.Wtime) -> float:
    """Return an elapsed time on the calling processor."""
    job = station.of_job
    if job is None:
        return _plain()
    if job.model.is_virtual:
        return job.wtime()
    reading = _plain()
    job.wtime()
    return reading


def _name_subclasses() -> None:
    """A communicator that is wrapped in another class has mpi4py's methods again."""
    theirs = [kind for kind in MPI.Intracomm.__subclasses__() if kind.__module__ != "mpi4py.MPI"]
    names = [f"{kind.__module__}.{kind.__qualname__}" for kind in theirs]
    names = [name for name in names if not name.startswith("pycoll.")]
    if names and not platform.launched_rank():
        warn_once(
            f"neither timed nor traced, but left to MPI: any calls through {', '.join(names)}"
        )
