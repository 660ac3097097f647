"""`make soak`: drawn programs, a million calls, many communicators, killed and signalled jobs."""

import argparse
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
from tests.support import ROOT, WAYS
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


def mixed_calls(comm, calls):
    """Element i of rank r's input is base[i] + r, so every result has a closed form."""
    shared, own = random.Random(0), random.Random(comm.rank)
    size, rank, ramp = comm.size, comm.rank, np.arange(400_000)
    for step in range(calls):
        if step == calls // 4:
            before = holdings()
        n, root = (
            shared.choice([1, 3, 8, 100, 1000]) if step % 2000 else 300_000,
            shared.randrange(size),
        )
        base, first, length = ramp[step % 999 :][:n], 0, n
        name = shared.choice(
            ["allreduce", "scan", "exscan", "reduce", "bcast", "scatter", "allgather"]
        )
        if own.random() < 0.0005:
            time.sleep(own.random() * 0.003)
        arguments = {"root": root} if name in ("reduce", "bcast", "scatter") else {}
        if own.random() < 0.02:
            found = getattr(comm, "i" + name)(base + rank, **arguments).wait()
        else:
            found = getattr(comm, name)(base + rank, **arguments)
        if name == "scatter":
            first, length = rank * (n // size) + min(rank, n % size), (n + size - 1 - rank) // size
        if name in ("bcast", "scatter"):
            expected = base[first : first + length] + root
        elif name == "allgather":
            expected = base + ramp[:size, None]
        else:
            count = {"scan": rank + 1, "exscan": rank}.get(name, size)
            expected = count * base + count * (count - 1) // 2
        assert (name == "reduce" and rank != root) or found.tobytes() == expected.tobytes(), (
            step,
            name,
        )
    require_flat(comm, f"{calls:,} mixed calls on {size} ranks, all right", before)


def churn(comm, rounds):
    for round_ in range(rounds + 100):
        if round_ == 100:
            before = holdings()
        with comm.dup() as other:
            assert other.allreduce(np.ones(1000))[0] == comm.size
    require_flat(comm, f"{rounds:,} rounds of dup, use and close", before)


def open_requests(comm, count):
    """Ten times the requests may take about ten times as long, and not a hundred."""

    def seconds(n):
        comm.barrier()
        began, peer = time.process_time(), 1 - comm.rank
        requests = [comm.irecv(peer, tag) for tag in range(n)]
        requests += [comm.isend(np.full(4, tag), peer, tag) for tag in reversed(range(n))]
        assert [found[0] for found in pycoll.waitall(requests)[:n]] == list(range(n))
        return comm.allreduce(time.process_time() - began, "max")

    few, many = (min(seconds(n) for _ in range(5)) for n in (count, 10 * count))
    if comm.rank == 0:
        print(f"{count:,} open irecvs and isends: {few:.3f} s; ten times as many: {many:.3f} s")
    assert many < 30 * few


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
        {"calls": mixed_calls, "rounds": churn, "requests": open_requests}[options.role[0]](
            pycoll.world(), int(options.role[1])
        )
    else:
        drawn_programs(options.programs)
        roles = ("calls", 8, options.calls), ("rounds", 3, options.rounds), ("requests", 2, 4000)
        for role, ranks, amount in roles:
            if amount and launch(ranks, "--as", role, amount, limit=3600)[1]:
                sys.exit(f"the {role} failed")
        kill_jobs(options.jobs)
        signal_jobs(options.jobs)
        interrupt_each_line()
