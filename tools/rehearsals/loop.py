"""A loop of point to point, blocking and non-blocking collectives, against its closed form.

It takes a power of two of ranks, the latency in seconds and a number of turns, and prints the
seconds that `MPI.Wtime` counts, and the closed form's.
"""

import sys

import numpy as np
from mpi4py import MPI

comm, latency, turns = MPI.COMM_WORLD, float(sys.argv[1]), int(sys.argv[2])
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
mine, theirs = np.ones(4), np.empty(4)


def turn() -> None:
    comm.Sendrecv(mine, right, 0, theirs, left, 0)
    MPI.Request.Waitall([comm.Irecv(theirs, right, 1), comm.Isend(mine, left, 1)])
    comm.Allreduce(mine, theirs)
    comm.Iallreduce(mine, theirs).Wait()
    comm.Barrier()


turn()
began = MPI.Wtime()
for _ in range(turns):
    turn()
seconds = comm.allreduce(MPI.Wtime() - began, MPI.MAX)
if comm.rank == 0:
    rounds = comm.size.bit_length() - 1
    print(seconds, turns * latency * (2 + 3 * rounds))
