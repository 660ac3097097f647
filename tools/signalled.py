"""Part of `make soak`: jobs that are signalled at a random moment must all save their checkpoints.

python -m tools.signalled [JOBS] [FIRST_SEED]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pycoll.launch import launcher

RANKS = 3
WAYS = [{"PYCOLL_TRANSPORT": "shm"}, {"PYCOLL_TRANSPORT": "mpi"}, {"PYCOLL_PRETEND_HOSTS": "0,1,1"}]


def work(seed):
    import numpy as np

    import pycoll

    comm, rng = pycoll.world(), random.Random(seed)
    above, below = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size

    def child(x):
        with comm.split(comm.rank % 2) as part:
            part.allreduce(x)

    def window(x):
        with comm.window(len(x)) as win:
            win.write_reduce(above, x)

    def guarded(x):
        with comm.guard():
            comm.scan(x)

    calls = [comm.allreduce, comm.bcast, comm.gather, comm.allgather_object, child, window, guarded]
    calls += [lambda x: comm.sendrecv(x, above, below), lambda x: comm.iallreduce(x).wait()]
    calls += [lambda x: comm.allreduce(len(x)), lambda x: time.sleep(0.001 * comm.rank)]
    while True:
        rng.choice(calls)(np.ones(rng.choice([3, 1000, 200_000])))


def rank_main(seed, folder):
    from mpi4py import MPI

    import pycoll

    rank, _ = MPI.COMM_WORLD.rank, pycoll.Communicator  # importing takes longer than the job
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        (folder / f"{rank}.{os.getpid()}.pid").touch()
        work(seed)
    except KeyboardInterrupt:
        pass
    finally:
        if sys.exc_info()[0] in (None, SystemExit):
            time.sleep(0.7 * (rank == seed % RANKS))  # an abort would come sooner than this
            maps = Path("/proc/self/maps").read_text().split()
            (folder / f"{rank}.saved").write_text(" ".join(w for w in maps if "/dev/shm/" in w))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def signal_job(seed, folder):
    """Returns what went wrong, if anything. Ranks are signalled as a batch system does it."""
    rng, starter = random.Random(seed), launcher.find()
    command = starter.command(RANKS, [sys.executable, __file__, "--rank", str(seed), str(folder)])
    environment = starter.environment(RANKS, rng.choice(WAYS))
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **output) as job:
        try:
            while len(started := list(folder.glob("*.pid"))) < RANKS and job.poll() is None:
                time.sleep(0.001)
            pids = [int(path.name.split(".")[1]) for path in started]
            number = rng.choice([signal.SIGINT, signal.SIGTERM])
            time.sleep(0.3 * rng.random() ** 2)  # often while the first communicator is being made
            for pid in rng.sample(pids, len(pids)):
                os.kill(pid, number)
                time.sleep(rng.choice([0, 0, 0.02]) * rng.random())
            said = job.communicate(timeout=30)[0]
        except subprocess.TimeoutExpired:
            return "it hung"
        finally:
            launcher.stop(job)
    saved = [path.read_text().split() for path in folder.glob("*.saved")]
    # pycoll's own shared memory has no name, and lasts only as long as some process.
    left = [*filter(is_running, pids), *filter(os.path.exists, set().union(*saved))]
    if (job.returncode, len(saved), left) != (0, RANKS, []):
        return f"status {job.returncode}, {len(saved)} checkpoints, left behind: {left}\n{said}"
    return None


def signal_jobs(jobs, first_seed=0):
    failed = 0
    for seed in range(first_seed, first_seed + jobs):
        with tempfile.TemporaryDirectory() as folder:
            if problem := signal_job(seed, Path(folder)):
                failed += 1
                print(f"job {seed}: {problem}", flush=True)
    print(f"{jobs} jobs signalled: {jobs - failed} saved every checkpoint and left nothing behind")
    if failed:
        sys.exit("the signalled jobs failed")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        rank_main(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        signal_jobs(*map(int, sys.argv[1:] or [200]))
