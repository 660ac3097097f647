"""What is left to MPI: naming it, and keeping timed messages moving while its ranks gather."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py.timed.carrier import deliver_unclaimed
from pycoll._runtime import progress
from pycoll._system import platform
from pycoll._util import exits
from pycoll._util.own_work import own_work
from pycoll._util.warnings import warn_once

_MAKERS = {"Win": "Create Allocate Allocate_shared Create_dynamic", "File": "Open"}
_COLLECTIVES = {
    "Win": "Fence Set_info Free",
    "File": "Read_all Write_all Read_at_all Write_at_all Read_ordered Write_ordered Seek_shared "
    "Read_all_begin Write_all_begin Read_at_all_begin Write_at_all_begin Read_ordered_begin "
    "Write_ordered_begin Set_view Set_size Preallocate Set_info Set_atomicity Sync Close",
}
_comms: dict[tuple[str, int], MPI.Intracomm] = {}  # on which the ranks of a window or a file meet


def name_uncovered(what: str, comm: MPI.Comm) -> None:
    """Warn that `what` is left to MPI. Rank 0 speaks for the communicator."""
    if not comm.rank:
        _name(what)


def _name(what: str) -> None:
    warn_once(f"neither timed nor traced, but left to MPI: {what}")


def _meet(comm: MPI.Intracomm) -> None:
    """Once all ranks have come, none is blocked in a send to one that is inside MPI."""
    with own_work():
        progress.wait_until(comm.Ibarrier().Test, sleeps=False)
        deliver_unclaimed()


def _maker(family: str, method: Any) -> Any:
    def make(kind: type, *arguments: Any, **keywords: Any) -> Any:
        given = [a for a in (*arguments, *keywords.values()) if isinstance(a, MPI.Intracomm)]
        with own_work():
            if not (given and given[0] and given[0].size > 1):
                return kind(method(*arguments, **keywords))
            name_uncovered(f"MPI.{family}", comm := MPI.Intracomm(given[0]))
            _meet(comm)
            made = kind(method(*arguments, **keywords))
            _comms[family, made.handle] = comm.Dup()
            return made

    return classmethod(make)


def _after_meeting(family: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(owner: Any, *arguments: Any, **keywords: Any) -> Any:
        if comm := _comms.get(key := (family, owner.handle)):
            _meet(comm)
        result = method(owner, *arguments, **keywords)
        if comm and not owner:
            _comms.pop(key).Free()
        return result

    return call


def members_of(family: str) -> dict[str, Any]:
    """For the class that stands in for `MPI.Win` or `MPI.File`."""
    plain = getattr(MPI, family)
    members = {name: _maker(family, getattr(plain, name)) for name in _MAKERS[family].split()}
    for name in _COLLECTIVES[family].split():
        members[name] = _after_meeting(family, getattr(plain, name))
    end = members[_COLLECTIVES[family].split()[-1]]

    def free(owner: Any) -> None:
        (end if (family, owner.handle) in _comms and not MPI.Is_finalized() else plain.free)(owner)

    return members | {"free": free}


def watch_subclasses() -> None:
    """A communicator that is wrapped in another class has mpi4py's methods again."""
    from mpi4py.util import pkl5

    # Libraries import this one without using it, so it counts only once it has an instance.
    unused: set[type] = {pkl5.Intracomm}
    pkl5.Intracomm.__init__ = lambda *_, **__: unused.clear()  # type: ignore[method-assign]

    def name_them() -> None:
        kinds = [kind for kind in MPI.Intracomm.__subclasses__() if kind not in unused]
        names = [f"{kind.__module__}.{kind.__qualname__}" for kind in kinds]
        names = [name for name in names if not name.startswith(("pycoll.", "mpi4py.MPI."))]
        if names and not platform.launched_rank():
            _name(f"any calls through {', '.join(names)}")

    exits.last_actions.append(name_them)
