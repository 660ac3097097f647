"""`make scale`: ten times the bytes on 2 ranks, then 64 ranks on one host."""

import resource
import subprocess
import sys
import time

import numpy as np

import pycoll
from pycoll.bench.measure import Contender, race
from pycoll.bench.workloads import GRID, Workload
from pycoll.collectives.registry import COLLECTIVES
from pycoll.launch import launcher

FLOAT32 = np.dtype("float32")
MANY, START_SECONDS = 64, 30


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def long_messages(comm):
    """The arrays are made first, so that any rise in the peak is pycoll's."""
    short, long = 4 << 20, 40 << 20
    x, out = np.ones(comm.size * long, FLOAT32), np.ones(long, FLOAT32)

    def contender(statement, length, parts=1):
        arrays = {"x": x[: parts * length], "out": out[:length]}
        return Contender(statement, arrays | {"comm": comm, "op": "sum", "root": 0})

    calls = {name: (Workload(name, 0, FLOAT32, "sum", 0, comm.size).our_call(), 1) for name in GRID}
    calls["scatter"] = (calls["scatter"][0], comm.size)
    calls["NumPy's copy"] = ("out[:] = x", 1)
    by_length = [
        {(name, n): contender(call, n, parts) for name, (call, parts) in calls.items()}
        for n in (short, long)
    ]
    race(by_length[0], False, 1, 0.02)
    before = peak_mib()
    times = race(by_length[0] | by_length[1], False, 15, 0.05)
    extra = comm.allreduce(peak_mib() - before, "max")
    if comm.rank == 0:
        for name in calls:
            growth = times[name, long].seconds / times[name, short].seconds
            print(f"{name}: 160 MiB takes {growth:.1f} times as long as 16 MiB")
        print(f"the peak of memory rose by {extra:.1f} MiB", flush=True)
    assert extra < 1


def many_ranks(comm, launched):
    comm.barrier()
    seconds = comm.allreduce(time.time() - launched, "max")
    for name in COLLECTIVES:
        for length in (1, 300, 20_001):
            workload = Workload(name, length, FLOAT32, "sum", 5, comm.size)
            scope = {"comm": comm, "x": workload.input(comm.rank), "op": "sum", "root": 5}
            found = Contender(workload.our_call(with_out=False), scope).once()
            assert np.array_equal(found, workload.expected(comm.rank)), (name, length)
    comm.barrier()
    if comm.rank == 0:
        print(f"{comm.size} ranks started in {seconds:.1f} s, and all collectives were right")
    assert seconds < START_SECONDS


if __name__ == "__main__":
    if sys.argv[1:] == ["long"]:
        long_messages(pycoll.world())
    elif sys.argv[1:]:
        many_ranks(pycoll.world(), float(sys.argv[1]))
    else:
        starter = launcher.find()
        for ranks in (2, MANY):
            role = "long" if ranks == 2 else str(time.time())
            command = starter.command(ranks, [sys.executable, __file__, role])
            subprocess.run(command, env=starter.environment(ranks), check=True, timeout=600)
