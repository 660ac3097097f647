"""What each rank of a rehearsal leaves behind for `pycoll rehearse`."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import NamedTuple

from pycoll._rehearsal import timed_rank
from pycoll._rehearsal.timed_rank import TimedRank
from pycoll._util import exits

FOLDER_VARIABLE = "_PYCOLL_REHEARSAL"
JOURNALS = "journals"  # a file of this name in the folder asks each rank to keep a journal


class Account(NamedTuple):
    """Where one rank's seconds went."""

    computing: float = 0.0
    communicating: float = 0.0
    waiting: float = 0.0
    overflow: float = 0.0  # what contention at receivers' links would add to its collectives
    stretches: float = 0  # how many separate runs of computing there were
    host: int = 0
    starts: tuple[tuple[float, float], ...] = ()  # of each stretch that counts, with its waiting
    left_out: tuple[str, ...] = ()  # communication that the model has no charge for

    @property
    def seconds(self) -> float:
        return self.computing + self.communicating + self.waiting


class Books:
    """A rank's account, over the stretches that count."""

    def __init__(self) -> None:
        self._folder, self._pid = os.environ.pop(FOLDER_VARIABLE, None), os.getpid()
        self.is_kept = bool(self._folder)
        self.left_out: dict[str, None] = {}
        self._sums, self._began = [0.0] * 5, 0.0
        self._starts: list[tuple[float, float]] = []
        self._since: list[float] | None = [0.0] * 5
        if self._folder:
            timed_rank.keeps_journal = Path(self._folder, JOURNALS).exists()
            exits.last_actions.append(self._report)

    def _readings(self, job: TimedRank) -> list[float]:
        line = job.timeline
        line.read()
        return [line.computing, line.communicating, line.waiting, job.overflow, line.stretches]

    def clear(self) -> None:
        self._sums, self._since, self._starts = [0.0] * 5, None, []
        self.left_out.clear()

    def count(self, is_on: bool) -> None:
        if (job := timed_rank.of_job) is None:
            return
        readings = self._readings(job)
        if self._since is not None:
            rows = zip(self._sums, readings, self._since, strict=True)
            self._sums = [total + now - then for total, now, then in rows]
            self._starts.append((self._began, readings[2] - self._since[2]))
        self._since, self._began = readings if is_on else None, job.timeline.time

    @property
    def is_on(self) -> bool:
        return self._since is not None

    def _report(self) -> None:
        job = timed_rank.of_job
        if job is None or not job.hosts or not self._folder or os.getpid() != self._pid:
            return
        self.count(False)
        computing, communicating, waiting, overflow, stretches = self._sums
        rest = job.hosts[job.rank], tuple(self._starts), tuple(self.left_out)
        account = Account(computing, communicating, waiting, overflow, stretches, *rest)
        Path(self._folder, f"{job.rank}.account").write_bytes(pickle.dumps(account))
        if job.journal is not None:
            job.write_down([])
            Path(self._folder, f"{job.rank}.journal").write_bytes(pickle.dumps(list(job.journal)))
