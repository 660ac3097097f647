"""Running a program on the virtual clock, and adding up its ranks' accounts."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pycoll._rehearsal.accounts import FOLDER_VARIABLE, JOURNALS, Account
from pycoll._rehearsal.simulated import simgrid
from pycoll._rehearsal.simulated.journal import Action
from pycoll._system import quotas
from pycoll.errors import Error
from pycoll.launch import launcher, rank_main
from pycoll.launch.rank_main import Watch
from pycoll.timing.model import Model

# Idle threads of these libraries spin, and would be counted as computing.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# MPICH's waits then sleep, and leave the core to another rank. If there is none the core idles, and
# the computing that follows is slower.
_CROWDED = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}


class Run(NamedTuple):
    accounts: list[Account]

    @property
    def ranks(self) -> int:
        return len(self.accounts)

    @property
    def seconds(self) -> float:
        return max(account.seconds for account in self.accounts)

    @property
    def shares(self) -> dict[str, float]:
        """Of all ranks' time. One that ends early waits for the last."""
        whole = self.seconds * self.ranks
        if not whole:
            return dict.fromkeys(("computing", "communicating", "waiting"), 0.0)
        computing = sum(account.computing for account in self.accounts) / whole
        communicating = sum(account.communicating for account in self.accounts) / whole
        waiting = max(1 - computing - communicating, 0.0)
        return {"computing": computing, "communicating": communicating, "waiting": waiting}


class ProgramError(Error):
    def __init__(self, ranks: int, status: int) -> None:
        super().__init__(f"the program failed on {ranks} ranks, with exit status {status}")
        self.status = status


def run(
    program: Sequence[str],
    watch: Watch,
    ranks: int,
    variables: Mapping[str, str],
    folder: Path,
    keeps_journals: bool = False,
    show: Callable[[str], None] | None = None,
) -> Run:
    """`folder` is new and private. With `show`, what would go to the terminal goes to that."""
    if keeps_journals:
        (folder / JOURNALS).touch()
    starter = launcher.find()
    wanted = _ONE_THREAD | (_CROWDED if ranks > quotas.core_budget() else {})
    defaults = {name: value for name, value in wanted.items() if name not in os.environ}
    environment = starter.environment(
        ranks, {**defaults, **variables, FOLDER_VARIABLE: str(folder)}
    )
    command = starter.command(ranks, rank_main.command(program, watch))
    pipe = subprocess.PIPE if show else None
    both = show is not None and os.isatty(1)
    out, err = (pipe, subprocess.STDOUT) if both else (None, pipe)
    sys.stdout.flush()
    job = subprocess.Popen(
        command, env=environment, stdout=out, stderr=err, text=True, errors="replace"
    )
    try:
        if show:
            for line in job.stdout or job.stderr or ():
                show(line.rstrip("\n"))
        if job.wait():
            raise ProgramError(ranks, job.returncode)
    finally:
        launcher.stop(job)
    files = [folder / f"{rank}.account" for rank in range(ranks)]
    if silent := [rank for rank, file in enumerate(files) if not file.exists()]:
        raise Error(
            f"rank {silent[0]} of {ranks} kept no time: the program has to start MPI, through "
            "mpi4py or a pycoll communicator, and to end as Python programs do"
        )
    accounts: list[Account] = [pickle.loads(file.read_bytes()) for file in files]
    if left_out := sorted({what for account in accounts for what in account.left_out}):
        raise Error(f"there is no prediction, since it would leave out {'; '.join(left_out)}")
    if not any(account.starts for account in accounts):
        raise Error("nothing counts: the program calls MPI.Pcontrol(0), but never MPI.Pcontrol(1)")
    return Run(_from_common_starts(accounts))


def _from_common_starts(accounts: list[Account]) -> list[Account]:
    """Waiting for ranks that have yet to reach their `Pcontrol(1)` is not part of the time."""
    excess = [0.0] * len(accounts)
    for stretch in zip(*(each.starts for each in accounts), strict=False):
        last = max(began for began, _ in stretch)
        excess = [e + min(last - began, w) for e, (began, w) in zip(excess, stretch, strict=True)]
    pairs = zip(accounts, excess, strict=True)
    return [each._replace(waiting=each.waiting - seconds) for each, seconds in pairs]


def export(done: Run, folder: Path, model: Model, into: Path) -> list[str]:
    """The journals that a run has left in `folder`, for SimGrid. Returns the replay command."""

    def actions_of(rank: int) -> Iterable[Action]:
        actions: list[Action] = pickle.loads((folder / f"{rank}.journal").read_bytes())
        return actions

    return simgrid.export(into, model, [account.host for account in done.accounts], actions_of)
