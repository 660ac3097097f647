"""Jacobi sweeps on a grid of ranks, with non-blocking halos, in plain mpi4py.

pycoll rehearse -n 1,8,64 --timing ethernet-10g examples/jacobi_mpi4py.py
"""

import argparse
import sys

import numpy as np
from mpi4py import MPI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=4096, help="points along each side")
parser.add_argument("--sweeps", type=int, default=20)
options = parser.parse_args()
grid = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 2), [True, True])
u = np.random.default_rng(grid.rank).random(
    [max(options.size // count, 1) + 2 for count in grid.dims]
)
before = grid.allreduce(u[1:-1, 1:-1].sum())
began = MPI.Wtime()
for _ in range(options.sweeps):
    edges = [u[1, 1:-1], u[-2, 1:-1], u[1:-1, 1].copy(), u[1:-1, -2].copy()]
    ghosts = [np.empty_like(edge) for edge in edges]
    peers = [*grid.Shift(0, 1), *grid.Shift(1, 1)]
    requests = [grid.Irecv(ghosts[way], peers[way], way ^ 1) for way in range(4)]
    requests += [grid.Isend(edges[way], peers[way], way) for way in range(4)]
    MPI.Request.Waitall(requests)
    u[0, 1:-1], u[-1, 1:-1], u[1:-1, 0], u[1:-1, -1] = ghosts
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
seconds = grid.allreduce(MPI.Wtime() - began, MPI.MAX)
if not np.isclose(grid.allreduce(u[1:-1, 1:-1].sum()), before):
    sys.exit("the sweeps have not kept the sum")
if grid.rank == 0:
    print(f"{seconds:.6f} s")
