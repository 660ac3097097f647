"""`make open-work`: what a call or a message costs beside much other open work.

pycoll run -n 2 tools/open_work.py [WORD ...]

Each case runs at one size and at ten times that. The cost for each call should not grow, and the
run fails if it more than triples.
"""

import argparse
import contextlib
import sys
import time

import numpy as np
from mpi4py import MPI

import pycoll

CALLS, MOST_GROWTH = 2000, 3
MPICH_COMMUNICATORS = 2000  # each one's `comm.mpi` takes one of its 2,048


def sends_to_a_rank_in_a_barrier(comm, count):
    x, began = np.zeros(1, int), time.perf_counter()
    for x[0] in range(count) if comm.rank == 0 else ():
        comm.send(x, 1)
    comm.barrier()
    if comm.rank == 1:
        assert [comm.recv(0)[0] for _ in range(count)] == list(range(count))
    return (time.perf_counter() - began) / count


def one_call(comm):
    x, out = np.full(8, comm.rank + 1.0), np.zeros(8)
    comm.allreduce(x, out=out)
    began = time.perf_counter()
    for _ in range(CALLS):
        comm.allreduce(x, out=out)
    seconds = time.perf_counter() - began
    assert (out == 3).all()
    return seconds / CALLS


def a_call_beside_communicators(comm, count):
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(comm.dup()) for _ in range(count)]
        requests = [other.irecv(1 - comm.rank) for other in others]
        seconds = one_call(comm)
        for number, other in enumerate(others):
            other.send(number, 1 - comm.rank)
        assert pycoll.waitall(requests) == list(range(count))
    return seconds


def a_call_beside_receives(comm, count):
    requests = [comm.irecv(1 - comm.rank, tag) for tag in range(count)]
    seconds = one_call(comm)
    for tag in range(count):
        comm.send(tag, 1 - comm.rank, tag)
    assert pycoll.waitall(requests) == list(range(count))
    return seconds


def a_message_beside_unmatched_ones(comm, count):
    peer = 1 - comm.rank
    requests = [comm.isend(tag, peer, tag) for tag in range(1, count + 1)]
    comm.probe(peer, count)
    comm.barrier()
    began = time.perf_counter()
    for number in range(CALLS):
        assert comm.sendrecv(number, peer, peer, recvtag=0) == number
    seconds = time.perf_counter() - began
    assert [comm.recv(peer) for _ in requests] == list(range(1, count + 1))
    pycoll.waitall(requests)
    return seconds / CALLS


def messages_matched_in_reverse(comm, count):
    peer, began = 1 - comm.rank, time.perf_counter()
    requests = [comm.irecv(peer, tag) for tag in range(count)]
    requests += [comm.isend(np.full(4, tag), peer, tag) for tag in reversed(range(count))]
    assert [found[0] for found in pycoll.waitall(requests)[:count]] == list(range(count))
    return (time.perf_counter() - began) / count


def waitany_in_a_loop(comm, count):
    requests = [comm.irecv(0, tag) for tag in range(count)] if comm.rank == 1 else []
    comm.barrier()
    began = time.perf_counter()
    for tag in np.random.default_rng(0).permutation(count).tolist() if comm.rank == 0 else ():
        comm.send(tag, 1, tag)
    for _ in requests:
        index, value = pycoll.waitany(requests)
        assert index == value
    return (time.perf_counter() - began) / count


CASES = {
    "a send to a rank in a barrier": (sends_to_a_rank_in_a_barrier, 50_000),
    "a call beside communicators with an irecv": (a_call_beside_communicators, 333),
    "a call beside open irecvs": (a_call_beside_receives, 5000),
    "a sendrecv beside unmatched messages": (a_message_beside_unmatched_ones, 5000),
    "an irecv and isend, matched in reverse": (messages_matched_in_reverse, 4000),
    "a waitany in a loop": (waitany_in_a_loop, 5000),
}


def measure(transport, case, count):
    """The slower rank's microseconds."""
    with pycoll.Communicator(transport=transport, timeout=120) as comm:
        comm.barrier()
        return 1e6 * comm.allreduce(case(comm, count), "max")


def main(words, rounds):
    def show(line):
        if pycoll.world().rank == 0:
            print(line, flush=True)

    grown = []
    show(f"{'':42}{'over':>5}{'size':>9}{'us each':>9}{'size':>9}{'us each':>9}{'ratio':>7}")
    for name, (case, count) in CASES.items():
        for transport in ("shm", "mpi") if all(word in name for word in words) else ():
            is_limited = case is a_call_beside_communicators and MPI.get_vendor()[0] != "Open MPI"
            more = MPICH_COMMUNICATORS if is_limited else 10 * count
            few, many = (
                min(measure(transport, case, size) for _ in range(rounds)) for size in (count, more)
            )
            costs = f"{count:9,}{few:9.1f}{more:9,}{many:9.1f}{many / few:7.2f}"
            show(f"{name:42}{transport:>5}{costs}")
            if many > MOST_GROWTH * few:
                grown.append(f"{name} over {transport}")
    if grown and pycoll.world().rank == 0:
        sys.exit(f"the cost grows for {'; '.join(grown)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have all these")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    options = parser.parse_args()
    if pycoll.world().size != 2:
        parser.error("this needs 2 ranks")
    main(options.words, options.rounds)
