"""Engines of closed communicators, kept for the next one that has the same ranks.

Libraries make and free communicators all the time, and building an engine takes ten times as long
as MPI's own `Split`. An engine is used again only if all its ranks offer it, by its token. Until
then it counts as closing, and any rank may give it up alone.
"""

from __future__ import annotations

from collections.abc import Callable

from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._session import lifetime
from pycoll._util.interrupts import is_interrupt
from pycoll.errors import Error

MOST = 4


class Spares:
    def __init__(self) -> None:
        self._kept: dict[Engine, None] = {}  # the oldest first

    def keep(self, engine: Engine, closing: Call) -> None:
        lifetime.spare[engine] = closing
        self._kept[engine] = None
        if len(self._kept) > MOST:
            self._give_up(next(iter(self._kept)))

    def take(self, fits: Callable[[Engine], bool]) -> list[Engine]:
        """Those that can be offered, the latest first. No other thread can offer them too."""
        taken = []
        for engine in reversed(list(self._kept)):
            if fits(engine) and self._kept.pop(engine, self) is None:
                if not self._is_closed(engine):
                    self._kept[engine] = None
                elif engine.is_reusable() and not engine.lanes.unreceived():
                    taken.append(engine)
                else:
                    self._give_up(engine)
        return taken

    def _is_closed(self, engine: Engine) -> bool:
        if (closing := lifetime.spare.get(engine)) is None:  # the process is ending
            return False
        if not closing.done:
            try:  # not `suppress`, a generator, since each child comes this way
                closing.test()
            except Error as error:  # it is reported at the exit
                if is_interrupt(error):
                    raise
        return closing.done

    def put_back(self, engines: list[Engine]) -> None:
        for engine in reversed(engines):
            self._kept[engine] = None

    def _give_up(self, engine: Engine) -> None:
        self._kept.pop(engine, None)
        if (closing := lifetime.spare.pop(engine, None)) is not None:
            lifetime.finish_later(engine, closing)

    def give_up_all(self) -> None:
        for engine in list(self._kept):
            self._give_up(engine)
