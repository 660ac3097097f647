"""Programs that hang, and some that only seem to. Each rank writes what it raised to FOLDER.

    hangs.py FOLDER NAME...

A comment that ends a line names it for the tests.
"""

import ctypes
import json
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from mpi4py import MPI

import pycoll

plain = MPI.COMM_WORLD
rank, size = plain.rank, plain.size
is_last, x = rank == size - 1, np.ones(3)


def mismatch(comm):
    if is_last:
        comm.allreduce(np.ones(4))  # longer
    else:
        comm.allreduce(x)  # shorter


def mismatch_with_a_busy_root(comm):
    if is_last:
        comm.bcast(x, rank)  # busy root
        time.sleep(1.5)  # busy
        comm.barrier()
    else:
        comm.bcast(None, size - 1 if rank else 1)  # other root
        comm.barrier()


def mismatch_of_contents(comm):
    if is_last:
        comm.allreduce(np.float32(1))  # narrow
    else:
        comm.allreduce(np.float64(1))  # wide


def peer_raises(comm):
    with comm.guard():
        if is_last:
            {}["input"]  # raises
        comm.recv(size - 1)  # bereft


def ring(comm):
    comm.recv((rank + 1) % size)  # ring


def across_communicators(comm):
    with comm.dup() as other:
        if is_last:
            other.irecv(0, tag=5).wait()  # request
        comm.allreduce(x)  # collective


def among_pairs(comm):
    """No two of the waits are on one communicator, and none has all ranks."""
    pairs = [comm.split(0 if rank in (r, (r + 1) % size) else None) for r in range(size)]
    pairs[rank].barrier()  # pair


def blocked_root(comm):
    if is_last:
        comm.recv(0)  # before the bcast
    comm.bcast(np.ones(8 << 20) if rank == 0 else None)  # long bcast


def blocked_send(comm):
    if rank == 0:
        comm.send(np.ones(1 << 20), 1)  # long send
    comm.recv((rank + 1) % size)  # after the send


def any_source(comm):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.time).result()  # an idle thread ends no wait
        pycoll.waitany([comm.irecv(), comm.irecv(0, tag=1)])  # any


def beside_a_slow_rank(comm):
    if is_last:
        time.sleep(3)
    elif rank == 0:
        comm.barrier()  # with the slow
    else:
        comm.recv(0)  # without the slow


def end_of_a_guard(comm):
    with comm.dup() as other:
        if is_last:
            other.recv(0)  # outside the guard
        try:
            with comm.guard():
                assert rank
        finally:
            comm.barrier()


def _load(holds_gil):
    (ctypes.PyDLL(None).sleep if holds_gil else time.sleep)(3)  # loading


def sleeper(comm, holds_gil=False):
    comm.barrier()  # last call
    if is_last:
        _load(holds_gil)  # calls load
    comm.allreduce(x)  # timed out


def gil_holder(comm):
    sleeper(comm, True)


# These end well.


def slow_chain(comm):
    time.sleep(2.5) if is_last else comm.recv(rank + 1)
    rank and comm.send(x, rank - 1)
    comm.barrier()


def _ended_by(comm, start):
    with comm.dup() as other:
        if is_last:
            start(lambda *_: other.send(x, 0))
        elif rank == 0:
            other.recv(size - 1)
        comm.barrier()
        time.sleep(0.1)  # until that has left its call


def ended_by_a_thread(comm):
    _ended_by(comm, lambda action: threading.Timer(2.5, action).start())


def ended_by_an_alarm(comm):
    _ended_by(comm, lambda action: (signal.signal(signal.SIGALRM, action), signal.alarm(3)))


def ended_by_a_child(comm):
    def start(action):
        signal.signal(
            signal.SIGCHLD, lambda *_: (signal.signal(signal.SIGCHLD, signal.SIG_DFL), action())
        )
        children.append(subprocess.Popen(["sleep", "2.5"]))

    children = []
    _ended_by(comm, start)
    [child.wait() for child in children]


def ended_by_threads_that_take_turns(comm):
    def relay(index, action):
        while (item := queues[index].get()) and time.monotonic() < until:
            queues[(index + 1) % len(queues)].put(item)
        queues[(index + 1) % len(queues)].put(None)
        item and action()

    def start(action):
        for index in range(len(queues)):
            threading.Thread(target=relay, args=(index, action)).start()
        queues[0].put(1)

    queues, until = [queue.Queue() for _ in range(8)], time.monotonic() + 4
    _ended_by(comm, start)


def ended_by_a_timeout(comm):
    """The wait that would have timed out raises, and the others are left to go on."""
    if hasty := pycoll.Communicator(timeout=50):
        try:
            is_last and hasty.recv(0)
        except pycoll.DeadlockError:
            comm.barrier()
        else:
            assert not is_last
            comm.barrier()
    try:
        hasty.close()
    except pycoll.DeadlockError:
        assert not is_last


def main(folder, *names):
    found = {}
    for name in names:
        began = time.monotonic()
        try:
            timeout = {"timeout": 1.5} if name in ("sleeper", "gil_holder") else {}
            with pycoll.Communicator(**timeout) as comm:
                began = time.monotonic()
                try:
                    globals()[name](comm)
                finally:
                    seconds = time.monotonic() - began
            found[name] = None
        except (pycoll.Error, KeyError, AssertionError) as error:
            found[name] = type(error).__name__, str(error), seconds, getattr(error, "missing", None)
        plain.Barrier()
    Path(folder, f"{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
