"""mesh_diffusion.py in plain mpi4py, with persistent requests in place of the ghost plan.

mpirun -n 2 python examples/mesh_diffusion_mpi4py.py --size 2000
"""

import argparse
import sys
import time

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

Array, Indices = NDArray[np.float64], NDArray[np.int64]
STEPS, RATE = 100, 0.02


def mesh(n: int) -> tuple[Indices, Indices]:
    """The two ends of each edge. Every vertex is joined to three drawn from those near it."""
    tails = np.arange(n).repeat(3)
    return tails, (tails + np.random.default_rng(0).integers(1, n // 4 + 2, 3 * n)) % n


def change(u: Array, tails: Indices, heads: Indices) -> Array:
    flow = RATE * (u[tails] - u[heads])
    return np.bincount(heads, flow, len(u)) - np.bincount(tails, flow, len(u))


def requests(comm: MPI.Intracomm, sent: list[Array], received: list[Array]) -> list[MPI.Prequest]:
    made = [comm.Recv_init(part, peer) for peer, part in enumerate(received) if len(part)]
    return made + [comm.Send_init(part, peer) for peer, part in enumerate(sent) if len(part)]


def diffuse(comm: MPI.Intracomm, own: Array, tails: Indices, heads: Indices) -> Array:
    """This rank has the edges whose tails it owns. Their ends have their global numbers."""
    starts = np.cumsum([0, *comm.allgather(len(own))])
    n, first = len(own), starts[comm.rank]
    is_far = (heads < first) | (heads >= first + n)
    ghosts = np.unique(heads[is_far])
    tails, heads = tails - first, np.where(is_far, n + ghosts.searchsorted(heads), heads - first)

    cuts = ghosts.searchsorted(starts[1:-1])
    asked = comm.alltoall(np.split(ghosts, cuts))
    served = np.concatenate(asked) - first
    u, du = np.concatenate([own, np.empty(len(ghosts))]), np.empty(n + len(ghosts))
    packed = np.empty(len(served))
    by_user = np.split(packed, np.cumsum([len(each) for each in asked])[:-1])
    forward = requests(comm, by_user, np.split(u[n:], cuts))
    reverse = requests(comm, np.split(du[n:], cuts), by_user)

    for _ in range(STEPS):
        u.take(served, out=packed, mode="clip")
        MPI.Prequest.Startall(forward)
        MPI.Request.Waitall(forward)
        du[:] = change(u, tails, heads)
        MPI.Prequest.Startall(reverse)
        MPI.Request.Waitall(reverse)
        np.add.at(du, served, packed)
        u[:n] += du[:n]
    for request in forward + reverse:
        request.Free()
    return u[:n]


def run(comm: MPI.Intracomm, n: int) -> tuple[float, str]:
    """Diffuse on n vertices and check. Returns this rank's seconds, and a line on the result."""
    first, last = n * comm.rank // comm.size, n * (comm.rank + 1) // comm.size
    (tails, heads), whole = mesh(n), np.sin(np.arange(n) * 8 / n)
    edges = slice(3 * first, 3 * last)
    comm.Barrier()
    start = time.perf_counter()
    u = diffuse(comm, whole[first:last], tails[edges], heads[edges])
    seconds = time.perf_counter() - start
    for _ in range(STEPS):
        whole += change(whole, tails, heads)
    if not comm.allreduce(np.allclose(u, whole[first:last], 0, 1e-12), MPI.LAND):
        sys.exit("the result differs from the serial one")
    return seconds, f"{n} vertices, with a greatest value of {comm.allreduce(u.max(), MPI.MAX):.6f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="vertices")
    parser.add_argument("--repeats", type=int, default=20, help="the best time is printed")
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    if options.size < comm.size or options.repeats < 1:
        parser.error(f"--size must be at least {comm.size}, and --repeats at least 1")
    runs = [run(comm, options.size) for _ in range(options.repeats)]
    best = min(comm.allreduce(seconds, MPI.MAX) for seconds, _ in runs)
    if comm.rank == 0:
        print(f"{runs[0][1]}\n{best:.6f} s")
