"""Run a module as `python -m` does, then say what share of its collectives was accelerated.

pycoll run -n 2 --accelerate tools/accelerated_share.py -m pytest ...
"""

import runpy
import sys

from mpi4py import MPI

from pycoll._adapters.mpi4py import communicators

states = [MPI.COMM_WORLD._state]


def counted(*arguments, make=communicators.State):
    states.append(make(*arguments))
    return states[-1]


communicators.State = counted
_, _, *sys.argv = sys.argv
try:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
finally:
    ours, theirs = (
        sum(s.accelerated for s in states),
        sum(sum(s.delegated.values()) for s in states),
    )
    if MPI.COMM_WORLD.rank == 0:
        share = ours / max(ours + theirs, 1)
        print(f"{MPI.COMM_WORLD.size} ranks: {share:.1%} of {ours + theirs:,} calls accelerated")
