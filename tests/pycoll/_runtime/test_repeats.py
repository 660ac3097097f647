"""What the runtime remembers from call to call must never change a result."""

import inspect
import random
import time

import ml_dtypes
import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import COLLECTIVES, REDUCTIONS
from tests.support import call, everyone, halo_case, oracle, same, values

RAGGED = ("gather", "allgather", "alltoall")


@pytest.fixture
def shm():
    with pycoll.Communicator(transport="shm", timeout=60) as comm:
        yield comm


@pytest.mark.ranks(1, 2, 3, 5)
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_repeated_calls_follow_their_data_shape_and_root(shm, collective):
    """The shapes share size classes. Now and then a rank is late, or starts a request."""
    rng, size = random.Random(2), shm.size
    shapes = [(size,), (2 * size,), (size, 2), (2, size), (size, 0), (0,), (200,), (201,), (67, 3)]
    dtypes = ["f4", "i4"] if collective in REDUCTIONS else ["f4", "f2", ml_dtypes.bfloat16]
    for step in range(40):
        shape, root, dtype = rng.choice(shapes), rng.randrange(size), rng.choice(dtypes)
        for repeat in range(3):
            xs = everyone(shm, shape, dtype, seed=3 * step + repeat)
            odd_one = rng.randrange(4 * size) == shm.rank
            if odd_one and step % 2:
                time.sleep(0.002)
            if odd_one and not step % 2:
                found = call(shm, collective, xs[shm.rank], root, prefix="i").wait()
            else:
                found = call(shm, collective, xs[shm.rank], root)
            same(found, oracle(collective, xs, shm.rank, root))


@pytest.mark.ranks(2, 3, 5)
@pytest.mark.parametrize("collective", RAGGED)
def test_one_rank_may_change_its_length_after_many_even_calls(anyway, collective):
    """The others have sent their data by the time that they learn of it. Some rank is late."""
    comm = anyway()
    for usual in (4 * comm.size, 1500, 8192):
        for step, odd in enumerate([0, 1, usual + 1, usual + comm.size, 3000, 700_001]):
            for turn, length in enumerate((usual, usual, usual, odd)):
                xs = everyone(comm, usual, seed=4 * step + turn)
                xs[step % comm.size] = values(99, length)
                time.sleep(0.002 * (turn > 1 and comm.rank == step // 2))
                same(call(comm, collective, xs[comm.rank]), oracle(collective, xs, comm.rank))


@pytest.mark.ranks(1, 2, 3, 5)
def test_repeated_calls_follow_their_counts(shm):
    """One list is changed in place. Now and then only one rank's counts change."""
    rng, size, counts = np.random.default_rng(3), shm.size, [0] * shm.size
    table = rng.multinomial(12, [1 / size] * size, size)
    for step in range(120):
        if step % 4 == 0:
            table[rng.integers(size)] = rng.multinomial(12, [1 / size] * size)
        xs, spell = everyone(shm, 12, seed=step), [list, tuple, np.array][step // 2 % 3]
        x, cut = xs[shm.rank], [np.split(xs[r], np.cumsum(table[r])[:-1]) for r in range(size)]
        counts[:] = table[shm.rank].tolist()
        found, lengths = shm.alltoall(
            x, counts=counts if step % 8 else spell(counts), return_counts=True
        )
        same(found, np.concatenate([parts[shm.rank] for parts in cut]))
        same(lengths, table[:, shm.rank])
        lengths[:] = -1
        counts[:] = table[0].tolist()
        same(shm.scatter(x, counts=spell(counts)), cut[0][shm.rank])
        total = np.split(sum(xs), np.cumsum(counts)[:-1])[shm.rank]
        same(shm.reduce_scatter(x, counts=counts, out=np.empty_like(total)), total)


@pytest.mark.ranks(2, 3)
def test_repeated_objects_of_one_length_may_differ_in_op_and_in_buffers(shm):
    ranks = range(shm.size)
    for step in range(24):
        assert (
            shm.allreduce_object(shm.rank + 1, ["sum", "max"][step // 3 % 2])
            == ([sum(ranks) + shm.size, shm.size][step // 3 % 2])
        )
        xs = everyone(shm, 5000, seed=step)  # they travel beside pickles that are all alike
        same(np.array(shm.allgather_object(xs[shm.rank])), xs)
        same(shm.scatter_object(xs), xs[shm.rank])
        same(np.array(shm.alltoall_object([xs[shm.rank] + r for r in ranks])), np.add(xs, shm.rank))
        found = shm.gather_object(xs[shm.rank], 1)
        same(found and np.array(found), xs if shm.rank == 1 else None)


@pytest.mark.ranks(1, 2, 4)
def test_repeated_halos_follow_their_arguments(shm):
    """Now and then a rank is late, so that the others wait in some axis."""
    rng, dims = np.random.default_rng(4), (min(shm.size, 2), max(shm.size // 2, 1))
    for step in range(16):
        widths, periodic = tuple(rng.integers(1, 3, 2).tolist()), (bool(step & 1), bool(step & 2))
        before, after = halo_case(rng, shm.rank, dims, widths, periodic)
        for repeat in range(4):
            time.sleep(0.002 * (repeat == 2 and shm.rank == step % shm.size))
            same(shm.halo(before + repeat, dims, width=widths, periodic=periodic), after + repeat)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("collective", ["allreduce", "allgather", "alltoall"])
def test_a_mismatch_between_two_familiar_calls_is_found(fast, collective):
    both = [np.ones(6, "f4"), np.ones(6, "i4")]
    for x in both * 2:
        call(fast, collective, x)
    with pytest.raises(pycoll.MismatchError, match=r"(?s)float32.*int32"), fast.guard():
        call(fast, collective, both[fast.rank > 0])
    xs = everyone(fast, 6, "f4")
    same(call(fast, collective, xs[fast.rank]), oracle(collective, xs, fast.rank))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("collective", ["scatter", "bcast"])
def test_a_remembered_shape_does_not_outlive_a_failure(shm, collective):
    """The last rank misses a change of shape, or a repeat of it, and must not fall behind."""
    for missed in (6, 9, 9):
        with pytest.raises((KeyError, pycoll.PeerError)), shm.guard():  # noqa: PT012
            if shm.rank == 2:
                raise KeyError
            call(shm, collective, np.ones(missed))
        for length in (missed, missed, 6):
            xs = everyone(shm, length, seed=missed)
            same(call(shm, collective, xs[shm.rank]), oracle(collective, xs, shm.rank))


@pytest.mark.ranks(3)
def test_arguments_are_read_as_python_reads_them(shm):
    xs = everyone(shm, 6)
    x, out = xs[shm.rank], np.empty(6)
    built = {"".join(["o", "p"]): "max", "".join(["ro", "ot"]): 1}  # names that are not interned
    expected = oracle("reduce", xs, shm.rank, 1, np.maximum)
    same(shm.reduce(x, "max", 1), expected)
    same(shm.reduce(root=1, out=out, op="max", x=x), expected)
    same(shm.reduce(x, **built), expected)
    same(shm.scatter(x, 2, counts=None, axis=0, out=None), oracle("scatter", xs, shm.rank, 2))
    same(shm.allgather(x, return_counts=True)[1], np.full(3, 6))
    for wrong, complaint in [
        (shm.allreduce, "positional argument"),
        (lambda: shm.allreduce(x, "sum", out), "positional argument"),
        (lambda: shm.allreduce(x, "sum", op="sum"), "multiple values"),
        (lambda: shm.allreduce(x, root=0), "unexpected keyword"),
        (lambda: shm.bcast(x, op="sum"), "unexpected keyword"),
        (lambda: shm.barrier(out=None), "unexpected keyword"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            wrong()
    same(shm.allreduce(x), sum(xs))


@pytest.mark.ranks(1)
def test_help_shows_the_methods_own_arguments(shm):
    assert str(inspect.signature(shm.reduce)) == "(x, op='sum', root=0, *, out=None)"
    for name in COLLECTIVES:
        assert getattr(shm, name).__doc__ == getattr(pycoll.Communicator, name).__doc__


@pytest.mark.ranks(2)
def test_quick_calls_still_advance_another_communicators_requests(shm):
    """Rank 0 waits nowhere but in calls that return at once, yet must serve the window."""
    with pycoll.Communicator(transport="mpi") as other, other.window(1, int) as win:
        if shm.rank == 1:
            win.write(0, [7])
        seen = any(shm.allreduce(win.array.copy(), "max")[0] for _ in range(3000))
        other.barrier()
    assert seen


@pytest.mark.ranks(2)
@pytest.mark.parametrize("collective", ["exscan", "scatter"])
def test_a_writer_does_not_wait_for_a_reader_that_has_not_come(shm, collective):
    xs = everyone(shm, 170_000)
    for _ in range(2):
        shm.barrier()
        if shm.rank == 1:
            shm.recv(0)
        found = call(shm, collective, xs[shm.rank])
        if shm.rank == 0:
            shm.send(1, 1)
        same(found, oracle(collective, xs, shm.rank))


def placed(array, at):
    """A copy that starts `at` bytes into a page."""
    room = np.empty(array.nbytes + 4096, np.uint8)
    copy = room[(at - room.ctypes.data) % 4096 :][: array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("collective", [c for c in COLLECTIVES if c != "barrier"])
def test_arrays_may_start_anywhere_in_a_line_or_page(shm, collective):
    """The longest outputs are stored past the cache, and some are fetched by the kernel."""
    options = {"op": "min"} if collective in REDUCTIONS else {}
    past_the_cache = shm._engine.topology.caches.shared_nbytes // 4 + 6
    cases = [(n, at) for n in (255, 258, 4095, 4353, 9000) for at in (0, 1, 16, 63)]
    cases += [(1 << 20, 16), (3 << 20, 1), (min(past_the_cache, 24 << 20), 48)]
    for count, at in cases:
        xs = [np.resize(x, count) for x in everyone(shm, 1021, "i1")]
        expected = oracle(collective, xs, shm.rank, 0, np.minimum, 127)
        out = None if expected is None else placed(np.zeros_like(expected), at)
        x = placed(xs[shm.rank], 5 * shm.rank)
        same(call(shm, collective, x, out=out, **options), expected)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_ranks_pick_the_same_nan_wherever_their_arrays_lie(op):
    with pycoll.Communicator(algorithms="allreduce=flat") as comm:
        for dtype, bits in (("f4", "u4"), ("f8", "u8")):
            x = (np.full(1500, np.nan, dtype).view(bits) + comm.rank + 1).view(dtype)
            found = comm.allreduce(x, op, out=placed(x, 8 * comm.rank))
            assert len(set(comm.allgather_object(found.tobytes()))) == 1


@pytest.mark.ranks(2)
def test_an_empty_out_is_a_placeholder_only_off_the_root_of_a_reduce(comm):
    x = np.full(4, comm.rank + 1.0)
    for _ in range(3):
        result = comm.reduce(x, out=np.empty(0 if comm.rank else 4))
        assert result is None if comm.rank else result.tolist() == [3.0] * 4
        assert comm.allreduce(x, out=np.empty(4)).tolist() == [3.0] * 4
    with pytest.raises(ValueError, match="out"):
        comm.allreduce(x, out=np.empty(0))
