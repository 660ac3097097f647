"""pycoll behind other libraries' interfaces."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py import MPI

    from pycoll._adapters.mpi4py.communicators import Intracomm

__all__ = ["accelerate"]


def accelerate(mpi_comm: MPI.Intracomm) -> Intracomm:
    """The same MPI communicator, whose blocking collectives now run on pycoll.

    It is a real `MPI.Intracomm` with mpi4py's semantics. Every rank must make its collective calls
    through an accelerated one. Settings come from the `PYCOLL_` variables. Under timing or tracing
    it covers all other communication too, and all ranks must call this together.
    """
    from pycoll._adapters.mpi4py import communicators
    from pycoll._setup import settings

    comm = communicators.wrap(mpi_comm)
    if settings.is_observed():
        from pycoll._adapters.mpi4py.timed import stand_ins

        return stand_ins.cover(comm)
    return comm
