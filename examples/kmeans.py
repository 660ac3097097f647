"""k-means on points that are spread over the ranks: bcast the start, allreduce each step.

mpirun -n 4 python examples/kmeans.py
"""

import numpy as np
from numpy.typing import NDArray

import pycoll

Points = NDArray[np.float64]


def kmeans(comm: pycoll.Communicator, points: Points, centres: Points) -> Points:
    labels = np.full(len(points), -1)
    while True:
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        if not comm.allreduce(bool((nearest != labels).any()), "any"):
            return centres
        labels = nearest
        members = labels[:, None] == np.arange(len(centres))
        sums, sizes = pycoll.waitall(
            [comm.iallreduce(members.T @ points), comm.iallreduce(members.sum(axis=0)[:, None])]
        )
        centres = np.where(sizes > 0, sums / np.maximum(sizes, 1), centres)


if __name__ == "__main__":
    comm = pycoll.world()
    everything = start = None
    if comm.rank == 0:
        truth = np.array([[0.0, 0.0], [8.0, 1.0], [3.0, 9.0]])
        everything = np.tile(truth, (10_000, 1)) + np.random.default_rng(0).normal(size=(30_000, 2))
        start = everything[:3]
    centres = kmeans(comm, comm.scatter(everything), comm.bcast(start))
    if comm.rank == 0:
        print("centres:", (centres.round(1) + 0).tolist())  # adding 0 turns -0.0 into 0.0
