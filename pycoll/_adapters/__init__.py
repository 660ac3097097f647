"""pycoll behind other libraries' interfaces."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py import MPI

    from pycoll._adapters.mpi4py.communicators import Intracomm

__all__ = ["accelerate"]


def accelerate(mpi_comm: MPI.Intracomm) -> Intracomm:
    """Have pycoll run the blocking collectives of an mpi4py communicator.

    All its ranks call this together, and then make their collective calls through what it returns.
    Settings come from the `PYCOLL_` variables.

    Args:
        mpi_comm: An `MPI.Intracomm`.

    Returns:
        A real `MPI.Intracomm` for the same MPI communicator, with mpi4py's methods and semantics.

    Raises:
        TypeError: `mpi_comm` is not an intracommunicator.
        ConfigError: A variable's value cannot be used.
        Error: `PYCOLL_TIMING` or `PYCOLL_TRACE` is set, but `pycoll run` did not start the program.

    Examples:
        ```python
        from mpi4py import MPI

        fast = pycoll.accelerate(MPI.COMM_WORLD)
        x = np.ones(2)
        fast.Allreduce(MPI.IN_PLACE, x)
        assert x.tolist() == [3, 3]
        ```
    """
    from pycoll._adapters.mpi4py import communicators
    from pycoll._pmpi import job
    from pycoll._session import config

    comm = communicators.wrap(mpi_comm)
    if config.is_observed():
        job.require_observer()
    communicators.set_up(comm)
    return comm
