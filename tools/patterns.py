"""`make patterns`: `exchange`, `sum` and `share`, beside what people write by hand.

An exchange sends to both neighbours on a ring, and no spelling knows who sends. On 2 ranks that is
one part, to the other rank.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

import pycoll
from pycoll._util.text import format_nbytes, format_seconds

RUNS = 3
LENGTHS = (1, 128, 8192)  # of a part, in float64s
TABLE_NBYTES = 10**9
ADDENDS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "of 40 orders of magnitude": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-20, 20, n),
    "of 600 orders": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-300, 300, n),
    "subnormal": lambda rng, n: rng.normal(size=n) * 1e-310,
}


def spellings():
    """With mpi4py alone, for vectors of float64."""
    from mpi4py import MPI

    world, double, waitall = MPI.COMM_WORLD.Dup(), MPI.DOUBLE, MPI.Request.Waitall
    size, status, empty = world.size, MPI.Status(), np.empty
    told, heard = np.zeros(size, "i"), np.zeros(size, "i")
    lengths = [told, MPI.INT], [heard, MPI.INT]
    tags = [0, 1]

    def tell_lengths(parts):
        told.fill(0)
        for dest, x in parts.items():
            told[dest] = len(x)
        world.Alltoall(*lengths)
        return heard.tolist()

    def pickles(parts):
        everyone = world.alltoall([parts.get(dest) for dest in range(size)])
        return {source: x for source, x in enumerate(everyone) if x is not None}

    def alltoallv(parts):
        counts, found, start = tell_lengths(parts), {}, 0
        into, joined = empty(sum(counts)), np.concatenate([parts[d] for d in sorted(parts)])
        world.Alltoallv([joined, told, double], [into, counts, double])
        for source, count in enumerate(counts):
            if count:
                found[source], start = into[start : start + count], start + count
        return found

    def isends(parts):
        requests, found = [world.Isend([x, double], dest, 2) for dest, x in parts.items()], {}
        for source, count in enumerate(tell_lengths(parts)):
            if count:
                found[source] = into = empty(count)
                world.Recv([into, double], source, 2)
        waitall(requests)
        return found

    def nbx(parts):
        tags.reverse()
        tag, found, barrier = tags[0], {}, None
        requests = [world.Issend([x, double], dest, tag) for dest, x in parts.items()]
        while barrier is None or not barrier.Test():
            if world.Iprobe(MPI.ANY_SOURCE, tag, status):
                found[status.source] = into = empty(status.Get_count(double))
                world.Recv([into, double], status.source, tag)
            if barrier is None and MPI.Request.Testall(requests):
                barrier = world.Ibarrier()
        return dict(sorted(found.items()))

    return {
        "alltoall of pickles": pickles,
        "Alltoall, then Alltoallv": alltoallv,
        "Isend, Alltoall, Recv": isends,
        "NBX": nbx,
    }


def race(functions, argument):
    from pycoll.bench import measure

    contenders = {
        name: measure.Contender("f(x)", {"f": function, "x": argument})
        for name, function in functions.items()
    }
    return {n: each.seconds for n, each in measure.race(contenders, False, 7, 0.03).items()}


def time_exchange(comm):
    rivals, near = spellings(), {(comm.rank + step) % comm.size for step in (-1, 1)}
    for length in LENGTHS:
        parts = {dest: np.full(length, comm.rank + dest / 100) for dest in near}
        expected = {source: [source + comm.rank / 100] * length for source in near}
        for function in (comm.exchange, *rivals.values()):
            assert {source: x.tolist() for source, x in function(parts).items()} == expected
        seconds = race({"": comm.exchange, **rivals}, parts)
        ours, best = seconds.pop(""), min(seconds, key=seconds.get)
        if comm.rank == 0:
            print(format_nbytes(8 * length), seconds[best] / ours, ours, best, sep="|")


def time_sum(comm):
    for name, draw in ADDENDS.items():
        x = draw(np.random.default_rng(comm.rank), 1_000_000)
        seconds = race({"exact": comm.sum, "rounded": lambda x: comm.allreduce(x.sum())}, x)
        if comm.rank == 0:
            ratio = seconds["exact"] / seconds["rounded"]
            print(f"| `sum`, {name} | 2 | {format_seconds(seconds['exact'])} | ", end="")
            print(f"{ratio:.1f} times as long as `allreduce(x.sum())` |")


def in_use(comm):
    """The bytes of the host's shared memory and page tables, and of all ranks' own memory."""
    comm.barrier()
    words = (
        Path("/proc/meminfo").read_text().split() + Path("/proc/self/status").read_text().split()
    )
    kilobytes = {key: int(words[words.index(key) + 1]) for key in ("Shmem:", "VmPTE:", "RssAnon:")}
    return 1024 * (kilobytes["Shmem:"] + comm.sum(kilobytes["VmPTE:"] + kilobytes["RssAnon:"]))


def weigh_table(comm):
    x = np.ones(TABLE_NBYTES // 8) if comm.rank == 0 else None
    before, began = in_use(comm), time.perf_counter()
    table = comm.share(x)
    seconds = time.perf_counter() - began
    assert table.sum() == TABLE_NBYTES // 8
    held = in_use(comm) - before
    del table
    left = in_use(comm) - before
    if comm.rank == 0:
        print(f"| `share` of 1 GB | {comm.size} | {format_seconds(seconds)} | ", end="")
        print(f"{held / 1e9:.2f} GB more memory, and {left / 1e9:.2f} GB once it is dropped |")


def main():
    from tools.comparing import MPIS, launch, python_with  # which the ranks could not import

    print("| Call | Ranks | Takes | That is |\n|---|---|---|---|")
    for ranks in (2, 8):
        cells = {}
        for mpi, package in [*MPIS.items()] * RUNS:
            for line in launch(python_with(package), ranks, __file__, "exchange").splitlines():
                size, ratio, ours, rival = line.split("|")
                cells.setdefault(size, {}).setdefault(mpi, []).append((float(ratio), ours, rival))
        for size, by_mpi in cells.items():
            medians = [(statistics.median_low(runs), mpi) for mpi, runs in by_mpi.items()]
            (ratio, ours, rival), mpi = min(medians)
            print(f"| `exchange` of {size} | {ranks} | {format_seconds(float(ours))} | ", end="")
            print(f"{ratio:.1f} times as fast as {rival} under {mpi} |")
    print(launch(Path(sys.executable), 2, __file__, "sum"), end="")
    print(launch(Path(sys.executable), 8, __file__, "share"), end="")


if __name__ == "__main__" and sys.argv[1:]:
    {"exchange": time_exchange, "sum": time_sum, "share": weigh_table}[sys.argv[1]](pycoll.world())
elif __name__ == "__main__":
    main()
