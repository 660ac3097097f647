"""What the adapter keeps for one MPI communicator, and whether pycoll or MPI takes its next call.

All ranks must choose alike. So a call goes to MPI only on grounds that MPI requires to be equal on
all of them: the call, its root, and a reduction's op and datatype.

pycoll is set up where the ranks meet anyway, in `accelerate` or as MPI makes the communicator. So
its first call is like any other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from pycoll._calls.door import Door
from pycoll._session import config, session, splitting
from pycoll._session.session import Session
from pycoll._util import exits, system


class State:
    """An attribute of the MPI handle, so that every Python object for that shares it."""

    def __init__(self, owner: MPI.Intracomm) -> None:
        self._owner = MPI.Intracomm(owner)
        self.rank, self.size = owner.Get_rank(), owner.Get_size()
        self.door: Door = None  # type: ignore[assignment]
        self.session: Session | None = None
        self.make_session: Callable[[Any], Session] | None = None  # if it is not to begin anew
        self.accelerated = 0
        self.delegated: dict[str, int] = {}

    def set_up(self) -> Session | None:
        """Collective, the first time. Once the process is ending, it is too late."""
        if self.session is None and not exits.has_begun:
            if self.make_session is not None:
                self._use(self.make_session(self._owner))
            else:
                self._use(session.begin(self._owner, _keywords(), True))
        return self.session

    def descend_from(self, parent: State) -> None:
        """Collective, as soon as MPI has made it."""
        if parent.session is not None and not parent.session.closed:
            self._use(splitting.adopt(parent.session, self._owner))

    def _use(self, made: Session) -> None:
        self.session, self.door, self.make_session = made, made.door, None

    def root_of(self, root: Any) -> int:
        """The root's rank, or -1 for a root that MPI is to refuse."""
        rank = system.whole_number(root)
        if rank < 0 and hasattr(root, "__index__"):
            rank = system.whole_number(operator.index(root))
        return rank if rank < self.size else -1

    def takes(self) -> bool:
        """Whether pycoll runs a call whose arguments have been found good."""
        if self.door is None or self.door.is_closed():
            self.set_up()
            if self.door is None or self.door.is_closed():
                return False  # in a destructor that runs after pycoll has ended
        self.accelerated += 1
        return True

    def note(self, name: str) -> None:
        """Count a call that MPI runs."""
        self.delegated[name] = self.delegated.get(name, 0) + 1

    def release(self) -> None:
        """MPIs do not wait here, so programs free communicators in any order."""
        if self.make_session is not None:
            self.set_up()  # its peers may have
        if self.session is not None:
            self.session.close_later()


def _keywords() -> dict[str, Any]:
    """Its waits keep MPI moving, as MPI's own do, and it never insists on a thread."""
    progress = "calls" if config.setting("progress", str) == "calls" else "auto"
    return {"wait": None if config.setting("wait", str) else "poll", "progress": progress}
