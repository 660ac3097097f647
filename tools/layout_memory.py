"""For `make scale`: how much more memory calls on views and derived datatypes take when long."""

import functools
import math
import resource

import numpy as np
from mpi4py import MPI

import pycoll

# Over MPI, a message's few stages grow once, at 32 MiB. So flatness is judged from the middle on.
SHORT_MIB, MIDDLE_MIB, LONG_MIB, FLAT_MIB = 16, 64, 160, 1
_REPEATS = 5  # enough to fill every pool of buffers


def calls(comm, accelerated, mib, memories):
    """On a square view of so many MiB."""
    n, peer = math.isqrt(mib << 17) // 4 * 4, 1 - comm.rank
    wide, other = (memory[: n * (n + 2)].reshape(n, n + 2) for memory in memories)
    x, out, half = wide[:, 1:-1], other[:, 1:-1], n // 2
    left, right = (
        MPI.DOUBLE.Create_subarray(wide.shape, (n, half), (0, start)).Commit()
        for start in (1, 1 + half)
    )
    block = left.Create_resized(0, 8 * half).Commit()
    call = functools.partial
    return [
        *(call(getattr(comm, name), x, out=out) for name in ("allreduce", "scan", "exscan")),
        call(comm.reduce, x.T, out=out),
        call(comm.reduce_scatter, x, out=out[:half]),
        call(comm.bcast, x, out=x),
        call(comm.scatter, x, axis=1, out=out[:, :half]),
        call(comm.gather, x[:, :half], axis=1, out=None if comm.rank else out),
        call(comm.allgather, x[:, :half], axis=1, out=out),
        call(comm.alltoall, x[:half], axis=1, join_axis=0, out=out[:, :half]),
        call(comm.alltoall, x.T, out=out),
        call(comm.halo, x, (1, 2), width=(0, n // 4), periodic=True),
        call(comm.sendrecv, x, peer, peer, out=out),
        call(accelerated.Bcast, [wide, 1, left]),
        call(
            accelerated.Scatter, [wide, 1, block], [other, 1, left] if comm.rank else MPI.IN_PLACE
        ),
        call(accelerated.Allgather, MPI.IN_PLACE, [other, 1, block]),
        call(accelerated.Alltoallw, [wide, [left, right]], [other, [right, left]]),
    ]


def main():
    """The arrays are made first, so that any rise in the peak is pycoll's."""
    comm, accelerated = pycoll.world(), pycoll.accelerate(MPI.COMM_WORLD)
    memories, peaks = [np.ones((LONG_MIB + 1) << 17) for _ in range(2)], []
    for mib in (SHORT_MIB, MIDDLE_MIB, LONG_MIB):
        for call in calls(comm, accelerated, mib, memories) * _REPEATS:
            call()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    over_short, extra = comm.allreduce(peaks[2] - np.array(peaks[:2]), "max")
    if comm.rank == 0:
        subject = f"{comm._engine.topology.transport}, views and derived datatypes"
        print(f"{subject}: {LONG_MIB} MiB takes {over_short:.1f} MiB more than {SHORT_MIB} MiB")
        print(f"  and {extra:.1f} MiB more than {MIDDLE_MIB} MiB")
    assert extra < FLAT_MIB


if __name__ == "__main__":
    main()
