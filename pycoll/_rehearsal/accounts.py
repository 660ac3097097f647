"""What each rank of a rehearsal leaves behind for `pycoll rehearse`."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import NamedTuple

from pycoll._rehearsal import timed_rank
from pycoll._util import exits

FOLDER_VARIABLE = "_PYCOLL_REHEARSAL"
JOURNALS = "journals"  # a file of this name in the folder asks each rank to keep a journal


class Account(NamedTuple):
    """Where one rank's seconds went."""

    computing: float
    communicating: float
    waiting: float
    overflow: float  # what contention at receivers' links would have added to its collectives
    stretches: int  # how many separate runs of computing there were
    host: int

    @property
    def seconds(self) -> float:
        return self.computing + self.communicating + self.waiting


def report_at_exit() -> None:
    """On each rank, before its first communicator is made."""
    if not (folder := os.environ.pop(FOLDER_VARIABLE, None)):
        return
    timed_rank.keeps_journal, pid = Path(folder, JOURNALS).exists(), os.getpid()

    def report() -> None:
        if (job := timed_rank.of_job) is None or os.getpid() != pid:
            return
        line = job.timeline
        account = Account(
            line.computing,
            line.communicating,
            line.waiting,
            job.overflow,
            line.stretches,
            job.hosts[job.rank],
        )
        Path(folder, f"{job.rank}.account").write_bytes(pickle.dumps(account))
        if job.journal is not None:
            job.journal.add(line.computing, [])
            Path(folder, f"{job.rank}.journal").write_bytes(pickle.dumps(list(job.journal)))

    exits.last_actions.append(report)
