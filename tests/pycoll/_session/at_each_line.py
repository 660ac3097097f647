"""A job of two ranks. A signal's handler raises on one, at each line of pycoll's Python in turn.

python at_each_line.py STRIDE[+OFFSET] [CALL ...]    # only at lines STRIDE * n + OFFSET
"""

import contextlib
import os
import signal
import sys
import time

import numpy as np
from mpi4py import MPI

import pycoll
from pycoll._faults import faults, monitor
from pycoll._session import lifetime
from pycoll.transport.mpi import blocking

# Each of these waits would be paid hundreds of times.
faults._SIGNAL_SKEW_SECONDS, monitor.SPEAK_SECONDS = 0, 0.002
blocking._PAY_SECONDS, lifetime._STALL_SECONDS = 0.002, 0.1

WORLD, FOLDER = MPI.COMM_WORLD, os.path.dirname(pycoll.__file__)
RANK, PEER = WORLD.rank, 1 - WORLD.rank
LONG = np.arange(100_000.0)
STRIDE, OFFSET, *_ = map(int, f"{sys.argv[1]}+0".split("+"))
tried = set()


def repeated(call):
    """So that it runs inline where it can."""
    return lambda comm, arm: [call(comm), call(comm), call(comm), arm(), call(comm)][-1]


def once(call):
    return lambda comm, arm: [arm(), call(comm)][-1]


def beside_a_receive(comm, arm):
    other = comm.dup()
    request = other.irecv(PEER, out=np.empty(100_000)[::-1])
    try:
        arm()
        if RANK == 0:
            other.isend(LONG, PEER)
            time.sleep(0.003)
        return comm.iallreduce(np.ones(2), lambda a, b: a + b).wait()
    finally:
        sys.settrace(None)
        del request
        with contextlib.suppress(KeyError, pycoll.Error), other:
            raise KeyError


def windowed(comm):
    with comm.window(2) as window:
        window.write(PEER, [2.0, 2.0])
    return window.array


def guarded(comm):
    with comm.guard():
        return comm.allreduce(1)


def closed(comm):
    comm.close()
    return 2


CALLS = {
    "allreduce": repeated(lambda comm: comm.allreduce(np.ones(3))),
    "bcast": repeated(lambda comm: comm.bcast(np.full(3, 2.0))),
    "scalars": once(lambda comm: comm.allreduce(1 if RANK else 1.0)),
    "gather": once(lambda comm: comm.allgather(2 if RANK else 2.0)),
    "long": once(lambda comm: comm.allreduce(np.ones(100_000))),
    "objects": once(lambda comm: comm.allreduce_object(1)),
    "sendrecv": once(lambda comm: comm.sendrecv(LONG, PEER, PEER) - LONG + 2),
    "request": beside_a_receive,
    "split": once(lambda comm: comm.split(0).size),
    "window": once(windowed),
    "guard": once(guarded),
    "close": once(closed),
}


def attempt(base, call, victim, kind):
    """Returns the line that was interrupted, if an untried one was reached."""
    hit = []

    def handler(number, frame):
        raise kind

    def trace(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        if not place[0].startswith(FOLDER):
            return None
        if event == "line" and place not in tried and frame.f_lineno % STRIDE == OFFSET:
            hit.append(place)
            signal.raise_signal(signal.SIGUSR1)
        return trace

    signal.signal(signal.SIGUSR1, handler)
    comm, raised = base.dup(), None
    try:
        try:
            found = call(comm, lambda: sys.settrace(trace if victim == RANK else None))
        finally:
            sys.settrace(None)
        assert np.all(found == 2), (hit, found)
    except (kind, pycoll.Error) as error:
        raised = type(error)
    assert not hit or raised is kind, f"swallowed at {hit}: {raised}"
    try:
        if hit:  # the peer may be waiting for what was never sent
            comm.isend(LONG, PEER)
        assert comm.offset(3) == (3 * RANK, 6), hit
    except pycoll.Error as error:
        assert "already in a call" not in str(error), hit  # noqa: PT017
    with contextlib.suppress(pycoll.Error):
        comm.close()
    places = base.allgather_object(hit)[victim]
    tried.update(places)
    return places


def main(names):
    base = pycoll.Communicator()
    for name in names:
        for victim in (1, 0):
            # The second is what code that passes over an `OSError` could swallow.
            while attempt(
                base, CALLS[name], victim, (KeyboardInterrupt, TimeoutError)[len(tried) % 2]
            ):
                pass
    if RANK == 0:
        print(len(tried))


if __name__ == "__main__":
    main(sys.argv[2:] or CALLS)
