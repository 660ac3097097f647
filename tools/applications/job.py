"""What the ranks of a timed job run: `job SECONDS MODULE:FUNCTION ...`.

Each function sets a workload up, and returns the function to time. That returns a list of this
rank's arrays or numbers. Rank 0 saves them with the best time, in 0.pickle and so on.
"""

import math
import pickle
import pkgutil
import sys
import time
from pathlib import Path

_NAMES = {
    "heat": ("cg", "qr", "tall_qr", "kmeans", "resplit", "matmul", "moments", "sort"),
    "pylops": ("cg", "cgls", "derivative", "fredholm"),
    "statistics": ("variance", "sums", "sparse", "histogram"),
    "fft": ("transposes", "transforms"),
}
WORKLOADS = {
    f"{package}.{name}": f"tools.applications.with_{package}:{name}"
    for package, names in _NAMES.items()
    for name in names
}
_LEAST_REPEATS = 3
_MOST_REPEATS = 40  # Heat's tall QR never frees its communicators, and MPICH has about 2,000


def main(seconds: float, workloads: list[str]) -> None:
    from mpi4py import MPI  # not above, since the launching process reads WORKLOADS

    world = MPI.Intracomm(MPI.COMM_WORLD)  # never accelerated, so both sides are timed alike
    for number, workload in enumerate(workloads):
        run = pkgutil.resolve_name(workload)()
        run()
        best, spent, repeats = math.inf, 0.0, 0
        while repeats < (_MOST_REPEATS if spent < seconds else _LEAST_REPEATS):
            world.Barrier()
            began = time.perf_counter()
            results = run()
            slowest = world.allreduce(time.perf_counter() - began, MPI.MAX)
            best, spent, repeats = min(best, slowest), spent + slowest, repeats + 1
        by_rank = world.gather(results)
        if world.rank == 0:
            Path(f"{number}.pickle").write_bytes(pickle.dumps((best, by_rank)))
        world.Barrier()  # or a rank that fails in the next workload could end the job too soon


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
