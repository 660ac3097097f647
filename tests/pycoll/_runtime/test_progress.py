"""The progress rule: whatever a rank waits in or polls, its peers get what it owes them."""

import contextlib
import threading
import time

import numpy as np
import pytest
from mpi4py import MPI

import pycoll
from tests.support import WAYS, everyone, launch, same, script, values

LIMIT = 40  # seconds, for a test that hangs where no timeout of pycoll's reaches
LONG = 500_000  # elements: more than a pipe holds

every_way = pytest.mark.parametrize("way", WAYS, ids="over_{}".format)
# The thread would hide a wait or a poll that does less than its share.
with_and_without_the_thread = pytest.mark.parametrize("progress", ["auto", "calls"])


def lines_of(folder, ranks, text, way, **variables):
    """What the ranks of a job say, sorted. It must end well."""
    job = launch(ranks, script(folder, text), limit=LIMIT, **WAYS[way], **variables)
    assert job.status == 0, job.out + job.err
    return sorted(job.out.splitlines())


def poll(done):
    while not done():
        pass


def numbered(rank, count, length):
    """Messages that differ from each other, and from those of other ranks."""
    return values(rank, (count, length)) + 10 * np.arange(count)[:, None]


@pytest.mark.ranks(2, 3, timeout=LIMIT)
def test_receives_on_many_communicators_all_match(anyway):
    comm = anyway()
    before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(comm.dup()) for _ in range(50)]
        requests = [other.irecv(before) for other in others]
        assert not pycoll.testall(requests) and comm.allreduce(1) == comm.size
        for number, other in reversed(list(enumerate(others))):
            other.send(values(comm.rank, 1 + 500 * number), after)
        for number, found in enumerate(pycoll.waitall(requests)):
            same(found, values(before, 1 + 500 * number))


# Full pipes.


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@with_and_without_the_thread
def test_short_isends_end_while_their_late_receiver_is_in_a_barrier(anyway, progress):
    comm = anyway(progress=progress)
    last = comm.size - 1
    if comm.rank == last:
        time.sleep(0.5)
    else:
        pycoll.waitall([comm.isend(x, last) for x in numbered(comm.rank, 600, 256)])
    comm.barrier()
    for source in range(last) if comm.rank == last else ():
        same(np.array([comm.recv(source) for _ in range(600)]), numbered(source, 600, 256))


@pytest.mark.parametrize("way", ["shm", "hosts"], ids="over_{}".format)
def test_many_senders_to_a_sleeping_rank_need_little_address_space(tmp_path, way):
    text = """
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1_500_000 * 1024,) * 2)
    comm = pycoll.world()
    if comm.rank:
        for number in range(1000):
            comm.send(np.full(125, 1000 * comm.rank + number), 0)
    else:
        time.sleep(1)
        found = [comm.recv(source) for source in range(1, 7) for _ in range(1000)]
        say((np.array(found) == np.arange(1000, 7000)[:, None]).all())
    """
    assert lines_of(tmp_path, 7, text, way) == ["True"]


# Ranks that have left.


@every_way
def test_a_long_send_to_a_rank_that_has_exited_ends(tmp_path, way):
    text = f"""
    comm = pycoll.world()
    if comm.rank < 2:
        time.sleep(0.3)
        try:
            comm.send(np.full({LONG}, comm.rank), 2)
        except pycoll.PeerError as error:
            assert error.rank == 2
        say("ended", comm.rank)
    """
    assert lines_of(tmp_path, 3, text, way) == ["ended 0", "ended 1"]


@every_way
@pytest.mark.parametrize(
    "found", ["request.test()", "pycoll.testany([request])", "pycoll.testall([request])"]
)
def test_an_idle_loop_of_tests_learns_that_the_sender_has_exited(tmp_path, way, found):
    text = f"""
    comm = pycoll.world()
    if comm.rank == 0:
        request = comm.irecv(1)
        try:
            while not {found}:
                pass
        except pycoll.PeerError as error:
            say("lost", error.rank)
    """
    assert lines_of(tmp_path, 2, text, way) == ["lost 1"]


@every_way
def test_a_rank_that_computes_between_its_tests_may_outlive_its_peers(tmp_path, way):
    """It listens for a message that need never come, for longer than an idle loop would last."""
    text = """
    comm = pycoll.world()
    if comm.rank == 0:
        request, until = comm.irecv(), time.monotonic() + 3.5
        while time.monotonic() < until:
            assert not request.test()
            busy_until = time.thread_time() + 0.002
            while time.thread_time() < busy_until:
                pass
        say("undisturbed")
    """
    assert lines_of(tmp_path, 3, text, way) == ["undisturbed"]


# Loops of iprobe.


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize("on_a_dup", [False, True])
def test_an_iprobe_loop_in_a_guard_ends_when_a_peer_raises(anyway, on_a_dup):
    comm = anyway()
    with comm.dup() as other:
        with expecting_failure_of(comm.size - 1, comm), comm.guard():
            fail_or(comm.size - 1, comm, lambda: poll((other if on_a_dup else comm).iprobe))
        require_usable(comm, other)


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@with_and_without_the_thread
def test_an_iprobe_loop_moves_the_ranks_own_mpi4py_receive(anyway, mpi_comm, progress):
    comm = anyway(progress=progress)
    last = comm.size - 1
    if comm.rank == last:
        received = np.zeros((last, LONG))
        requests = [mpi_comm.Irecv(row, source) for source, row in enumerate(received)]
        for source in range(last):
            poll(lambda source=source: comm.iprobe(source))
            assert comm.recv(source) == source
        MPI.Request.Waitall(requests)
        same(received, everyone(comm, LONG)[:last])
    else:
        time.sleep(0.05)
        mpi_comm.Ssend(values(comm.rank, LONG), last)
        comm.send(comm.rank, last)


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@with_and_without_the_thread
def test_an_iprobe_loop_empties_the_pipes_of_a_dup(anyway, progress):
    comm = anyway(progress=progress)
    last, shape = comm.size - 1, (90, 4000)
    with comm.dup() as other:
        if comm.rank == last:
            for source in range(last):
                poll(lambda source=source: comm.iprobe(source))
                assert comm.recv(source) == source
                found = [other.recv(source) for _ in range(shape[0])]
                same(np.array(found), numbered(source, *shape))
        else:
            for x in numbered(comm.rank, *shape):
                other.send(x, last)
            comm.send(comm.rank, last)


@pytest.mark.ranks(3, timeout=LIMIT)
@pytest.mark.parametrize("on_a_dup", [False, True])
def test_an_idle_iprobe_loop_takes_in_long_sends_as_a_probe_does(anyway, on_a_dup):
    comm = anyway()
    with comm.dup() as twin:
        other = twin if on_a_dup else comm
        if comm.rank == 2:
            for source in range(2):
                poll(lambda source=source: comm.iprobe(source, 1))
                assert comm.recv(source, 1) == source
                same(other.recv(source), values(source, LONG))
        else:
            other.send(values(comm.rank, LONG), 2)
            comm.send(comm.rank, 2, 1)


# Guards.


@contextlib.contextmanager
def expecting_failure_of(culprit, comm):
    expected = KeyError if comm.rank == culprit else pycoll.PeerError
    with pytest.raises(expected, match="no such input"):
        yield


def fail_or(culprit, comm, wait):
    if comm.rank == culprit:
        time.sleep(0.02)
        raise KeyError("no such input")
    wait()


def require_usable(*comms):
    for seed, comm in enumerate(comms):
        xs = everyone(comm, 3000, seed=seed)
        same(comm.allreduce(xs[comm.rank]), sum(xs))
        after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        same(comm.sendrecv(xs[comm.rank], after, before), xs[before])


def poll_a_barrier(comm):
    poll(comm.ibarrier().test)


WAITS = {
    "barrier": lambda comm: comm.barrier(),
    "allreduce": lambda comm: comm.allreduce(values(comm.rank, LONG)),
    "recv": lambda comm: comm.recv(),
    "waitany": lambda comm: pycoll.waitany([comm.irecv(), comm.ibarrier()]),
    "test": poll_a_barrier,
    "dup": lambda comm: comm.dup(),
    "window": lambda comm: comm.window(10),
}


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize("wait", WAITS)
def test_an_inner_guard_releases_peers_that_wait_on_the_outer_communicator(anyway, wait):
    comm = anyway()
    with comm.split(comm.rank // 2) as sub:
        with expecting_failure_of(1, comm), comm.guard(), sub.guard():
            fail_or(1, comm, lambda: WAITS[wait](comm))
        require_usable(comm, sub)


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize("wait", WAITS)
def test_a_guard_releases_peers_that_wait_on_a_split(anyway, wait):
    comm = anyway()
    with comm.split(0, -comm.rank) as sub:
        with expecting_failure_of(1, comm), comm.guard():
            fail_or(1, comm, lambda: WAITS[wait](sub))
        require_usable(comm, sub)


@pytest.mark.ranks(3, 5, timeout=LIMIT)
def test_a_failed_guard_leaves_the_other_communicators_of_its_ranks_usable(anyway):
    """The ranks have made different numbers of calls on them, and one is not used at all."""
    comm = anyway()
    with comm.dup() as twin, comm.split(comm.rank % 2) as half, comm.dup() as unused:
        for culprit in range(comm.size):
            with expecting_failure_of(culprit, comm), comm.guard():
                twin.ibcast(values(comm.rank, 5))
                fail_or(culprit, comm, lambda: (half.allreduce(1), twin.barrier()))
            require_usable(half, twin, unused, comm)


@pytest.mark.ranks(3, timeout=LIMIT)
def test_a_rank_that_a_guard_releases_early_releases_those_that_wait_for_it(anyway):
    """Rank 2 raises after its part of a call, which rank 1 never reaches and rank 0 waits in."""
    comm = anyway(timeout=10)

    def block(other):
        if comm.rank == 1:
            other.recv()
        comm.reduce(values(comm.rank, 5))
        fail_or(2, comm, comm.barrier)

    with comm.dup() as other:
        with expecting_failure_of(2, comm), comm.guard():
            block(other)
        require_usable(comm, other)


@pytest.mark.ranks(5, timeout=LIMIT)
def test_nested_guards_keep_the_exception_whichever_rank_recovers_first(anyway):
    """A quick rank stops at the outer guard's end while others still recover from the inner one."""
    comm = anyway()
    with comm.dup() as inner:
        for culprit in list(range(comm.size)) * 4:
            with expecting_failure_of(culprit, comm), comm.guard(), inner.guard():
                fail_or(culprit, comm, inner.barrier)
        require_usable(comm, inner)


@pytest.mark.ranks(2, 3, timeout=LIMIT)
def test_a_failed_guard_spares_a_collective_that_only_some_ranks_started_before_it(anyway):
    comm = anyway()
    with comm.dup() as other:
        xs = everyone(comm, 5)
        request = other.iallreduce(xs[0]) if comm.rank == 0 else None
        with expecting_failure_of(1, comm), comm.guard():
            fail_or(1, comm, comm.barrier)
        same(other.allreduce(xs[comm.rank]) if comm.rank else request.wait(), sum(xs))


@every_way
def test_a_guard_recovers_from_an_alarm_while_a_first_call_is_planned(tmp_path, way):
    text = """
    def give_up(*_):
        raise TimeoutError("too slow")

    def ring_in_an_algorithm(frame, event, _):
        if frame.f_globals["__name__"].startswith("pycoll.collectives."):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, give_up)
    comm = pycoll.world()
    for culprit, call in enumerate([comm.allreduce, comm.scan, comm.alltoall]):
        try:
            with comm.guard():
                sys.setprofile(ring_in_an_algorithm if comm.rank == culprit else None)
                call(np.full(3000, comm.rank))
        except (TimeoutError, pycoll.PeerError) as error:
            assert type(error) is (TimeoutError if comm.rank == culprit else pycoll.PeerError)
            say(comm.allreduce(np.full(3000, comm.rank + 1)).mean())
    """
    assert lines_of(tmp_path, 3, text, way) == ["6.0"] * 9


# Work that is left open across a blocking mpi4py call. Rank 0 enters that call first, and the
# others come only once their own part has finished.


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize("length", [50_000, LONG])
def test_an_open_irecv_advances_across_an_mpi4py_barrier(anyway, mpi_comm, length):
    comm = anyway()
    if comm.rank == 0:
        requests = [comm.irecv(source) for source in range(1, comm.size)]
        mpi_comm.Barrier()
        same(np.array(pycoll.waitall(requests)), everyone(comm, length)[1:])
    else:
        time.sleep(0.05)
        comm.send(values(comm.rank, length), 0)
        mpi_comm.Barrier()


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize(("count", "length"), [(20_000, 8), (3, LONG)])
def test_open_isends_advance_across_an_mpi4py_barrier(anyway, mpi_comm, count, length):
    comm = anyway()
    if comm.rank == 0:
        peers = range(1, comm.size)
        requests = [comm.isend(x, peer) for peer in peers for x in numbered(peer, count, length)]
        mpi_comm.Barrier()
        pycoll.waitall(requests)
    else:
        time.sleep(0.3)
        found = [comm.recv(0) for _ in range(count)]
        mpi_comm.Barrier()
        same(np.array(found), numbered(comm.rank, count, length))


@pytest.mark.ranks(2, 3, timeout=LIMIT)
@pytest.mark.parametrize("length", [3, LONG])
def test_an_open_iallreduce_advances_across_an_mpi4py_barrier(anyway, mpi_comm, length):
    comm = anyway()
    xs = everyone(comm, length)
    if comm.rank:
        time.sleep(0.05)
    request = comm.iallreduce(xs[comm.rank])
    if comm.rank:
        request.wait()
    mpi_comm.Barrier()
    same(request.wait(), sum(xs))


@pytest.mark.ranks(2, 3, timeout=LIMIT)
def test_a_window_is_served_across_an_mpi4py_barrier(anyway, mpi_comm):
    comm = anyway()
    with comm.window(1000) as window:
        window.array[:] = values(comm.rank, 1000)
        comm.barrier()
        found = np.zeros(1000)
        if comm.rank:
            time.sleep(0.05)
            window.read(0, found)
        mpi_comm.Barrier()
        same(found, values(0, 1000) if comm.rank else np.zeros(1000))


# Threads.


@pytest.mark.ranks(2, 3, timeout=LIMIT)
def test_a_thread_may_wait_for_a_dups_request_while_another_uses_the_parent(anyway):
    comm = anyway()
    with comm.dup() as other:
        for seed in range(100):
            xs, found = everyone(comm, 2000, seed=seed), []
            if comm.rank == seed % comm.size:
                time.sleep(0.001)
            request = other.iallreduce(xs[comm.rank])
            thread = threading.Thread(target=lambda r=request, to=found: to.append(r.wait()))
            thread.start()
            for _ in range(3):
                same(comm.allgather(xs[comm.rank]), np.concatenate(xs))
            thread.join()
            same(np.array(found), [sum(xs)])


@every_way
def test_the_thread_starts_only_when_work_is_left_open(tmp_path, way):
    text = f"""
    import threading
    started, start = [], threading.Thread.start
    threading.Thread.start = lambda thread: (started.append(thread), start(thread))
    comm = pycoll.world()
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for length in (1, 3000, {LONG}):
        x = np.full(length, comm.rank)
        time.sleep(0.03 * comm.rank)
        with comm.guard(), comm.dup() as other:
            assert comm.allreduce(x)[0] == other.allreduce(comm.rank) == 3
            assert comm.bcast(x)[0] == 0 and other.allgather_object(comm.rank) == [0, 1, 2]
            assert comm.sendrecv(x, after, before)[0] == before
            if comm.rank == 0:
                comm.send(x, 2)
            elif comm.rank == 2:
                assert comm.recv()[0] == 0
    say("closed", len(started))
    request = comm.irecv(before)
    time.sleep(0.2)
    say("open", len(started))
    comm.barrier()
    comm.send(comm.rank, after)
    assert request.wait() == before
    """
    assert lines_of(tmp_path, 3, text, way) == ["closed 0"] * 3 + ["open 1"] * 3


@every_way
@pytest.mark.parametrize("level", ["funneled", "serialized"])
def test_auto_falls_back_to_calls_at_a_lower_thread_level(tmp_path, way, level):
    text = f"""
    import threading
    comm = pycoll.Communicator(progress="auto")
    requests = [comm.irecv((comm.rank - 1) % 3), comm.iallreduce(np.full({LONG}, comm.rank))]
    time.sleep(0.2)
    threads = threading.active_count()
    comm.send(comm.rank, (comm.rank + 1) % 3)
    before, total = pycoll.waitall(requests)
    say(comm.rank, before, total.mean(), threads)
    """
    found = lines_of(tmp_path, 3, text, way, MPI4PY_RC_THREAD_LEVEL=level)
    assert found == ["0 2 3.0 1", "1 0 3.0 1", "2 1 3.0 1"]
