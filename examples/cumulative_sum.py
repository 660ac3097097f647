"""A running balance over entries that are spread unevenly over the ranks.

mpirun -n 4 python examples/cumulative_sum.py
"""

import numpy as np
from numpy.typing import NDArray

import pycoll


def entries_of(rank: int) -> NDArray[np.int64]:
    return np.random.default_rng(rank).integers(-100, 100, 1000 * (rank + 1))


if __name__ == "__main__":
    comm = pycoll.world()
    entries = entries_of(comm.rank)
    start, total = comm.offset(len(entries))
    balance = comm.cumsum(entries)
    lowest, holder = comm.argmin(balance.min())
    where = comm.bcast(start + balance.argmin(), root=holder)
    if comm.rank == 0:
        print(f"the lowest balance is {lowest}, at entry {where} of {total}")
