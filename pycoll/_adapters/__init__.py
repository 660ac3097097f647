"""pycoll behind other libraries' interfaces."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py import MPI

    from pycoll._adapters.mpi4py.communicators import Intracomm

__all__ = ["accelerate"]


def accelerate(mpi_comm: MPI.Intracomm) -> Intracomm:
    """The same MPI communicator, whose blocking collectives now run on pycoll.

    It is a real `MPI.Intracomm` with mpi4py's semantics. All ranks call this together, and then
    make their collective calls through what it returns. Settings come from the `PYCOLL_` variables.
    With `PYCOLL_TIMING` or `PYCOLL_TRACE`, the program must be started by `pycoll run`.
    """
    from pycoll._adapters.mpi4py import communicators
    from pycoll._pmpi import job
    from pycoll._session import config

    comm = communicators.wrap(mpi_comm)
    if config.is_observed():
        job.require_observer()
    communicators.set_up(comm)
    return comm
