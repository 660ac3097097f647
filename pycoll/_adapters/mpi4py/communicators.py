"""The accelerated communicator classes: how they are made, pickled and freed."""

from __future__ import annotations

import copyreg
import ctypes
import functools
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any, TypeVar

from mpi4py import MPI

from pycoll._adapters.mpi4py.collectives import Collectives, keyval
from pycoll._adapters.mpi4py.state import State
from pycoll._session import splitting

Child = TypeVar("Child", bound=MPI.Intracomm)
_Plain = MPI.Intracomm


class Intracomm(Collectives):
    """What `pycoll.accelerate` returns."""

    __module__ = "mpi4py.MPI"  # programs find MPI's constants through a communicator's class

    def stats(self) -> dict[str, Any]:
        """Count this communicator's blocking collectives, by which library ran them.

        Returns:
            A dict. "accelerated" is the number that pycoll ran, and "delegated" the number left to
            MPI. "delegated_by_call" splits the latter by the call's name.

        Examples:
            ```python
            fast = pycoll.accelerate(comm.mpi)
            fast.allreduce(1)
            assert fast.stats() == {"accelerated": 1, "delegated": 0, "delegated_by_call": {}}
            ```
        """
        by_call = dict(self._state.delegated)
        return {
            "accelerated": self._state.accelerated,
            "delegated": sum(by_call.values()),
            "delegated_by_call": by_call,
        }

    def _set_up(self) -> None:
        self._state.set_up()

    def __reduce__(self) -> Any:
        if self is MPI.COMM_WORLD:
            return "COMM_WORLD"
        named = _named(self)
        return (wrap if named else _Plain), (named,)

    def _bear(self, kind: type[Child], make: Callable[..., Any], *args: Any, **named: Any) -> Child:
        """Make a communicator from this one by mpi4py's method `make`, as a `kind`."""
        state = self._state
        if state.session is None:
            state.set_up()
        child = make(self, *args, **named)
        return _born(child if type(child) is kind else kind(child), state)

    def Dup(self, info: MPI.Info | None = None) -> Any:
        return self._bear(type(self), _Plain.Dup, info)

    def Dup_with_info(self, info: MPI.Info) -> Any:
        return self._bear(type(self), _Plain.Dup_with_info, info)

    def Clone(self) -> Any:
        return self._bear(type(self), _Plain.Clone)

    def Split(self, color: int = 0, key: int = 0) -> MPI.Intracomm:
        return self._bear(Intracomm, _Plain.Split, color, key)

    def Split_type(self, *arguments: Any, **keywords: Any) -> MPI.Intracomm:
        return self._bear(Intracomm, _Plain.Split_type, *arguments, **keywords)

    def Create(self, group: MPI.Group) -> MPI.Intracomm:
        return self._bear(Intracomm, _Plain.Create, group)

    def Create_cart(self, *arguments: Any, **keywords: Any) -> MPI.Cartcomm:
        return self._bear(Cartcomm, _Plain.Create_cart, *arguments, **keywords)

    # The next three may not wait for all of this communicator's ranks.

    def _state_without_waiting(self) -> State:
        state = self._state
        if state.make_session is not None:  # it is itself from `Idup`
            state.set_up()
        return state

    def Create_group(self, group: MPI.Group, tag: int = 0) -> MPI.Intracomm:
        return _born(Intracomm(super().Create_group(group, tag)), self._state_without_waiting())

    def Idup(self, info: MPI.Info | None = None) -> Any:
        parent = self._state_without_waiting().session
        is_open = parent is not None and not parent.closed
        make_session = splitting.adopt_later(parent, _Plain(self)) if parent and is_open else None
        child, request = super().Idup(info)
        child._make_session = make_session
        return child, request

    def Idup_with_info(self, info: MPI.Info) -> Any:
        return self.Idup(info)

    def Free(self) -> None:
        if self and self != MPI.COMM_WORLD and self != MPI.COMM_SELF:
            self._state.release()
            del self._state
        super().Free()

    def free(self) -> None:
        if self and self != MPI.COMM_WORLD and self != MPI.COMM_SELF and not MPI.Is_finalized():
            self.Free()


class Cartcomm(Intracomm, MPI.Cartcomm):
    """An accelerated Cartesian communicator."""

    __module__ = "mpi4py.MPI"

    def Sub(self, remain_dims: Sequence[bool]) -> MPI.Cartcomm:
        return self._bear(Cartcomm, MPI.Cartcomm.Sub, remain_dims)


class Graphcomm(Intracomm, MPI.Graphcomm):
    __module__ = "mpi4py.MPI"


class Distgraphcomm(Intracomm, MPI.Distgraphcomm):
    __module__ = "mpi4py.MPI"


def _born(child: Child, parent: State) -> Child:
    """Give a new communicator its state, unless it is the null one."""
    if child:
        vars(child)["_state"] = state = State(child)
        child.Set_attr(keyval(), state)
        state.descend_from(parent)
    return child


def _named(comm: MPI.Comm) -> MPI.Comm:
    """The constant for the same handle. Like mpi4py, we can pickle no others."""
    for named in (MPI.COMM_WORLD, MPI.COMM_SELF, MPI.COMM_NULL):
        if comm == named:
            return named
    raise ValueError(f"cannot serialize 'mpi4py.MPI.{type(comm).__name__}' instance")


def kind_for(comm: MPI.Intracomm) -> type[Intracomm]:
    """The accelerated class that has the methods of its topology."""
    kinds = (Cartcomm, Graphcomm, Distgraphcomm)  # the second base of each is mpi4py's class
    return next((kind for kind in kinds if isinstance(comm, kind.__bases__[1])), Intracomm)


def wrap(comm: MPI.Intracomm) -> Intracomm:
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"accelerate takes a live mpi4py intracommunicator, not {comm!r}")
    if not MPI.Is_initialized():  # copying a communicator would ask MPI what kind it is
        early = Intracomm()
        ctypes.memmove(MPI._addressof(early), MPI._addressof(comm), MPI._sizeof(comm))
        return early
    if not isinstance(comm, Intracomm):
        kind = kind_for(comm)
        if type(comm).__module__ != _Plain.__module__:
            classes: tuple[type, type] = type(comm), kind
            kind = _beneath(*classes)
        base: Any = kind
        # Past the program's own `__new__`, which may take any arguments.
        while not isinstance(vars(base).get("__new__"), BuiltinFunctionType):
            base = base.__base__
        given, comm = comm, base.__new__(kind, comm)
        vars(comm).update(getattr(given, "__dict__", ()))
    return comm


@functools.cache
def _beneath(theirs: type, ours: type) -> Any:
    """A program's own subclass keeps its methods, and what it inherits is accelerated."""
    return type(theirs)(theirs.__name__, (theirs, ours), {"__module__": theirs.__module__})


def set_up(comm: Intracomm) -> None:
    """Collective. If the program starts MPI itself, the set-up follows that."""
    module: Any = MPI

    def then_set_up(start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = start(*arguments, **keywords)
            set_up(comm)
            return result

        return call

    if not MPI.Is_initialized() and comm in (MPI.COMM_WORLD, MPI.COMM_SELF):
        module.Init, module.Init_thread = then_set_up(MPI.Init), then_set_up(MPI.Init_thread)
    elif not MPI.Is_finalized():
        comm._set_up()


def replace_world(module: Any) -> None:
    """For `pycoll run --accelerate`, as `mpi4py.MPI` is imported."""
    module.COMM_WORLD = wrap(module.COMM_WORLD)

    def reduce(comm: MPI.Intracomm) -> Any:  # mpi4py's own looks for the object that we replace
        return (_Plain, (module.COMM_WORLD,)) if comm == module.COMM_WORLD else comm.__reduce__()

    copyreg.pickle(_Plain, reduce)
