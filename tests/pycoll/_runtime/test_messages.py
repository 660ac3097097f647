"""Point to point: MPI's matching rules, every way that a payload travels, and progress."""

import contextlib
import os
import time

import numpy as np
import pytest

import pycoll
from pycoll.transport.channel import COPIED_NBYTES
from pycoll.transport.shm.sizes import pipe_nbytes
from tests.support import DENY, NO_SINGLE_COPY, ROOT, laid_out, launch, same, script

HEAD_WORDS, FRAGMENT_NBYTES = 512, 1 << 20  # compiled code does not export these
LONG = 2_500_000  # bytes: more than a pipe holds
_NOISE = np.random.default_rng(0).integers(0, 256, 8 * FRAGMENT_NBYTES + 2**16, np.uint8)


def payload(source, number, nbytes):
    start = (source * 7919 + number) % 2**15
    return _NOISE[start : start + nbytes].copy()


def edges(size):
    """Lengths around each point where a payload starts to travel another way."""
    pipe = pipe_nbytes(size, True)
    chunk = min(64 << 10, pipe // 16)
    points = {1, 40, 256, 1024, 4096, chunk, 2 * chunk, COPIED_NBYTES, pipe // 8 * 3, pipe}
    points |= {160 << 10, 512 << 10}  # an eager payload's chunks grow between these
    return sorted({point + step for point in points for step in (-1, 0, 1)})


def matches(wish, source, tag):
    return wish[0] in (None, source) and wish[1] in (None, tag)


def check_matching(comm, rounds):
    """Each round, all ranks draw the same messages, and each draws its own way to take them."""
    rank, size, lengths = comm.rank, comm.size, edges(comm.size)
    common, own = np.random.default_rng(size), np.random.default_rng([size, rank, 1])
    for _ in range(rounds):
        drawn = [
            (*common.integers((size, size, 3)).tolist(), int(common.choice(lengths)))
            for _ in range(common.integers(1, 14 * size))
        ]
        # What has not been received yet, by source and in the order of sending.
        left = [[] for _ in range(size)]
        for number, (source, dest, tag, nbytes) in enumerate(drawn):
            if dest == rank:
                left[source].append((number, tag, nbytes))

        def first_match(wish, status, left=left):
            assert matches(wish, status.source, status.tag)
            message = next(m for m in left[status.source] if matches(wish, status.source, m[1]))
            assert (status.tag, status.nbytes) == message[1:]
            return message

        def take(wish, data, status, left=left):
            message = first_match(wish, status)
            left[status.source].remove(message)
            same(data, payload(status.source, message[0], message[2]))

        # Exact receives before wildcards of one kind, so that every one is sure of a message.
        coming = [(source, tag) for source in range(size) for _, tag, _ in left[source]]
        wishes = [coming[i] for i in own.permutation(len(coming))[: own.integers(len(coming) + 1)]]
        exact, kind = own.integers(len(wishes) + 1), own.integers(3)
        wishes[exact:] = [[(None, t), (s, None), (None, None)][kind] for s, t in wishes[exact:]]
        early = own.integers(len(wishes) + 1)
        receives, sends = [comm.irecv(*wish) for wish in wishes[:early]], []
        for number, (source, dest, tag, nbytes) in enumerate(drawn):
            if source == rank:
                x = payload(rank, number, nbytes)
                if nbytes <= COPIED_NBYTES and own.integers(2):
                    comm.send(x, dest, tag)
                    x[:] = 0
                else:
                    sends.append(comm.isend(x, dest, tag))
        if common.integers(2):
            comm.barrier()
        receives += [comm.irecv(*wish) for wish in wishes[early:]]
        pycoll.waitall([receives[i] for i in own.permutation(len(receives))])
        for wish, request in zip(wishes, receives, strict=True):
            take(wish, request.wait(), request.status)
        while coming := [(source, tag) for source in range(size) for _, tag, _ in left[source]]:
            wish = [n if own.integers(2) else None for n in coming[own.integers(len(coming))]]
            status, out = [comm.probe, comm.iprobe, lambda *_: None][own.integers(3)](*wish), None
            if status is not None:
                first_match(wish, status)
                wish = status[:2]
                out = laid_out(np.zeros(status.nbytes, np.uint8), own.choice(["C", "reversed"]))
            take(wish, *comm.recv(*wish, out=out, return_status=True))
        pycoll.waitall(sends)
        assert comm.iprobe() is None
        comm.barrier()


def check_edges(comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    fragments = [FRAGMENT_NBYTES, FRAGMENT_NBYTES + 1, 8 * FRAGMENT_NBYTES + 1]
    for nbytes in edges(comm.size) + fragments:
        receive = comm.irecv(before)
        x = payload(comm.rank, nbytes, nbytes)
        comm.send(x, after)
        comm.isend(x, after)
        expected = payload(before, nbytes, nbytes)
        same(receive.wait(), expected)
        same(comm.recv(before), expected)


@pytest.mark.ranks(1, 2, 3, 5)
def test_messages_match_as_mpis_do(fast):
    check_matching(fast, 30)


@pytest.mark.ranks(1, 2, 5)
def test_lengths_around_every_threshold(fast):
    check_edges(fast)


@pytest.mark.ranks(5)
@pytest.mark.parametrize("hosts", ["0,0,1,1,2", "0,1"])
def test_across_hosts(monkeypatch, hosts):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", hosts)
    with pycoll.Communicator(timeout=60) as comm:
        check_matching(comm, 15)


def test_where_ranks_cannot_read_each_others_memory(tmp_path):
    text = f"""
if rank == 1: deny("process_vm_readv")
sys.path.insert(0, {str(ROOT)!r})
from tests.pycoll._runtime import test_messages as checks
with pycoll.Communicator(transport="shm", timeout=20) as comm:
    checks.check_matching(comm, 20)
    checks.check_edges(comm)
    say(comm._engine.topology.single_copy)
"""
    job = launch(3, script(tmp_path, DENY + text), **NO_SINGLE_COPY)
    assert (job.status, job.out) == (0, "False\n" * 3), job.err


@pytest.mark.ranks(2)
def test_the_oldest_receive_that_matches_wins(fast):
    wishes = [(None, 1), (0, None), (0, 1), (None, None), (0, 2), (None, 2)]
    receives = [fast.irecv(*wish) for wish in wishes * fast.rank]
    fast.barrier()
    if fast.rank:
        assert pycoll.waitall(receives) == [2, 0, 4, 1, 3, 5]
    else:
        for number, tag in enumerate([2, 2, 1, 2, 1, 2]):
            fast.send(number, 1, tag)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("nbytes", "count"), [(8, 20_000), (1000, 1500), (50_000, 50)])
def test_all_send_more_than_a_pipe_holds_before_any_receives(fast, nbytes, count):
    peer, x = 1 - fast.rank, np.zeros(nbytes, np.uint8)
    for number in range(count):
        x[:] = payload(fast.rank, number, nbytes)
        fast.send(x, peer)
    for number in range(count):
        same(fast.recv(), payload(peer, number, nbytes))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("posted_first", [False, True])
def test_thousands_of_open_requests(fast, posted_first):
    after, before, tags = (fast.rank + 1) % 3, (fast.rank - 1) % 3, range(3000)

    def message(source, tag):
        return payload(source, tag, 70_000 if tag % 100 == 0 else tag)

    def post():
        return [fast.irecv(before if tag % 2 else None, tag) for tag in reversed(tags)]

    receives = post() if posted_first else None
    fast.barrier()
    sends = [fast.isend(message(fast.rank, tag), after, tag) for tag in tags]
    fast.barrier()
    for tag, found in zip(reversed(tags), pycoll.waitall(receives or post()), strict=True):
        same(found, message(before, tag))
    pycoll.waitall(sends)


@pytest.mark.ranks(2)
def test_strings_and_records_around_the_room_in_a_head(fast):
    peer = 1 - fast.rank
    for length in [0, *range(8 * HEAD_WORDS - 80, 8 * HEAD_WORDS + 8), 200_000]:
        fast.send(str(fast.rank) * length, peer)
        found, status = fast.recv(return_status=True)
        assert found == str(peer) * length and status.nbytes == np.asarray(found).nbytes
    assert fast.sendrecv(-(7**6000) + fast.rank, peer, peer) == -(7**6000) + peer
    for fields in [1, *range(170, 290, 3), 3000]:
        dtype = np.dtype([(f"field{n}", ">i2") for n in range(fields)])
        x, expected = (payload(r, 0, 6 * fields).view(dtype) for r in (fast.rank, peer))
        same(fast.sendrecv(x, peer, peer), expected)
        assert fast.sendrecv(x[0], peer, peer) == expected[0]
        same(fast.sendrecv(x, peer, peer, out=x), expected)


@pytest.mark.ranks(1)
@pytest.mark.parametrize("fields", [2, 500])
def test_a_received_array_is_the_receivers_own(fast, fields):
    x = np.zeros((2, 3), [(f"own{n}", "i4") for n in range(fields)]).T
    x.flags.writeable = False
    found = fast.sendrecv(x, 0, 0)
    assert found.flags.writeable and found.flags.c_contiguous
    found.dtype.names = [name.upper() for name in found.dtype.names]
    assert fast.sendrecv(x, 0, 0).dtype.names[0] == "own0"


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("nbytes", "count"), [(8, 50), (200_000, 8), (LONG, 2)])
def test_an_isend_is_received_while_its_sender_is_in_an_mpi_call(make, mpi_comm, nbytes, count):
    comm, sends = make(timeout=5), []
    try:
        for number in range(count):
            if comm.rank:
                same(comm.recv(0), payload(0, number, nbytes))
            else:
                sends.append(comm.isend(payload(0, number, nbytes), 1))
    finally:
        mpi_comm.Barrier()
    pycoll.waitall(sends)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("awaited", [0, 1])
def test_waiting_for_one_isend_does_not_make_another_need_its_sender(make, mpi_comm, awaited):
    comm, sends = make(timeout=5, progress="calls"), []
    for _ in range(2):
        try:
            if comm.rank:
                for tag in (awaited, 1 - awaited):
                    time.sleep(0.02)
                    same(comm.recv(0, tag), payload(0, tag, LONG))
            else:
                sends = [comm.isend(payload(0, tag, LONG), 1, tag) for tag in (0, 1)]
                sends[awaited].wait()
        finally:
            mpi_comm.Barrier()
        pycoll.waitall(sends)
        peer = 1 - comm.rank  # and now both wait for all, so these are streamed
        requests = [comm.isend(payload(comm.rank, tag, LONG), peer, tag) for tag in (2, 3)]
        found = pycoll.waitall([comm.irecv(peer, 3), comm.irecv(peer, 2), *requests])
        same(found[0], payload(peer, 3, LONG))
        same(found[1], payload(peer, 2, LONG))


@pytest.mark.ranks(2)
def test_a_short_isend_that_waited_for_room_needs_its_sender_no_more(make, mpi_comm):
    comm, lengths = make(timeout=5, progress="calls"), [1000] * 900 + [60_000]
    try:
        if comm.rank:
            time.sleep(0.05)
            for number, nbytes in enumerate(lengths):
                time.sleep(0.05 * (number == 900))
                same(comm.recv(0), payload(0, number, nbytes))
        else:
            pycoll.waitall([comm.isend(payload(0, *each), 1) for each in enumerate(lengths)])
    finally:
        mpi_comm.Barrier()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("nbytes", [8 << 20, (40 << 20) + 13])
def test_a_message_that_is_stored_past_the_cache_fills_an_unaligned_out(fast, nbytes):
    x = np.resize(_NOISE[:-1], nbytes)
    if fast.rank:
        room = np.zeros(nbytes + 6, np.uint8)
        same(fast.recv(0, out=room[3:-3]), x)
        assert not room[:3].any() and not room[-3:].any()
    else:
        fast.send(x, 1)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("used_before", [True, False])
def test_many_short_sends_before_a_barrier_on_another_communicator(make, used_before):
    comm, other = make(timeout=5), make(timeout=5)
    if used_before:
        comm.barrier()
    for number in range(0 if comm.rank else 1200):
        comm.send(payload(0, number, 1000), 1)
    other.barrier()
    for number in range(1200 * comm.rank):
        same(comm.recv(), payload(0, number, 1000))


@pytest.mark.ranks(3)
def test_short_sends_are_buffered_while_their_receiver_is_in_an_mpi_call(mpi_comm):
    """They are several times what a pipe holds, and are read while the sender is away in turn."""
    with pycoll.Communicator(timeout=5) as comm:
        before = len(os.listdir("/proc/self/fd"))
        for count, nbytes in [(3000, 1000), (5, 8), (60, 60_000), (1200, 1000)]:
            for number in range(count * bool(comm.rank)):
                comm.send(payload(comm.rank, number, nbytes), 0)
            mpi_comm.Barrier()
            for source in [2, 1] * (comm.rank == 0 and count != 1200):  # the last are never read
                for number in range(count):
                    same(comm.recv(source), payload(source, number, nbytes))
            mpi_comm.Barrier()
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.ranks(2)
def test_a_short_send_is_buffered_behind_isends(mpi_comm):
    with pycoll.Communicator(timeout=5) as comm:
        numbers = range(1500 * (1 - comm.rank))
        sends = [comm.isend(payload(0, number, 800), 1) for number in numbers]
        if sends:
            comm.send(payload(0, 1500, 800), 1)
        mpi_comm.Barrier()
        for number in range(1501 * comm.rank):
            same(comm.recv(0), payload(0, number, 800))
        pycoll.waitall(sends)


def poll_for(comm, source):
    deadline = time.monotonic() + 10
    while not comm.iprobe(source):
        assert time.monotonic() < deadline
    return comm.recv(source)


@pytest.mark.ranks(2)
def test_a_loop_of_iprobes_advances_an_open_collective(make):
    comm = make(timeout=10)
    request = comm.iallreduce(np.full(2_000_000, comm.rank + 1.0))
    if comm.rank:
        request.wait()
        comm.send(7, 0)
    else:
        assert poll_for(comm, 1) == 7
    same(request.wait(), np.full(2_000_000, 3.0))


@pytest.mark.ranks(3)
def test_a_loop_of_iprobes_makes_room_for_other_senders(make):
    comm = make(timeout=10)
    if comm.rank == 2:
        for number in range(1500):
            comm.send(payload(2, number, 1000), 0)
        comm.send(7, 1)
    elif comm.rank == 1:
        comm.send(comm.recv(2), 0)
    else:
        assert poll_for(comm, 1) == 7
        for number in range(1500):
            same(comm.recv(2), payload(2, number, 1000))


@pytest.mark.ranks(2)
def test_short_sends_before_an_mpi_barrier(make, mpi_comm):
    comm = make(timeout=3)
    try:
        for number in range(0 if comm.rank else 1200):
            comm.send(payload(0, number, 1000), 1)
    finally:
        mpi_comm.Barrier()
    for number in range(1200 * comm.rank):
        same(comm.recv(), payload(0, number, 1000))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("nbytes", [8, 100_000, LONG])
@pytest.mark.parametrize("closing", ["receiver", "sender", "both"])
def test_a_rank_that_is_closing_still_serves_its_requests(make, closing, nbytes):
    comm, x = make(timeout=5), payload(0, 0, nbytes)
    request = comm.irecv(0) if comm.rank else comm.isend(x, 1)
    if closing == ["receiver", "sender"][comm.rank]:
        request.wait()
    comm.close()
    same(request.wait(), x if comm.rank else None)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("unrelated", ["peer", "third", "any"])
def test_both_send_long_and_then_receive_beside_an_open_receive(make, unrelated):
    comm = make(timeout=5)
    if comm.rank < 2:
        peer = 1 - comm.rank
        listening = comm.irecv({"peer": peer, "third": 2, "any": None}[unrelated], 9)
        comm.send(payload(comm.rank, 0, LONG), peer)
        same(comm.recv(peer, 0), payload(peer, 0, LONG))
        assert not listening.test()
    comm.barrier()
    for dest in (0, 1):
        if comm.rank == (1 - dest if unrelated == "peer" else 2):
            comm.send("at last", dest, 9)
    assert comm.rank == 2 or listening.wait() == "at last"


@pytest.mark.ranks(2)
@pytest.mark.parametrize("long", [550_000, 750_000])
def test_a_long_isend_leaves_room_for_the_longest_short_send(mpi_comm, long):
    with pycoll.Communicator(mpi_comm, transport="shm", timeout=5) as comm:
        first, second = np.full(long, 1, np.uint8), np.full(384 << 10, 2, np.uint8)
        if comm.rank == 0:
            request = comm.isend(first, 1)
            comm.send(second, 1)
            mpi_comm.Barrier()
            request.wait()
        else:
            mpi_comm.Barrier()
            same(comm.recv(0), first)
            same(comm.recv(0), second)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("first", [0, 1])
def test_waitany_goes_on_while_one_source_remains(make, first):
    comm = make(timeout=10)
    if comm.rank == 0:
        requests = [comm.irecv(source) for source in ([1, 2], [2, 1])[first]]
        assert pycoll.waitany(requests) == (1 - first, "late")
        with pytest.raises(pycoll.PeerError, match="rank 1 left"):
            pycoll.waitany(requests)
    elif comm.rank == 2:
        time.sleep(0.2)  # so that rank 0 sees rank 1 leave first
        comm.send("late", 0)
    with contextlib.suppress(pycoll.PeerError):
        comm.close()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("nbytes", [8, 50_000, LONG])
def test_messages_from_before_a_failed_guard_still_wait(make, culprit, nbytes):
    comm = make(timeout=5)
    peer = 1 - comm.rank

    def fail():
        for _ in range(30):
            comm.isend(np.zeros(nbytes // 2), peer)
        if comm.rank == culprit:
            raise KeyError
        comm.recv(peer, 9)

    for number in range(30):
        comm.isend(payload(comm.rank, number, nbytes), peer)
    with pytest.raises(KeyError if comm.rank == culprit else pycoll.PeerError), comm.guard():
        fail()
    comm.send("after", peer)
    for number in range(30):
        same(comm.recv(), payload(peer, number, nbytes))
    assert comm.recv() == "after"


@pytest.mark.ranks(2)
@pytest.mark.parametrize("with_out", [False, True])
def test_a_message_that_has_come_is_received_as_a_request_would_receive_it(fast, with_out):
    """A blocking receive then runs inline, or finds that it cannot."""
    many_fields = np.dtype([(f"field_{n}", "u1") for n in range(300)])
    dtypes = ["f8", ">i4", "U3", "M8[s]", "i2,f4", many_fields]
    arrays = [np.arange(6).astype(dtype).reshape(2, 3) for dtype in dtypes]
    arrays += [np.array(7), np.arange(12.0)[::2], np.zeros(0), np.arange(8193.0)]
    numbers = [] if with_out else [3, -2.5, 1j, True, np.float16(2), 2**70, "text", (1, 2)]
    objects = [] if with_out else [None, {"a": [1, 2]}, b"x" * 70_000]
    sends = [(fast.send, x) for x in arrays + numbers] + [(fast.send_object, x) for x in objects]
    for tag, (send, x) in enumerate(sends):
        found = []
        for receive in (fast.recv, lambda *where, **how: fast.irecv(*where, **how).wait()):
            if fast.rank == 0:
                send(x, 1, tag)
            fast.barrier()
            if fast.rank == 1:
                out = np.zeros_like(x) if with_out else None
                value, status = receive(None, None, out=out, return_status=True)
                assert value is out or not with_out
                assert status[:2] == (0, tag)
                assert np.array_equal(value, x)
                found.append((type(value), getattr(value, "dtype", None), status))
        assert found[:1] == found[1:]


@pytest.mark.ranks(2)
def test_a_receive_passes_over_a_message_that_has_come_with_another_tag(fast):
    if fast.rank == 0:
        for tag in (1, 2, 1, 3):
            fast.send(np.full(2, tag), 1, tag)
    fast.barrier()
    if fast.rank == 1:
        assert [fast.recv(0, tag)[0] for tag in (2, None, 3, None)] == [2, 1, 3, 1]


def interrupt():
    raise KeyboardInterrupt


class Interrupting:
    def __reduce__(self):
        return interrupt, ()


@pytest.mark.ranks(2)
def test_an_interrupt_that_costs_a_message_fails_the_communicator(fast, mpi_comm):
    if fast.rank == 0:
        fast.send_object(Interrupting(), 1)
    mpi_comm.Barrier()
    if fast.rank == 1:
        with pytest.raises(KeyboardInterrupt):
            fast.recv_object(0)
    with pytest.raises(pycoll.Error):
        fast.barrier()
