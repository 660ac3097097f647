"""Diffusion on an unstructured mesh: a ghost plan reads the far ends of edges, and adds to them.

mpirun -n 2 python examples/mesh_diffusion.py --size 2000
"""

import argparse
import sys
import time

import numpy as np
from numpy.typing import NDArray

import pycoll

Array, Indices = NDArray[np.float64], NDArray[np.int64]
STEPS, RATE = 100, 0.02


def mesh(n: int) -> tuple[Indices, Indices]:
    """The two ends of each edge. Every vertex is joined to three drawn from those near it."""
    tails = np.arange(n).repeat(3)
    return tails, (tails + np.random.default_rng(0).integers(1, n // 4 + 2, 3 * n)) % n


def change(u: Array, tails: Indices, heads: Indices) -> Array:
    flow = RATE * (u[tails] - u[heads])
    return np.bincount(heads, flow, len(u)) - np.bincount(tails, flow, len(u))


def diffuse(comm: pycoll.Communicator, own: Array, tails: Indices, heads: Indices) -> Array:
    """This rank has the edges whose tails it owns. Their ends have their global numbers."""
    n, (first, _) = len(own), comm.offset(len(own))
    is_far = (heads < first) | (heads >= first + n)
    ghosts = np.unique(heads[is_far])
    tails, heads = tails - first, np.where(is_far, n + ghosts.searchsorted(heads), heads - first)

    plan = comm.ghosts(n, ghosts)

    u = np.concatenate([own, np.empty(len(ghosts))])
    for _ in range(STEPS):
        plan.forward(u[:n], out=u[n:])
        du = change(u, tails, heads)
        u[:n] += plan.reverse(du[n:], du[:n])
    return u[:n]


def run(comm: pycoll.Communicator, n: int) -> tuple[float, str]:
    """Diffuse on n vertices and check. Returns this rank's seconds, and a line on the result."""
    first, last = n * comm.rank // comm.size, n * (comm.rank + 1) // comm.size
    (tails, heads), whole = mesh(n), np.sin(np.arange(n) * 8 / n)
    edges = slice(3 * first, 3 * last)
    comm.barrier()
    start = time.perf_counter()
    u = diffuse(comm, whole[first:last], tails[edges], heads[edges])
    seconds = time.perf_counter() - start
    for _ in range(STEPS):
        whole += change(whole, tails, heads)
    if not comm.allreduce(np.allclose(u, whole[first:last], 0, 1e-12), "all"):
        sys.exit("the result differs from the serial one")
    return seconds, f"{n} vertices, with a greatest value of {comm.allreduce(u.max(), 'max'):.6f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="vertices")
    parser.add_argument("--repeats", type=int, default=20, help="the best time is printed")
    options, comm = parser.parse_args(), pycoll.world()
    if options.size < comm.size or options.repeats < 1:
        parser.error(f"--size must be at least {comm.size}, and --repeats at least 1")
    runs = [run(comm, options.size) for _ in range(options.repeats)]
    best = min(comm.allreduce(seconds, "max") for seconds, _ in runs)
    if comm.rank == 0:
        print(f"{runs[0][1]}\n{best:.6f} s")
