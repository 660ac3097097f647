"""Heat spreading round a ring: ranks write their edge cells into their neighbours' halos.

mpirun -n 4 python examples/halo_exchange.py
"""

import numpy as np

import pycoll

CELLS, STEPS = 600, 200

comm = pycoll.world()
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
start = np.sin(np.arange(CELLS) / 20) ** 8
heat = comm.scatter(start)

# Two pairs of halo cells, used in turn: a neighbour is never more than one step ahead.
with comm.window(4, np.float64) as halos:
    for step in range(STEPS):
        at = 2 * (step % 2)
        halos.write(right, heat[-1:], at=at)
        halos.post(right, index=0)
        halos.write(left, heat[:1], at=at + 1)
        halos.post(left, index=1)
        halos.wait(left, index=0)
        halos.wait(right, index=1)
        padded = np.concatenate([halos.array[at : at + 1], heat, halos.array[at + 1 : at + 2]])
        heat = (padded[:-2] + heat + padded[2:]) / 3

whole = comm.gather(heat)
if comm.rank == 0:
    for _ in range(STEPS):
        start = (np.roll(start, 1) + start + np.roll(start, -1)) / 3
    print(f"after {STEPS} steps, equal to the serial result: {np.array_equal(whole, start)}")
