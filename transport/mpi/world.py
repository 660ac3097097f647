"""The job's processes as MPI knows them, whether the program has called MPI_Init or not.

A program that uses only `MPI.Session` has no COMM_WORLD or COMM_SELF, and to touch them is fatal.
"""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from pycoll._util import exits
from pycoll.transport.mpi.library import MPI


class World(NamedTuple):
    rank: int
    size: int
    comm: MPI.Intracomm  # one that this rank may poll for as long as it runs


def is_initialized() -> bool:
    """Whether COMM_WORLD exists."""
    return MPI.Is_initialized() and not MPI.Is_finalized()


def find() -> World:
    if not is_initialized():
        return _of_own_session()
    comm = MPI.Intracomm(MPI.COMM_WORLD)
    return World(comm.rank, comm.size, comm)


def alone() -> MPI.Intracomm:
    """COMM_SELF, or what stands in for it."""
    return MPI.COMM_SELF if is_initialized() else _of_own_session().comm


@functools.cache
def _of_own_session() -> World:
    """It also keeps MPI running after the program's sessions, until pycoll has closed."""
    session, pid = MPI.Session.Init(), os.getpid()
    everyone, oneself = (session.Create_group(f"mpi://{name}") for name in ("WORLD", "SELF"))
    comm = MPI.Intracomm.Create_from_group(oneself, "pycoll")
    world = World(everyone.rank, everyone.size, comm)
    everyone.Free()
    oneself.Free()

    def finalize() -> None:
        if os.getpid() == pid:
            comm.Free()
            session.Finalize()

    exits.last_actions.append(finalize)
    return world
