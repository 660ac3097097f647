"""particle_migration.py in plain mpi4py, to time beside it.

mpirun -n 2 python examples/particle_migration_mpi4py.py --size 1000
"""

import argparse
import sys
import time

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[np.float64]
STEPS = 100
ID, POSITION, VELOCITY = range(3)  # the columns


def all_particles(n: int) -> Array:
    """Positions and velocities are multiples of 1/4096, so that their sums are exact."""
    random = np.random.default_rng(0)
    positions, velocities = random.integers(0, 4096, n), random.integers(-400, 400, n)
    return np.column_stack([np.arange(n), positions / 4096, velocities / 4096])


def simulate(comm: MPI.Intracomm, particles: Array) -> Array:
    """This rank's particles after the last step. Each rank owns an equal stretch of the ring."""
    size = comm.size
    row = MPI.DOUBLE.Create_contiguous(particles.shape[1]).Commit()
    arriving = np.empty(size, np.intp)
    for _ in range(STEPS):
        positions = particles[:, POSITION]
        positions += particles[:, VELOCITY]
        positions -= np.floor(positions)
        owners = (positions * size).astype(np.intp)
        counts = np.bincount(owners, minlength=size)
        leaving = particles.take(owners.argsort(kind="stable"), axis=0)
        comm.Alltoall([counts, MPI.AINT], [arriving, MPI.AINT])
        lengths = arriving.tolist()
        particles = np.empty((sum(lengths), leaving.shape[1]))
        comm.Alltoallv([leaving, counts.tolist(), row], [particles, lengths, row])
    row.Free()
    return particles


def run(comm: MPI.Intracomm, n: int) -> tuple[float, str]:
    """Move n particles and check. Returns this rank's seconds, and a line on the result."""
    serial = all_particles(n)
    mine = serial[(serial[:, POSITION] * comm.size).astype(int) == comm.rank]
    comm.Barrier()
    start = time.perf_counter()
    mine = simulate(comm, mine)
    seconds = time.perf_counter() - start
    serial[:, POSITION] = (serial[:, POSITION] + STEPS * serial[:, VELOCITY]) % 1
    expected = serial[(serial[:, POSITION] * comm.size).astype(int) == comm.rank]
    if not comm.allreduce(np.array_equal(mine[mine[:, ID].argsort()], expected), MPI.LAND):
        sys.exit("the particles are not where a serial run leaves them")
    shares = comm.allgather(len(mine))
    return seconds, f"{n} particles after {STEPS} steps, in shares of {shares}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="particles in all")
    parser.add_argument("--repeats", type=int, default=20, help="the best time is printed")
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    if options.size < comm.size or options.repeats < 1:
        parser.error(f"--size must be at least {comm.size}, and --repeats at least 1")
    runs = [run(comm, options.size) for _ in range(options.repeats)]
    best = min(comm.allreduce(seconds, MPI.MAX) for seconds, _ in runs)
    if comm.rank == 0:
        print(f"{runs[0][1]}\n{best:.6f} s")
