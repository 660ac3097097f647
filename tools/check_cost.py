"""`make check-cost`: what `--check` and `--stats` add to a short call of MPI's, on 2 ranks.

Jobs alternate, and a figure is the median of the differences between neighbouring jobs. It needs
two idle cores.
"""

import json
import statistics
import subprocess
import sys
import timeit

ROUNDS = 15
MODES = ([], ["--check"], ["--check", "--stats"])


def measure() -> None:
    import numpy as np
    from mpi4py import MPI

    comm, sent, received = MPI.COMM_WORLD, [np.ones(1), MPI.DOUBLE], [np.ones(1), MPI.DOUBLE]
    other = 1 - comm.rank
    calls = {
        "Allreduce": lambda: comm.Allreduce(sent, received),
        "Barrier": comm.Barrier,
        "Sendrecv": lambda: comm.Sendrecv(sent, other, 0, received, other),
    }
    times = {name: timeit.repeat(call, number=2000, repeat=15) for name, call in calls.items()}
    if comm.rank == 0:
        print(json.dumps({name: statistics.median(each) / 2000 for name, each in times.items()}))


def job(options: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "pycoll", "run", "-n", "2", *options, __file__, "rank"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)


if __name__ == "__main__" and sys.argv[1:] == ["rank"]:
    measure()
elif __name__ == "__main__":
    rounds = [[job(options) for options in MODES] for _ in range(ROUNDS)]
    for name in rounds[0][0]:
        plain = statistics.median(jobs[0][name] for jobs in rounds)
        words = [f"{name}: {plain * 1e6:.2f} us"]
        for index, options in enumerate(MODES[1:], 1):
            more = statistics.median(jobs[index][name] - jobs[0][name] for jobs in rounds)
            words.append(f"{' '.join(options)} {more * 1e6:+.2f} us")
        print(", ".join(words))
