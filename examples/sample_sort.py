"""Sort numbers that are spread over the ranks: allgather samples, alltoall the buckets.

mpirun -n 4 python examples/sample_sort.py
"""

import numpy as np
from numpy.typing import NDArray

import pycoll


def sample_sort(comm: pycoll.Communicator, keys: NDArray[np.float64]) -> NDArray[np.float64]:
    """This rank's share of the sorted keys. Lower ranks get the lower keys."""
    keys = np.sort(keys)
    samples = np.sort(comm.allgather(keys[:: max(len(keys) // (8 * comm.size), 1)]))
    if not len(samples):
        return keys
    splitters = samples[len(samples) * np.arange(1, comm.size) // comm.size]
    counts = np.diff(np.searchsorted(keys, splitters), prepend=0, append=len(keys))
    return np.sort(comm.alltoall(keys, counts=counts))


def keys_of(rank: int) -> NDArray[np.float64]:
    return np.random.default_rng(rank).normal(rank, size=100_000 + 777 * rank)


if __name__ == "__main__":
    comm = pycoll.world()
    shares, lengths = comm.gather(sample_sort(comm, keys_of(comm.rank)), return_counts=True)
    if comm.rank == 0:
        serial = np.sort(np.concatenate([keys_of(rank) for rank in range(comm.size)]))
        print(f"shares of {lengths.tolist()}; equal to np.sort: {np.array_equal(shares, serial)}")
