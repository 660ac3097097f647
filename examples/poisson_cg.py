"""Poisson's equation by conjugate gradients: a halo exchange and two sums an iteration.

mpirun -n 2 python examples/poisson_cg.py --size 64
"""

import argparse
import math
import sys
import time

import numpy as np
from numpy.typing import NDArray

import pycoll

Array = NDArray[np.float64]


def solution(rows: Array, n: int) -> Array:
    """These rows of a field that is zero on the boundary: rows and columns 0 and n + 1."""
    y, x = rows[:, None] / (n + 1), np.arange(n + 2) / (n + 1)
    field: Array = 16 * x * (1 - x) * y * (1 - y) * np.exp(x - 2 * y)
    return field


def solve(comm: pycoll.Communicator, b: Array) -> tuple[Array, int]:
    """This rank's rows of u, where -laplace(u) = b, and the number of iterations."""
    width = b.shape[1]
    padded = np.zeros((len(b) + 2, width))  # the search direction, between two ghost rows
    flat = padded.reshape(-1)
    p, north, south, west, east = (
        flat[width + shift :][: b.size] for shift in (0, -width, width, -1, 1)
    )
    u, r, q = np.zeros(b.size), b.flatten(), np.empty(b.size)
    boundary = q.reshape(b.shape)[:, :: width - 1]

    p[:] = r
    squared = comm.allreduce(r.dot(r))
    enough, iterations = 1e-22 * squared, 0
    while squared > enough:
        comm.halo(padded)
        np.multiply(p, 4.0, out=q)
        q -= north
        q -= south
        q -= west
        q -= east
        boundary.fill(0.0)
        alpha = squared / comm.allreduce(p.dot(q))
        u += alpha * p
        r -= alpha * q
        previous, squared = squared, comm.allreduce(r.dot(r))
        p *= squared / previous
        p += r
        iterations += 1
    return u.reshape(b.shape), iterations


def run(comm: pycoll.Communicator, n: int) -> tuple[float, str]:
    """Solve on n x n points and check. Returns this rank's seconds, and a line on the result."""
    first, last = n * comm.rank // comm.size, n * (comm.rank + 1) // comm.size
    known = solution(np.arange(first, last + 2.0), n)
    exact, b = known[1:-1], np.zeros((last - first, n + 2))
    b[:, 1:-1] = (4 * exact - known[:-2] - known[2:])[:, 1:-1] - exact[:, :-2] - exact[:, 2:]
    comm.barrier()
    start = time.perf_counter()
    u, iterations = solve(comm, b)
    seconds = time.perf_counter() - start
    error = comm.allreduce(float(np.abs(u - exact).max()), "max")
    if not error < 1e-7:
        sys.exit(f"the solution is wrong by {error:.1e}")
    norm = math.sqrt(comm.allreduce(float((u * u).sum())))
    return seconds, f"{n} x {n} points, a solution of norm {norm:.6f}, {iterations} iterations"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="points along each side")
    parser.add_argument("--repeats", type=int, default=20, help="the best time is printed")
    options, comm = parser.parse_args(), pycoll.world()
    if options.size < comm.size or options.repeats < 1:
        parser.error(f"--size must be at least {comm.size}, and --repeats at least 1")
    runs = [run(comm, options.size) for _ in range(options.repeats)]
    best = min(comm.allreduce(seconds, "max") for seconds, _ in runs)
    if comm.rank == 0:
        print(f"{runs[0][1]}\n{best:.6f} s")
