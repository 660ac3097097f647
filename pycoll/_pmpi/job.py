"""What the layer does for one run of a program, from its first line to its exit."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pycoll._system import platform
from pycoll._util import exits, own_work, warnings
from pycoll.errors import Error
from pycoll.transport.mpi import abort, process
from pycoll.transport.mpi.library import MPI

if TYPE_CHECKING:
    from pycoll._pmpi.observing import Observation
    from pycoll._pmpi.statistics import Statistics
    from pycoll._rehearsal.accounts import Books

current: Job | None = None
is_needless = False  # whoever has set PYCOLL_TIMING means only pycoll's own calls


def require_observer() -> None:
    if not (is_needless or (current is not None and current.observes)):
        raise Error(
            "with PYCOLL_TIMING or PYCOLL_TRACE, pycoll has to see MPI's calls from the start: "
            "use `pycoll run -n RANKS --timing CONFIG script.py` or `--trace FILE`, or under your "
            "own launcher, `pycoll run` with no -n in place of `python`"
        )


def _timeout() -> float:
    if not os.environ.get("PYCOLL_TIMEOUT", "").strip():
        return math.inf
    from pycoll._session import config

    return float(config.setting("timeout", config.parse_timeout))


class Job:
    """The layer has been loaded. It tells this of MPI's start and end."""

    def __init__(self, checks: bool, observes: bool, counts: bool, json: str | None) -> None:
        from pycoll._pmpi import layer

        global current
        current, self.observes, self._layer, self._pid = self, observes, layer, os.getpid()
        self.statistics: Statistics | None = None
        self._observation: Observation | None = None
        self._books: Books | None = None
        self._starting: list[contextlib.ExitStack] = []
        self._is_set_up = self._is_importing = self._is_controlled = False
        layer.listen(self)
        if checks:
            command = [sys.executable, "-P", "-m", "pycoll._pmpi.diagnosis"]
            variables = os.environ | {"PYTHONPATH": str(Path(__file__).absolute().parents[2])}
            environment = [os.fsencode("=".join(pair)) for pair in variables.items()]
            layer.check(
                _timeout(), warnings.WARN_SECONDS, [*map(os.fsencode, command)], environment
            )
        if counts:
            from pycoll._pmpi.statistics import Statistics

            self.statistics = Statistics(json)
        if observes:
            from pycoll._pmpi.observing import start_clock
            from pycoll._rehearsal.accounts import Books

            self._books, self._start_clock = Books(), start_clock
        if counts or observes:
            from pycoll._pmpi import silence

            silence.install(self.statistics)
        exits.first_actions.append(self._begin_exit)
        exits.final_actions.append(self._end_exit)

    def begin(self) -> None:
        """The program's first line is next."""
        if self.statistics is not None:
            self.statistics.count(True)
        if self.observes:
            self._start_clock()

    # MPI's start.

    def has_started_mpi(self) -> bool:
        return self._layer.has_started()

    @contextlib.contextmanager
    def _not_counted(self) -> Iterator[None]:
        with own_work.own_work(), contextlib.ExitStack() as stack:
            if self.statistics is not None:
                stack.enter_context(self.statistics.paused())
            yield

    @contextlib.contextmanager
    def importing_mpi(self) -> Iterator[None]:
        """If this starts MPI, the set-up has to wait until mpi4py is whole."""
        with self._not_counted():
            self._is_importing = True
            try:
                yield
            finally:
                self._is_importing = False
            self._set_up()

    def before_start(self) -> None:
        self._starting.append(contextlib.ExitStack())
        self._starting[0].enter_context(self._not_counted())

    def after_start(self, has_started: bool, has_threads: bool) -> None:
        with self._starting.pop():
            if has_started and not has_threads and not platform.launched_rank():
                warnings.warn("MPI's calls are not checked, since it has no MPI_THREAD_MULTIPLE")
            if not self._is_importing:
                self._set_up()

    def _set_up(self) -> None:
        """Collective."""
        if self._is_set_up or not self._layer.is_running():
            return
        self._is_set_up = True
        if self._books is not None:
            from pycoll._pmpi.observing import Observation

            self._observation = Observation(MPI.COMM_WORLD, self._books)
            self._observation.resume()
        if self.statistics is not None:
            self.statistics.meet(MPI.COMM_WORLD)
        self._layer.end_set_up()

    def control(self, level: int) -> None:
        """`MPI_Pcontrol`. Once a program uses it, only what it marks counts."""
        if level not in (0, 1):
            return
        for part in (self.statistics, self._books, self._observation):
            if part is not None:
                if not self._is_controlled:
                    part.clear()
                part.count(level == 1)
        self._is_controlled = True

    # The end.

    def _stop(self) -> None:
        if self._observation is not None:
            self._observation.suspend()
        if self.statistics is not None:
            self.statistics.count(False)

    def _conclude(self) -> None:
        """Collective, once every rank's program has ended."""
        if self._observation is not None:
            self._observation.close()
        if self.statistics is not None and self._is_set_up:
            self.statistics.report()
        self._observation = self.statistics = None

    def before_finalize(self) -> None:
        self._stop()
        self._layer.note_exit(not abort.has_failed(), abort.has_failed())
        try:
            if process.is_running():
                abort.close_all()
                self._conclude()
        finally:
            self._layer.note_exit(False, abort.has_failed())

    def _begin_exit(self) -> None:
        if os.getpid() == self._pid:
            self._stop()
            # A rank that has failed ends the job in its own way, and with its own status.
            self._layer.note_exit(not abort.has_failed(), abort.has_failed())

    def _end_exit(self) -> None:
        try:
            if os.getpid() == self._pid and process.is_running() and not abort.is_cut_short():
                self._conclude()
        finally:
            self._layer.note_exit(False, abort.has_failed())
            self._layer.listen(None)
        if os.getpid() == self._pid and not self._is_set_up and not platform.launched_rank():
            if self.observes or self.statistics is not None or "mpi4py.MPI" in sys.modules:
                warnings.warn("none of MPI's calls was watched, since MPI_Init was never called")

    def before_abort(self) -> None:
        """In a thread of its own, while the program's are stuck."""
        exits.flush_files()
