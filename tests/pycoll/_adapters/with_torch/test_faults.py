import os
import re
import sys

import pytest

from tests.pycoll._adapters.with_torch.starting import all_succeed, forked
from tests.support import launch, run, script

LAYOUTS = pytest.mark.parametrize(
    "variables", [{}, {"PYCOLL_PRETEND_HOSTS": "0,1,1"}], ids=["one host", "two hosts"]
)


def test_importing_pycoll_does_not_import_torch():
    code = "import sys, pycoll; pycoll.world(); sys.exit('torch' in sys.modules)"
    assert run([sys.executable, "-c", code]).status == 0


def test_the_back_end_can_be_registered_by_hand():
    code = """if True:
    import torch.distributed as dist
    assert "pycoll" not in dist.Backend.backend_list
    import pycoll.torch
    dist.init_process_group("pycoll", store=dist.HashStore(), rank=0, world_size=1)
    dist.barrier()
    """
    job = run([sys.executable, "-c", code], os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    assert job.status == 0, job.err


@LAYOUTS
def test_ranks_that_disagree_are_named(tmp_path, variables):
    body = """
    join()
    odd = rank == 2
    x, longer, whole = torch.ones(4), torch.ones(4 + odd), torch.ones(4, dtype=torch.int32)
    for call, shown in [
        (lambda g: dist.all_reduce(longer, group=g), r"float32\\[5\\]"),
        (lambda g: dist.all_reduce(whole if odd else x, group=g), "int32"),
        (lambda g: dist.all_reduce(x, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM, g), "max"),
        (lambda g: dist.barrier(g) if odd else dist.all_reduce(x, group=g), "barrier"),
        (lambda g: dist.broadcast(longer, 0, g), r"float32\\[5\\]"),
        (lambda g: dist.broadcast(whole if odd else x, 0, g), "int32"),
        (lambda g: dist.all_gather_single(longer.repeat(3), longer, g), r"float32\\[5\\]"),
        (lambda g: dist.all_reduce(longer, group=g, async_op=True).wait(), r"float32\\[5\\]"),
    ]:
        group = dist.new_group()
        with pytest.raises(pycoll.MismatchError, match=f"rank 2.*{shown}") as caught:
            call(group)
            dist.barrier(group)  # a root only sends, and so hears in its next call
        assert isinstance(caught.value, dist.DistBackendError)
        dist.barrier()
    """
    all_succeed(3, tmp_path, body, **variables)


@LAYOUTS
def test_a_deadlock_and_a_late_rank_are_shown_by_their_lines(tmp_path, variables):
    body = """
    import time
    from datetime import timedelta
    def here():
        return f"{os.path.basename(__file__)}:{sys._getframe(1).f_lineno}"
    join()
    x, (first, second) = torch.ones(4), [dist.new_group() for _ in range(2)]
    with pytest.raises(pycoll.DeadlockError, match="[01] -> 2 -> [01]") as caught:
        line = here(); dist.all_reduce(x, group=second if rank == 2 else first)
    assert isinstance(caught.value, dist.DistBackendError) and str(caught.value).endswith(line)

    line = here(); rank == 2 and time.sleep(4)
    work = dist.all_reduce(x, async_op=True)
    if rank < 2:  # which may end the wait, so it is no deadlock
        with pytest.raises(pycoll.CollectiveTimeoutError, match=f"rank 2: +now at {line}"):
            work.wait(timedelta(seconds=2))
    work.wait()
    """
    all_succeed(3, tmp_path, body, **variables)


def test_a_mismatch_in_which_all_only_sent_is_found_by_the_last_to_leave(tmp_path):
    body = """
    join()
    group = dist.new_group()
    if rank == 1:
        dist.broadcast(torch.ones(3), 1, group)
    dist.barrier()
    if rank == 0:
        dist.broadcast(torch.ones(3), 0, group)
        dist.destroy_process_group(group)
    dist.barrier()
    if rank == 1:
        with pytest.raises(pycoll.MismatchError, match="(?s)root=0.*root=1"):
            dist.destroy_process_group(group)
    """
    all_succeed(2, tmp_path, body)


def test_open_calls_finish_when_a_handler_destroys_the_group(tmp_path):
    body = """
    join()
    x = torch.ones(10**6)
    time.sleep(0.2 * rank)
    work = dist.all_reduce(x, async_op=True)
    try:
        next(iter(()))
    except StopIteration:
        dist.destroy_process_group()
    assert work.wait() and (x == 2).all()
    """
    all_succeed(2, tmp_path, body)


def test_blocking_calls_start_no_thread_when_a_peer_is_late(tmp_path):
    body = """
    join()
    for length in (2, 2, 10**6):
        time.sleep(0.05 * rank)
        dist.all_reduce(x := torch.ones(length))
        assert (x == 2).all()
    assert "pycoll progress" not in [thread.name for thread in threading.enumerate()]
    """
    all_succeed(2, tmp_path, body)


def test_long_blocking_calls_are_not_left_to_a_thread_that_takes_calls_at_once(tmp_path):
    body = """
    join()
    for _ in range(2):
        dist.all_reduce(x := torch.ones(10**6))
        assert (x == 2).all()
    """
    all_succeed(2, tmp_path, body, PYCOLL_PROGRESS="thread")


def test_a_monitored_barrier_that_ends_during_a_collective_restores_the_timeout(tmp_path):
    body = """
    join(backend="gloo")
    group = dist.group.WORLD
    meeting = threading.Thread(target=dist.monitored_barrier, args=[group, timedelta(seconds=100)])
    time.sleep(0 if rank else 0.4)
    meeting.start()
    meeting.join(0.2 if rank else None)
    time.sleep(0 if rank else 0.3)
    dist.all_reduce(torch.ones(2))
    meeting.join()
    assert group._get_backend(torch.device("cpu")).options._timeout == timedelta(seconds=30)
    """
    all_succeed(2, tmp_path, body, PYCOLL_REPLACE_GLOO="1")


def test_what_a_call_needs_outlasts_its_caller(tmp_path):
    body = """
    join()
    other, x, y = dist.new_group(), torch.ones(10**7), torch.ones(3)
    time.sleep(0.3 * rank)
    with torch.inference_mode():
        sparse = torch.ones(2).to_sparse()
        summing = dist.all_reduce(sparse, async_op=True)
    first = dist.all_reduce(x, async_op=True)
    x.data = torch.zeros(1)
    second = dist.all_reduce(y, group=other, async_op=True).get_future()
    assert first.get_future().then(lambda _: second.wait()).wait()[0].tolist() == [2, 2, 2]
    assert summing.wait() and sparse.to_dense().tolist() == [2, 2]
    """
    all_succeed(2, tmp_path, body)


def test_callbacks_may_make_calls_on_each_others_groups_and_at_exit(tmp_path):
    body = """
    join()
    groups, x, y = [dist.new_group(), dist.new_group()], torch.ones(1), torch.ones(1)
    time.sleep(0.3 * rank)
    works = [dist.barrier(group, async_op=True) for group in groups]
    futures = [work.get_future() for work in works]
    def reduce(tensor, group):
        work = dist.all_reduce(tensor, group=group, async_op=True)
        return work.wait() and say(tensor.item())
    futures[0].then(lambda _: reduce(x, groups[1]))
    futures[1].then(lambda _: reduce(y, groups[0]))
    """
    job = all_succeed(2, tmp_path, body)
    assert (job.out.count("2.0"), job.err) == (4, "")


def test_callbacks_keep_their_order_when_a_rank_is_late(tmp_path):
    body = """
    join(10)
    def start():
        time.sleep(0.5 * rank)
        return dist.all_reduce(torch.ones(1), async_op=True).get_future()
    a, b, c = (torch.full((1,), value) for value in (1.0, 100.0, 10_000.0))
    first = start().then(lambda _: dist.all_reduce(a))
    dist.all_reduce(b)
    first.wait()
    assert (a.item(), b.item()) == (2, 200)

    root = start()  # torch runs the third of these before the second
    child = root.then(lambda _: 1)
    second = root.then(lambda _: dist.all_reduce(b) or "second")
    child.then(lambda _: dist.all_reduce(c)).wait()
    assert (second.wait(), b.item(), c.item()) == ("second", 400, 20_000)
    """
    all_succeed(2, tmp_path, body)


def test_callbacks_that_torch_runs_out_of_turn_or_that_others_attach(tmp_path):
    """The last rank is late, so its callbacks run at once, and the others' from a thread."""
    body = """
    join(10)
    def start():
        time.sleep(0.4 * (rank == size - 1))
        return dist.barrier(async_op=True).get_future()
    def total(value):
        dist.all_reduce(x := torch.tensor(value * (rank + 1)))
        return x.item() // 6

    root = start()
    first, second = root.then(lambda _: 1), root.then(lambda _: 2)
    futures = [second.then(lambda _: total(3)), first.then(lambda _: total(40))]
    futures.append(second.then(lambda _: total(500)))
    assert torch.futures.wait_all(futures) == [3, 40, 500]

    root = start()
    futures = [torch.futures.collect_all([root]).then(lambda _: total(6)), root.then(lambda _: 7)]
    assert torch.futures.wait_all(futures) == [6, 7]

    first, second = start(), start()
    outer = first.then(lambda _: (second.then(lambda _: total(8)), total(90)))
    assert total(1000) == 1000
    inner, rest = outer.wait()
    assert (inner.wait(), rest) == (8, 90)
    """
    all_succeed(3, tmp_path, body)


def test_a_callback_of_gloos_may_end_a_wait(tmp_path):
    body = """
    join()
    gloo, x = dist.new_group(backend="gloo"), torch.ones(1)
    rank == 2 and time.sleep(3)
    future = dist.barrier(gloo, async_op=True).get_future()
    if rank == 1:
        future.then(lambda _: dist.send(x, 0))
    rank < 2 and dist.recv(x.clone(), 1 - rank)
    rank == 0 and dist.send(x, 1)
    future.wait()
    """
    all_succeed(3, tmp_path, body)


def test_a_sender_that_fails_neither_waits_for_ever_nor_goes_unnamed(tmp_path):
    body = """
    join(1000)
    other, path = dist.new_group(), __file__ + ".gone"
    if rank == 0:
        try:
            work = dist.isend(torch.ones(4 << 20), 1, other)
            raise KeyError
        except KeyError:
            dist.destroy_process_group(other)
        for _ in range(2000):
            dist.send(torch.ones(256), 1)
        open(path, "w").close()
        os._exit(0)
    while not os.path.exists(path):
        time.sleep(0.1)
    time.sleep(1)
    with pytest.raises(pycoll.PeerError, match="rank 0 died"):
        for _ in range(2001):
            dist.recv(torch.ones(256), 0)
    """
    all_succeed(2, tmp_path, body)


def test_a_sender_that_gave_up_is_named_though_its_descriptors_are_in_use_again(tmp_path):
    body = """
    join()
    group, gloo = dist.new_group(), dist.new_group(backend="gloo")
    if rank == 0:
        for _ in range(2000):
            dist.send(torch.ones(256), 1, group)
        group._get_backend(torch.device("cpu")).set_timeout(timedelta(seconds=0.5))
        dist.destroy_process_group(group)
        files = [open(os.devnull) for _ in range(50)]
    dist.barrier(gloo)
    if rank == 1:
        with pytest.raises(pycoll.Error, match="rank 0"):
            for _ in range(2000):
                dist.recv(torch.ones(256), 0, group)
    dist.barrier(gloo)
    """
    all_succeed(2, tmp_path, body, PYCOLL_PROGRESS="calls")


@pytest.mark.parametrize("length", [256, 4096])
def test_a_sender_that_fails_still_delivers_the_sends_that_returned(tmp_path, length):
    """Rank 1 never takes its message, and rank 2 is away for longer than rank 0 waits for that."""
    body = f"""
    import ctypes
    from pycoll._adapters.torch import methods
    methods._GRACE_SECONDS = 0.2
    join()
    dist.barrier()
    if rank == 0:
        work = dist.isend(torch.ones(4 << 20), 1)
        for turn in range(1000):
            dist.send(torch.full(({length},), turn + 0.5), 2)
        try:
            raise KeyError
        except KeyError:
            dist.destroy_process_group()
        open(__file__ + ".gone", "w").close()
        os._exit(0)
    while rank == 1 and not os.path.exists(__file__ + ".gone"):
        time.sleep(0.1)
    if rank == 2:
        ctypes.PyDLL(None).sleep(3)
        for turn in range(1000):
            dist.recv(x := torch.empty({length}), 0)
            assert (x == turn + 0.5).all()
    """
    all_succeed(3, tmp_path, body)


def test_what_cannot_be_moved_is_refused(tmp_path):
    body = """
    join()
    x = torch.ones(2, 2)
    for call, kind, shown in [
        (lambda: dist.broadcast(x.to_sparse(), 0), (TypeError, RuntimeError), "to_dense|SparseCPU"),
        (lambda: dist.all_reduce(x.bool(), dist.ReduceOp.AVG), TypeError, "AVG needs"),
        (lambda: dist.all_reduce(x[:1].expand(2, 2)), ValueError, "broadcast view"),
        (lambda: dist.all_reduce(x.to(torch.float8_e5m2)), TypeError, "cannot reduce float8"),
        (lambda: dist.all_gather([x], x), ValueError, "1 output tensors for 2 ranks"),
        (lambda: dist.all_gather_single(x, x), ValueError, "8 elements"),
        (lambda: dist.all_to_all_single(x, x + 0, [1, 1], [2, 2]), ValueError, "add up to 4"),
    ]:
        with pytest.raises(kind, match=shown):
            call()
    dist.all_reduce(x)
    assert x.tolist() == [[2, 2], [2, 2]]
    """
    all_succeed(2, tmp_path, body)


@LAYOUTS
@pytest.mark.parametrize("ending", ["", ".wait()", ".get_future().wait()"])
def test_a_killed_rank_makes_the_others_raise(tmp_path, variables, ending):
    """With a timeout of an hour, only noticing the death ends the job within the test's limit."""
    body = f"""
    join(3600)
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="rank 1 died"):
        dist.all_reduce(torch.ones(10**6), async_op={bool(ending)}){ending}
    """
    job = forked(3, tmp_path, body, **variables)
    assert job.out == "statuses 0 -9 0\n", job.err


@LAYOUTS
def test_a_rank_that_crashes_or_leaves_is_named(tmp_path, variables):
    body = """
    join(3600)
    group = dist.new_group()
    if rank == 1:
        dist.destroy_process_group(group)
        dist.barrier()
        raise KeyError("its own fault")
    with pytest.raises(pycoll.Error, match="rank 1"):
        dist.barrier(group)
    dist.barrier()
    with pytest.raises(pycoll.Error, match="rank 1"):
        dist.barrier()
    """
    job = forked(3, tmp_path, body, **variables)
    assert job.out == "statuses 0 1 0\n", job.err


def test_a_traceback_passes_torchs_hook_before_mpi_aborts(tmp_path):
    text = """
        import torch.distributed as dist
        comm = pycoll.world()
        dist.init_process_group("pycoll", store=dist.HashStore(), rank=0, world_size=1)
        assert comm.rank == 0, "its own fault"
        comm.barrier()
        """
    job = launch(2, script(tmp_path, text))
    assert job.status != 0 and "AssertionError: its own fault" in job.err


def test_timeouts(tmp_path):
    body = """
    join()
    short, x = dist.new_group(timeout=timedelta(seconds=1)), torch.ones(3)
    other, monitored = dist.new_group(), dist.new_group()
    if rank == 0:
        work = dist.all_reduce(x, group=other, async_op=True)
        with pytest.raises(pycoll.CollectiveTimeoutError, match="still open"):
            work.wait(timedelta(seconds=0.1))
        with pytest.raises(pycoll.CollectiveTimeoutError, match="1 never arrived"):
            dist.barrier(short)
        with pytest.raises(pycoll.CollectiveTimeoutError, match="Rank 1 failed to pass"):
            monitored.monitored_barrier(timedelta(seconds=0.2))
    dist.barrier()
    if rank == 1:
        with pytest.raises(pycoll.CollectiveTimeoutError, match="Rank 1 failed to pass"):
            monitored.monitored_barrier(timedelta(seconds=0.2))
    monitored.monitored_barrier(timedelta(seconds=30))
    work.wait() if rank == 0 else dist.all_reduce(x, group=other)
    assert x.tolist() == [2, 2, 2]
    """
    all_succeed(2, tmp_path, body)


def test_a_rank_that_skips_monitored_barriers_is_in_step_after_a_collective(tmp_path):
    body = """
    join(10)
    meet = dist.group.WORLD.monitored_barrier
    for skipper, times in [(1, 2), (2, 1)]:
        for _ in range(times * (rank != skipper)):
            with pytest.raises(pycoll.CollectiveTimeoutError, match=f"Rank {skipper} failed to"):
                meet(timedelta(seconds=1))
        dist.all_reduce(x := torch.tensor(rank))
        assert x.item() == 3
        meet()
    """
    assert not all_succeed(3, tmp_path, body).err


def test_a_rank_that_never_joins_times_out(tmp_path):
    body = """
    if rank == 0:
        with pytest.raises(pycoll.CollectiveTimeoutError):
            join(1)
    """
    all_succeed(2, tmp_path, body)


@LAYOUTS
def test_groups_come_and_go_and_leave_nothing(tmp_path, variables):
    body = """
    import gc
    gc.disable()
    for turn in range(3):
        join(name=f"store{turn}")
        x = torch.tensor([rank + turn])
        dist.all_reduce(x)
        assert x.item() == 3 + 3 * turn
        dist.destroy_process_group()
    assert "memfd:pycoll" not in open("/proc/self/maps").read()
    """
    assert not re.search("pycoll|Traceback", all_succeed(3, tmp_path, body, **variables).err)


@LAYOUTS
def test_sends_that_have_returned_outlast_their_sender(tmp_path, variables):
    """Rank 0 destroys its group, and rank 1 just exits. Their receiver holds the GIL meanwhile."""
    body = """
    import ctypes
    from pycoll._session import ending
    from pycoll.transport.torch import wire
    ending._LAST_CALLS_SECONDS = wire._GOODBYE_SECONDS = 0.2
    join()
    lengths = [256] * 2000 + [1 << 20] * ("PYCOLL_PRETEND_HOSTS" in os.environ and rank != 1)
    dist.barrier()
    if rank == 2:
        ctypes.PyDLL(None).sleep(2)
        for source in (0, 1):
            for turn, length in enumerate(lengths[: 2000 if source else None]):
                dist.recv(x := torch.empty(length), source)
                assert (x == turn + source).all()
        dist.recv(x := torch.empty(1 << 20), 0, tag=1)
        assert (x == 5).all()
    else:
        if rank == 0:
            unawaited = dist.isend(torch.full((1 << 20,), 5.0), 2, tag=1)
        for turn, length in enumerate(lengths):
            dist.send(torch.full((length,), float(turn + rank)), 2)
        if rank == 0:
            dist.destroy_process_group()
    """
    assert not all_succeed(3, tmp_path, body, **variables).err


def test_a_sender_leaves_if_its_receiver_is_elsewhere_or_dead(tmp_path):
    body = """
    join(3600)
    group, x = dist.new_group(), torch.ones(1 << 20)
    if rank == 0:
        dist.isend(x, 1, group)
        dist.destroy_process_group(group)
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.isend(x, 1)
    dist.destroy_process_group()
    """
    job = forked(2, tmp_path, body)
    assert job.out == "statuses 0 -9\n" and "rank 1 died" in job.err, job.err


def test_a_pickle_in_the_store_is_not_run(tmp_path):
    body = f"""
    import pickle
    class Call:
        def __reduce__(self):
            return os.mkdir, ({str(tmp_path / "called")!r},)
    class Store(dist.Store):
        inner = dist.HashStore()
        def set(self, key, value):
            is_pickle = value[:1] == pickle.PROTO
            self.inner.set(key, pickle.dumps(Call()) if is_pickle else value)
        def get(self, key): return self.inner.get(key)
        def add(self, key, n): return self.inner.add(key, n)
        def check(self, keys): return self.inner.check(keys)
    store = Store()
    with pytest.raises(pycoll.Error, match="not plain data: it names posix.mkdir"):
        dist.init_process_group("pycoll", store=store, rank=0, world_size=1)
    """
    all_succeed(1, tmp_path, body)
    assert not (tmp_path / "called").exists()
