"""`make pool-cost`: how long a `Pool` takes to start, to run, to recover and to pass a long array.

It needs idle cores, and 8 GB of memory.
"""

import contextlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import pycoll

RANKS, NBYTES = 4, 10**9
START = f"""
import time
began = time.perf_counter()
import pycoll
with pycoll.Pool({RANKS}) as pool:
    pool.run(lambda comm: None)
    print(time.perf_counter() - began)
"""


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_nbytes(*_: object) -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def recover(pool: pycoll.Pool, trouble: Callable[[], object]) -> None:
    def on_last_rank(comm: pycoll.Communicator) -> None:
        if comm.rank == RANKS - 1:
            trouble()
        comm.barrier()

    with contextlib.suppress(pycoll.PeerError, KeyboardInterrupt):
        pool.run(on_last_rank)
        sys.exit("the run did not fail")
    assert pool.run(lambda comm: comm.allreduce(1)) == [RANKS] * RANKS


def pass_array(pool: pycoll.Pool) -> None:
    import numpy as np

    x = np.arange(NBYTES // 8, dtype=float)

    def there_and_back() -> None:
        back = pool.run(lambda comm, x: x if comm.rank == 0 else None, x)[0]
        assert np.array_equal(back[::1000], x[::1000])

    seconds = median_seconds(there_and_back, 5)
    caller, rank = peak_nbytes(), max(pool.run(peak_nbytes))
    print(f"{NBYTES / 1e9:g} GB to every rank, and back from one: {seconds:.2f} s")
    print(f"peak memory: {caller / 1e9:.2f} GB in the caller, {rank / 1e9:.2f} GB on a rank")


def main() -> None:
    command, caller = [sys.executable, "-c", START], os.getpid()
    starts = [float(subprocess.check_output(command, timeout=60)) for _ in range(7)]
    print(f"start of {RANKS} ranks: {statistics.median(starts):.2f} s")
    troubles = {
        "an exception": lambda: 1 / 0,
        "a crash": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "Ctrl-C": lambda: (os.kill(caller, signal.SIGINT), time.sleep(60)),
    }
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pycoll.Pool(RANKS) as pool:
        trivial = median_seconds(lambda: pool.run(lambda comm: comm.rank), 2000)
        print(f"trivial run: {trivial * 1e3:.2f} ms")
        for name, trouble in troubles.items():
            seconds = median_seconds(lambda trouble=trouble: recover(pool, trouble), 3)
            print(f"{name}, and the next run: {seconds:.3f} s")
        pass_array(pool)


if __name__ == "__main__":
    main()
