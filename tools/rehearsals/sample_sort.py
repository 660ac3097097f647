"""A sample sort that leaves the keys spread out. It takes the keys in all, and how many sorts."""

import sys

import numpy as np
from mpi4py import MPI

comm, (count, sorts) = MPI.COMM_WORLD, map(int, sys.argv[1:])
rng = np.random.default_rng(comm.rank)
comm.Barrier()
began = MPI.Wtime()
for _ in range(sorts):
    keys, samples = np.sort(rng.normal(size=count // comm.size)), np.empty(64 * comm.size)
    comm.Allgather(keys[np.linspace(0, len(keys) - 1, 66, dtype=int)[1:-1]], samples)
    cuts = np.searchsorted(keys, np.sort(samples)[64::64])
    sent, received = np.diff(cuts, prepend=0, append=len(keys)), np.empty(comm.size, int)
    comm.Alltoall(sent, received)
    mine = np.empty(received.sum())
    comm.Alltoallv([keys, sent], [mine, received])
    mine.sort()
seconds = comm.allreduce(MPI.Wtime() - began, MPI.MAX)
ends = [end for pair in comm.allgather((mine[0], mine[-1])) for end in pair]
if ends != sorted(ends) or comm.allreduce(len(mine)) != len(keys) * comm.size:
    sys.exit("the keys are not sorted")
if comm.rank == 0:
    print(seconds)
