"""The share of an example's time that its twin spends in mpi4py's calls, for each size, as JSON.

pycoll run -n 2 tools/communication_share.py examples/poisson_cg_mpi4py.py 20 16 32 64
"""

import argparse
import json
import runpy
import statistics
from collections.abc import Callable
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from mpi4py import MPI

from pycoll._cli.console import positive

# The twins' timed parts make only these calls, or start and complete persistent requests. Their
# checks do neither.
CALLS = ("Allreduce", "Sendrecv", "Alltoall", "Alltoallv")


class Clocked(MPI.Intracomm):
    """Keeps each call's seconds, waiting included."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.seconds: list[float] = []
        for name in CALLS:
            setattr(self, name, self._clocked(getattr(comm, name)))

    def module(self) -> SimpleNamespace:
        """`MPI`, with the calls on requests clocked too."""
        module = SimpleNamespace(**vars(MPI))
        module.Prequest = SimpleNamespace(Startall=self._clocked(MPI.Prequest.Startall))
        module.Request = SimpleNamespace(Waitall=self._clocked(MPI.Request.Waitall))
        return module

    def _clocked(self, call: Callable[..., None]) -> Callable[..., None]:
        keep = self.seconds.append

        def clocked(*arguments: Any) -> None:
            start = perf_counter()
            call(*arguments)
            keep(perf_counter() - start)

        return clocked


def share(run: Callable[[MPI.Intracomm, int], tuple[float, str]], size: int, repeats: int) -> float:
    """The ranks' mean, in the faster half of the repeats, since the examples print their best."""
    world, samples = MPI.COMM_WORLD, []
    for _ in range(repeats):
        comm = Clocked(world)
        run.__globals__["MPI"] = comm.module()
        seconds, _ = run(comm, size)
        samples.append((world.allreduce(seconds), world.allreduce(sum(comm.seconds))))
    faster = sorted(samples)[: (repeats + 1) // 2]
    return float(statistics.median(inside / whole for whole, inside in faster))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twin", type=argparse.FileType())
    parser.add_argument("repeats", type=positive)
    parser.add_argument("sizes", type=positive, nargs="+")
    options = parser.parse_args()
    run = runpy.run_path(options.twin.name)["run"]
    shares = [share(run, size, options.repeats) for size in options.sizes]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(shares))
