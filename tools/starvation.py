"""Time what rank 1 needs from MPI's progress on rank 0, while rank 0 waits in `Barrier`.

pycoll run -n 2 tools/starvation.py
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._cli.console import positive

OPERATIONS = 500
STRIDED_ITEMS = 1 << 19
# Long enough for a rank that sleeps in long waits to have fallen asleep.
HEAD_START = 0.02


def timed(comm: MPI.Intracomm, work: Callable[[], object]) -> float:
    """Rank 1's seconds for the work. The other ranks wait for it."""
    seconds = 0.0
    comm.Barrier()
    if comm.rank == 1:
        time.sleep(HEAD_START)
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    comm.Barrier()
    return seconds


def require(right: object, what: str) -> None:
    if not right:
        raise RuntimeError(f"{what} gave a wrong result")


def fetch_and_op(comm: MPI.Intracomm) -> float:
    counter, one, old = np.zeros(1, "i8"), np.ones(1, "i8"), np.zeros(1, "i8")
    window = MPI.Win.Create(counter, counter.itemsize, comm=comm)

    def count() -> None:
        for _ in range(OPERATIONS):
            window.Lock(0, MPI.LOCK_SHARED)
            window.Fetch_and_op(one, old, 0)
            window.Unlock(0)

    seconds = timed(comm, count)
    window.Free()
    require(counter[0] == OPERATIONS * (comm.rank == 0), "Fetch_and_op")
    return seconds


def synchronous_sends(comm: MPI.Intracomm) -> float:
    sent = np.arange(float(OPERATIONS)).reshape(-1, 1)
    received = np.full_like(sent, -1)
    requests = [comm.Irecv(row, 1) for row in received] if comm.rank == 0 else []
    seconds = timed(comm, lambda: [comm.Ssend(row, 0) for row in sent])
    MPI.Request.Waitall(requests)
    require(comm.rank != 0 or np.array_equal(received, sent), "Ssend")
    return seconds


def strided_send(comm: MPI.Intracomm) -> float:
    sent, received = np.arange(2.0 * STRIDED_ITEMS), np.full(STRIDED_ITEMS, -1.0)
    every_other = MPI.DOUBLE.Create_vector(STRIDED_ITEMS, 1, 2).Commit()
    requests = [comm.Isend([sent, 1, every_other], 1)] if comm.rank == 0 else []
    seconds = timed(comm, lambda: comm.Recv(received, 0))
    MPI.Request.Waitall(requests)
    every_other.Free()
    require(comm.rank != 1 or np.array_equal(received, sent[::2]), "Isend")
    return seconds


PATTERNS = {
    f"{OPERATIONS} Fetch_and_op": fetch_and_op,
    f"{OPERATIONS} Ssend": synchronous_sends,
    f"strided Isend of {8 * STRIDED_ITEMS >> 20} MiB": strided_send,
}


def main(rounds: int) -> None:
    # Through the class, so that it is plain under `--accelerate` too.
    plain = MPI.Intracomm(MPI.COMM_WORLD).Dup()
    comms = plain, pycoll.accelerate(plain.Dup())
    if plain.rank == 1:
        print(f"{'median of ' + str(rounds):24}{'plain':>12}{'accelerated':>14}{'ratio':>8}")
    for name, pattern in PATTERNS.items():
        times = [[pattern(comm) for comm in comms] for _ in range(rounds)]
        if plain.rank == 1:
            theirs, ours = (1e3 * statistics.median(side) for side in zip(*times, strict=True))
            print(f"{name:24}{theirs:9.2f} ms{ours:11.2f} ms{ours / theirs:8.2f}", flush=True)
    for comm in comms:
        comm.Free()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    options = parser.parse_args()
    if MPI.COMM_WORLD.size < 2:
        parser.error("this needs at least 2 ranks")
    main(options.rounds)
