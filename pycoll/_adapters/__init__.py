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
    through an accelerated one. Settings come from the `PYCOLL_` variables.
    """
    from pycoll._adapters.mpi4py import communicators

    return communicators.wrap(mpi_comm)
