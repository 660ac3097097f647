"""`make scale`: ten times the bytes on 2 ranks, then 16 to 64 ranks of a pretended machine."""

import importlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pycoll
from pycoll._system import platform
from pycoll.bench.measure import Contender, race
from pycoll.bench.workloads import GRID, Workload
from pycoll.collectives.registry import COLLECTIVES
from pycoll.launch import launcher
from pycoll.transport import channel
from tests.pycoll._system import machines

FLOAT32 = np.dtype("float32")
MANY, STRAGGLE_SECONDS = (16, 32, 64), 0.9
FLAT_MIB = 1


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
    # For long enough to fill every pool of buffers.
    race(by_length[0], isolated=False, rounds=30, round_seconds=0.05)
    before = peak_mib()
    times = race(by_length[0] | by_length[1], isolated=False, rounds=15, round_seconds=0.05)
    extra = comm.allreduce(peak_mib() - before, "max")
    if comm.rank == 0:
        growths = {name: times[name, long].seconds / times[name, short].seconds for name in calls}
        listed = ", ".join(f"{name} {growth:.1f}" for name, growth in growths.items())
        print(f"{comm._engine.topology.transport}: 160 MiB takes {extra:.1f} MiB more than 16 MiB")
        print(f"  and so many times as long: {listed}", flush=True)
    assert extra < FLAT_MIB


def pretend(sysfs):
    """Each rank has a core of a made-up machine, with eight to a last cache."""
    machines.pin(setattr, Path(sysfs), platform.launched_rank())


def straggler_seconds(comm):
    """The processor time of all ranks together, for a wait on one of them."""
    comm.barrier()
    began = time.process_time()
    time.sleep(STRAGGLE_SECONDS * (comm.rank == 1))
    comm.barrier()
    return comm.allreduce(time.process_time() - began)


def many_ranks(comm, launched):
    comm.barrier()
    seconds = comm.allreduce(time.time() - launched, "max")
    assert comm.size <= 16 or comm._engine.topology.domains
    for name in COLLECTIVES:
        for length in (1, 300, 3000, 20_001):
            workload = Workload(name, length, FLOAT32, "sum", 5, comm.size)
            scope = {"comm": comm, "x": workload.input(comm.rank), "op": "sum", "root": 5}
            found = Contender(workload.our_call(with_out=False), scope).once()
            assert np.array_equal(found, workload.expected(comm.rank)), (name, length)
    lane = comm._engine.lanes.get(channel.CONTROL)
    before = sum(map(lane.sent_to, range(comm.size)))
    cost = statistics.median(straggler_seconds(comm) for _ in range(3))
    messages = comm.allreduce(sum(map(lane.sent_to, range(comm.size))) - before) / 3
    if comm.rank == 0:
        print(
            f"{comm.size} ranks: started in {seconds:.0f} s; all collectives right; a straggler "
            f"costs {cost:.1f} s and {messages:.0f} messages",
            flush=True,
        )


def run(ranks, *arguments):
    starter = launcher.find()
    command = starter.command(ranks, [sys.executable, "-m", "tools.scale", *arguments])
    subprocess.run(command, env=starter.environment(ranks), check=True, timeout=600)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["long", transport]:
            long_messages(pycoll.Communicator(transport=transport))
        case ["layouts", transport]:
            os.environ["PYCOLL_TRANSPORT"] = transport
            importlib.import_module("tools.layout_memory").main()
        case ["many", sysfs, launched]:
            pretend(sysfs)
            many_ranks(pycoll.world(), float(launched))
        case _:
            for transport in ("shm", "mpi"):
                run(2, "long", transport)
                run(2, "layouts", transport)
            with tempfile.TemporaryDirectory() as folder:
                machines.machine(Path(folder), cores=64, per_cache=8, per_node=32)
                for ranks in MANY:
                    run(ranks, "many", folder, str(time.time()))
