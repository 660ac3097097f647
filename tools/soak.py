"""`make soak`: drawn programs, a million calls, many communicators, killed and signalled jobs."""

import argparse
import itertools
import math
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import pycoll
from pycoll.launch import launcher
from pycoll.transport.mpi.library import MPI
from tests.differential import I_FORMS, Drawing, native
from tests.support import ROOT, WAYS, same
from tools.signalled import is_running, signal_jobs


def holdings():
    """Resident MiB, descriptors, and the next MPI handle."""
    probe = MPI.COMM_SELF.Dup()
    handle = probe.py2f()
    probe.Free()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20, len(os.listdir("/proc/self/fd")), handle


def require_flat(comm, what, before):
    growth = comm.allreduce(np.subtract(holdings(), before), "max")
    if comm.rank == 0:
        print("{}: grew by {:.1f} MiB, {:.0f} descriptors, {:.0f} handles".format(what, *growth))
    mebibytes, descriptors, handles = growth
    assert mebibytes < 4 and not descriptors and not handles


class Repertoire(Drawing):
    """Keeps the calls that it draws, since drawing one takes far longer than making it."""

    def __init__(self, comm, spellings):
        super().__init__(comm, False, 0)
        self.calls = []
        for spelling in range(spellings):
            for _ in range(3):  # with other values each time, so that stale data shows
                self.rng = np.random.default_rng(spelling)
                getattr(self, self.pick(I_FORMS))()

    def make(self, name, x, expected, lengths=None, **options):
        self.calls.append((name, x, options, expected))


def mixed_calls(comm, count):
    calls, own = Repertoire(comm, 300).calls, random.Random(comm.rank)
    # Long calls are rare, or they would take all the time.
    nbytes = comm.allreduce(np.array([x.nbytes for _, x, _, _ in calls]), "max")
    weights = 1 / (nbytes + 2000)
    order = np.random.default_rng(0).choice(len(calls), count, p=weights / weights.sum())
    for step, index in enumerate(itertools.chain(range(len(calls)), order)):
        if step == len(calls) + count // 4:
            before = holdings()
        name, x, options, expected = calls[index]
        if own.random() < 0.0005:
            time.sleep(own.random() * 0.003)
        if own.random() < 0.02:
            found = getattr(comm, "i" + name)(x, **options).wait()
        else:
            found = getattr(comm, name)(x, **options)
        if expected is None:
            assert found is None, (step, name)
        else:
            same(native(found), native(expected))
    require_flat(comm, f"{count:,} mixed calls on {comm.size} ranks, all right", before)


def churn(comm, rounds):
    warm_up = 1000  # engines are used again, and take this long to touch all of their outboxes
    for round_ in range(rounds + warm_up):
        if round_ == warm_up:
            before = holdings()
        with comm.dup() as other:
            assert other.allreduce(np.ones(1000))[0] == comm.size
    require_flat(comm, f"{rounds:,} rounds of dup, use and close", before)


def doomed(seed):
    rng, rank = random.Random(seed), MPI.COMM_WORLD.rank
    victim, delay = rng.randrange(MPI.COMM_WORLD.size), rng.random() * 0.1
    print("pid", os.getpid(), flush=True)
    if rank == victim:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
    comm = pycoll.Communicator(transport=rng.choice(["shm", "mpi"]))
    while True:
        with comm.dup() as other, other.window(1000) as win:
            win.write_reduce(0, other.allreduce(np.ones(200_000))[:1000])


def launch(ranks, *arguments, limit, **options):
    starter = launcher.find()
    command = starter.command(ranks, [sys.executable, "-m", "tools.soak", *map(str, arguments)])
    with subprocess.Popen(command, env=starter.environment(ranks), text=True, **options) as job:
        try:
            return job.communicate(timeout=limit)[0], job.returncode
        finally:
            launcher.stop(job)


def drawn_programs(programs):
    """Fewer on more ranks, where each takes longer. The quick share has the seeds below 1,000."""
    starter, first_seed = launcher.find(), 1000
    for ranks, share in {2: 0.45, 3: 0.35, 4: 0.1, 5: 0.1}.items():
        for way, variables in WAYS.items():
            count = math.ceil(programs * share / len(WAYS))
            program = [sys.executable, "-m", "tests.liveness", str(first_seed), str(count)]
            command, env = starter.command(ranks, program), starter.environment(ranks, variables)
            print(f"over {way}:", end=" ", flush=True)
            subprocess.run(command, env=env, cwd=ROOT, timeout=60 + 10 * count, check=True)
            first_seed += count


def interrupt_each_line():
    """On each transport, and as plain Python."""
    script = ROOT / "tests/pycoll/_session/at_each_line.py"
    starter, skipped = launcher.find(), shutil.ignore_patterns("*.so", "__pycache__")
    with tempfile.TemporaryDirectory() as plain:
        shutil.copytree(Path(pycoll.__file__).parent, Path(plain, "pycoll"), ignore=skipped)
        for way, lines in (
            ({"PYCOLL_TRANSPORT": "shm"}, "1"),
            ({"PYCOLL_TRANSPORT": "mpi"}, "1"),
            # A torn lane keeps its MPI communicators, and MPICH has only 2,048.
            *[({"PYTHONPATH": plain}, f"3+{offset}") for offset in range(3)],
        ):
            print("lines interrupted:", end=" ", flush=True)
            command = starter.command(2, [sys.executable, str(script), lines])
            subprocess.run(command, env=starter.environment(2, way), timeout=900, check=True)


def kill_jobs(jobs):
    before, longest = set(os.listdir("/dev/shm")), 0.0
    for seed in range(jobs):
        began = time.monotonic()
        out, status = launch(
            3, "--as", "doomed", seed, limit=30, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        longest = max(longest, time.monotonic() - began)
        pids = [word for word in out.replace("pid", " ").split("=")[0].split() if word.isdecimal()]
        for _ in range(100):
            if any(map(is_running, pids)):
                time.sleep(0.01)
        assert status != 0 and not any(map(is_running, pids)), seed
    left = set(os.listdir("/dev/shm")) - before
    # MPICH leaves a file of its own when a rank is killed, with or without pycoll.
    others = [name for name in left if not name.startswith("mpich_shm_")]
    print(f"{jobs} jobs killed: the longest took {longest:.1f} s")
    print(f"left in /dev/shm: {len(left) - len(others)} of MPICH's, and {others or 'nothing else'}")
    assert not others


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--as", dest="role", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role and options.role[0] == "doomed":
        doomed(int(options.role[1]))
    elif options.role:
        {"calls": mixed_calls, "rounds": churn}[options.role[0]](
            pycoll.world(), int(options.role[1])
        )
    else:
        drawn_programs(options.programs)
        roles = ("calls", 8, options.calls), ("rounds", 3, options.rounds)
        for role, ranks, amount in roles:
            if amount and launch(ranks, "--as", role, amount, limit=3600)[1]:
                sys.exit(f"the {role} failed")
        kill_jobs(options.jobs)
        signal_jobs(options.jobs)
        interrupt_each_line()
