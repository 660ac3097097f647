"""What the adapter keeps for one MPI communicator, and whether pycoll or MPI takes its next call.

All ranks must choose alike. So a call goes to MPI only on grounds that MPI requires to be equal on
all of them: the call, its root, a reduction's op and datatype, and the calls made before it.

Setting pycoll up costs as much as hundreds of calls, and libraries make many communicators that
they hardly use. So a communicator that is made from an accelerated one is *young* at first, and
stays with MPI until its calls add up to enough to pay for that.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from mpi4py import MPI

from pycoll._runtime.engine import Engine
from pycoll._session import lifetime, session
from pycoll._session.session import Ancestry, Session
from pycoll._setup import settings
from pycoll._util import exits, system

YOUTH = 1000  # in short calls
NBYTES_PER_CALL = 8192  # a longer call counts as several, where all ranks know its length


class Heritage(NamedTuple):
    """What a communicator passes on to those that are made from it."""

    starts_young: bool
    ancestry: Ancestry | None


class State:
    """An attribute of the MPI handle, so that every Python object for that shares it."""

    def __init__(self, owner: MPI.Intracomm, heritage: Heritage | None) -> None:
        self._owner = MPI.Intracomm(owner)
        self.rank, self.size = owner.rank, owner.size
        self.engine: Engine = None  # type: ignore[assignment]
        self.session: Session | None = None
        self.accelerated = 0
        self.delegated: dict[str, int] = {}
        self._youth = 0 if heritage is None or not heritage.starts_young else YOUTH
        self._heritage = heritage or Heritage(settings.are_all_defaults(), None)

    def heritage(self) -> Heritage:
        return self._heritage

    def come_of_age(self) -> None:
        """End its youth, since the user has handed it to `accelerate`."""
        self._youth = 0
        # Timing, a timeout or a forced algorithm has to hold from a communicator's first call.
        if not settings.are_all_defaults():
            self._heritage = Heritage(False, None)
        elif not self._heritage.starts_young and self.session is None:
            self._heritage = Heritage(True, None)

    def prepare_for_children(self) -> None:
        """Collective. They may borrow its shared memory, and ranks must have compared settings."""
        if self._heritage.ancestry is None:
            self._set_up()

    def root_of(self, root: Any) -> int:
        """The root's rank, or -1 for a root that MPI is to refuse."""
        rank = system.whole_number(root)
        if rank < 0 and hasattr(root, "__index__"):
            rank = system.whole_number(operator.index(root))
        return rank if rank < self.size else -1

    def is_young(self) -> bool:
        return self._youth > 0

    def age(self, nbytes: int) -> None:
        self._youth = max(self._youth - 1 - nbytes // NBYTES_PER_CALL, 0)

    def takes(self, nbytes: int) -> bool:
        """Whether pycoll runs a call whose arguments have been found good."""
        if self._youth > 0:
            self.age(nbytes)
            return False
        if self.engine is None or self.engine.shut is not None:
            self._set_up()
            if self.engine is None or self.engine.shut == lifetime.CLOSED:
                return False  # in a handler at exit that runs after ours
        self.accelerated += 1
        return True

    def _set_up(self) -> None:
        if self.session is not None or exits.has_begun:
            return
        starts_young, ancestry = self._heritage
        if ancestry is None:
            self.session = self._begin(None)
            if starts_young:
                self._heritage = Heritage(True, self.session.ancestry())
        else:
            self.session = session.adopt(ancestry, self._owner)
        self.engine = self.session.engine

    def set_up_now(self, timing: Any, ancestry: Ancestry | None) -> None:
        """Collective. For point to point, which cannot wait for the first collective."""
        if self.session is None and ancestry is not None:
            self.session = session.adopt(ancestry, self._owner)
        elif self.session is None:
            self.session = self._begin(timing)
        self.engine = self.session.engine

    def _begin(self, timing: Any) -> Session:
        """A session whose requests advance as MPI's own do."""
        wait = None if settings.setting("wait", str) else "poll"
        progress = "calls" if settings.setting("progress", str) == "calls" else "auto"
        return session.begin(self._owner, {"wait": wait, "progress": progress, "timing": timing})

    def note(self, name: str) -> None:
        """Count a call that MPI runs."""
        self.delegated[name] = self.delegated.get(name, 0) + 1

    def release(self) -> None:
        """MPIs do not wait here, so programs free communicators in any order."""
        if self.session is not None:
            lifetime.close_later(self.session.engine)
