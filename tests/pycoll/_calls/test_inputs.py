"""Any array in, the right values out: layouts, dtypes, and where results go."""

import array

import ml_dtypes
import numpy as np
import pytest

from pycoll.collectives.registry import COLLECTIVES
from tests.differential import Drawing
from tests.support import call, everyone, oracle, same, values

MOVES = ("scatter", "gather", "allgather", "bcast", "alltoall")


@pytest.mark.ranks(3)
def test_strided_scatter_into_a_strided_out(fast):
    room = np.full(4, -1)
    out = room[::2]
    assert fast.scatter(np.arange(12)[::2], out=out) is out
    assert room.tolist() == [4 * fast.rank, -1, 4 * fast.rank + 2, -1]


@pytest.mark.ranks(3)
def test_gather_of_one_transposed_array(fast):
    xs = [np.arange(6).reshape(3, 2), np.arange(6).reshape(2, 3).T, np.arange(6).reshape(3, 2) + 9]
    same(fast.gather(xs[fast.rank]), oracle("gather", xs, fast.rank))


@pytest.mark.ranks(7, 8)
def test_scatter_that_does_not_divide(fast):
    for x in (np.arange(10**6).reshape(1000, 1000), np.arange(12.0).reshape(3, 4)):
        same(fast.scatter(x if fast.rank == 0 else None), np.array_split(x, fast.size)[fast.rank])


@pytest.mark.ranks(3)
def test_counts(fast):
    counts, x = np.array([3, 0, 6]), np.arange(18).reshape(9, 2)
    part = np.split(x, [3, 3])[fast.rank]
    same(fast.scatter(x, counts=counts), part)
    same(fast.scatter(x, 2, counts=counts) if fast.rank == 2 else fast.scatter(None, 2), part)
    same(fast.reduce_scatter(x, counts=counts), 3 * part)
    for collective in ("scatter", "reduce_scatter", "alltoall"):
        with pytest.raises(ValueError, match="add up to 8, but x has length 9"):
            call(fast, collective, x, counts=[3, 0, 5])
    with pytest.raises(ValueError, match="add up to 8, but x has length 9"):
        fast.scatter(x if fast.rank == 0 else None, counts=[3, 0, 5])
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(1, 3, 5)
def test_ragged_alltoall_and_returned_counts(make):
    for algorithm in ("flat", "pairwise", "bruck"):
        comm = make(algorithms={"alltoall": algorithm})
        counts = np.random.default_rng(0).choice([0, 1, 5, 40_000], (comm.size, comm.size))
        xs = [values(rank, (counts[rank].sum(), 2)) for rank in range(comm.size)]
        parts = [
            np.split(x, row.cumsum()[:-1])[comm.rank] for x, row in zip(xs, counts, strict=True)
        ]
        found, received = comm.alltoall(xs[comm.rank], counts=counts[comm.rank], return_counts=True)
        same(found, np.concatenate(parts))
        same(received, counts[:, comm.rank])
    found, lengths = comm.allgather(xs[comm.rank], return_counts=True)
    same(found, np.concatenate(xs))
    same(lengths, counts.sum(axis=1))
    found, lengths = comm.gather(xs[comm.rank], return_counts=True)
    same(lengths, counts.sum(axis=1) if comm.rank == 0 else None)


@pytest.mark.ranks(3)
def test_parts_of_very_different_lengths(fast):
    """One part is read where it lies, in several pieces, while the others are staged."""
    xs = [values(rank, n, "u1") for rank, n in enumerate([5, (8 << 20) + 77, 300_000])]
    same(fast.allgather(xs[fast.rank]), np.concatenate(xs))
    same(fast.gather(xs[fast.rank], 2), oracle("gather", xs, fast.rank, 2))
    same(fast.scatter(np.concatenate(xs), counts=map(len, xs)), xs[fast.rank])


@pytest.mark.ranks(3)
@pytest.mark.parametrize("axis", [1, -1])
def test_axis(fast, axis):
    whole = values(0, (2, 7, 4))
    part = np.array_split(whole, 3, axis)[fast.rank]
    same(fast.scatter(whole, axis=axis), part)
    same(fast.allgather(part, axis=axis), whole)
    same(
        fast.gather(part, 1, axis=axis, out=np.empty_like(whole)), whole if fast.rank == 1 else None
    )
    same(fast.cumsum(part, axis), np.array_split(np.cumsum(whole, axis), 3, axis)[fast.rank])


RECORD = np.dtype([("id", ">i4"), ("where", ">f8", 2), ("name", "S3")], align=True)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "dtype",
    [">f8", RECORD, "datetime64[ms]", "m8[s]", "U4", "S2", "V3", ml_dtypes.bfloat16],
    ids=str,
)
def test_moves_carry_any_fixed_size_dtype(fast, dtype):
    xs = everyone(fast, (5, 2), "S3" if dtype == "V3" else "i8")
    xs = [x.astype(dtype) for x in xs]
    for collective in MOVES:
        found = call(fast, collective, xs[fast.rank], root=1)
        expected = oracle(collective, xs, fast.rank, root=1)
        if expected is not None:
            assert found.dtype == np.dtype(dtype)
            np.testing.assert_array_equal(found, expected)


class Exporter:
    def __init__(self, data, device=1):
        self.data, self.device = data, device

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


@pytest.mark.ranks(3)
def test_things_that_are_not_ndarrays(fast):
    mine = np.array([1.0, 2.0]) + fast.rank
    for x in (mine.tolist(), tuple(mine), array.array("d", mine), mine.data, Exporter(mine)):
        same(fast.allreduce(x), [6.0, 9.0])
    same(fast.allgather(bytes([fast.rank] * fast.rank)), np.array([1, 2, 2], np.uint8))
    out = array.array("d", [0, 0])
    assert fast.allreduce(mine, out=out) is out
    assert out.tolist() == [6, 9]
    same(fast.allreduce(np.array(fast.rank)), np.array(3))
    same(fast.bcast(np.array(fast.rank), 2), np.array(2))
    same(fast.allreduce(np.ones((1,) * 9)), np.full((1,) * 9, 3.0))


@pytest.mark.ranks(2)
def test_arrays_that_cannot_travel_say_what_to_do(fast):
    for x, advice in [
        (np.array([{}, None]), "bcast_object"),
        (np.array(["a"], np.dtypes.StringDType()), "fixed-width"),
        ({"a": 1}, "type dict"),
        (np.ma.array([1, 2], mask=[0, 1]), "filled"),
        (Exporter(np.ones(2), device=2), "copy it to the host"),
    ]:
        for collective in ("allreduce", "allgather", "bcast", "scatter"):
            with pytest.raises(TypeError, match=advice):
                call(fast, collective, x)
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(3)
def test_bad_arguments_are_named_and_leave_the_communicator_usable(fast):
    x, frozen = np.ones(6), np.ones(6)
    frozen.flags.writeable = False
    for error, text, attempt in [
        (ValueError, "root 3 is out of range", lambda: fast.reduce(x, root=3)),
        (ValueError, "root -1", lambda: fast.bcast(x, -1)),
        (TypeError, "root must be an integer, not 1.0", lambda: fast.gather(x, 1.0)),
        (TypeError, "buffer is given as out=", lambda: fast.gather(x, np.ones(18))),
        (TypeError, "buffer is given as out=", lambda: fast.allreduce(x, np.ones(6))),
        (ValueError, r"shape \(5,\).*shape \(6,\)", lambda: fast.scan(x, out=np.ones(5))),
        (ValueError, r"shape \(5,\).*shape \(6,\)", lambda: fast.reduce(x, out=np.ones(5))),
        (ValueError, "dtype float32.*dtype float64", lambda: fast.scan(x, out=np.ones(6, "f4"))),
        (ValueError, "read-only", lambda: fast.allreduce(x, out=frozen)),
        (ValueError, "read-only", lambda: fast.bcast(x, out=frozen)),
        (TypeError, "not a list", lambda: fast.allreduce(x, out=[0] * 6)),
        (ValueError, "unknown op 'summ'; did you mean 'sum'", lambda: fast.allreduce(x, "summ")),
        (TypeError, "not 7", lambda: fast.allreduce(x, 7)),
        (TypeError, "xor is not defined for float64", lambda: fast.allreduce(x, "xor")),
        (TypeError, "turns int64 into float64", lambda: fast.allreduce([1], np.divide)),
        (ValueError, "not scan", lambda: fast.scan(x, "mean")),
        (ValueError, "axis 2 is out of range", lambda: fast.allgather(x, axis=2)),
        (ValueError, "2 entries, but there are 3 ranks", lambda: fast.alltoall(x, counts=[3, 3])),
        (ValueError, "negative entry -1", lambda: fast.alltoall(x, counts=[3, 4, -1])),
        (ValueError, "no axis to split", lambda: fast.scatter(5)),
        (TypeError, "n must be an integer", lambda: fast.offset(1.5)),
        (ValueError, "dest 9", lambda: fast.send(x, 9)),
        (ValueError, "tag -1", lambda: fast.recv(tag=-1)),
    ]:
        with pytest.raises(error, match=text):
            attempt()
        same(fast.allreduce(x), 3 * x)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("collective", MOVES)
@pytest.mark.parametrize("count", [6, 600_000])
def test_an_out_judged_on_arrival_fails_only_its_rank(fast, collective, count):
    xs = everyone(fast, count)
    if fast.rank == 1:
        out = np.zeros(1)
        with pytest.raises(ValueError, match=r"out has shape \(1,\)"):
            call(fast, collective, xs[1], root=int(collective == "gather"), out=out)
        assert out == 0
    else:
        root = int(collective == "gather")
        same(call(fast, collective, xs[fast.rank], root), oracle(collective, xs, fast.rank, root))
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(3)
def test_reduce_leaves_other_ranks_alone(fast):
    xs = everyone(fast, 200_000)
    x, out = xs[fast.rank].copy(), np.full(200_000, -1.0)
    same(fast.reduce(x, root=1, out=out), oracle("reduce", xs, fast.rank, 1))
    same(x, xs[fast.rank])
    assert fast.rank == 1 or (out == -1).all()
    same(fast.reduce(x, out=np.empty(0) if fast.rank else out), oracle("reduce", xs, fast.rank))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("collective", COLLECTIVES[:-1])
def test_an_out_that_overlaps_the_input(fast, collective):
    xs = everyone(fast, 150_000)
    expected = oracle(collective, xs, fast.rank)
    for shift in (0, 1, 99):
        room = np.zeros(500_000)
        x, out = room[50:][:150_000], room[50 + shift - 2 * (shift == 1) :]
        x[:] = xs[fast.rank]
        same(
            call(fast, collective, x, out=None if expected is None else out[: len(expected)]),
            expected,
        )


@pytest.mark.ranks(1, 2, 3, 5, 8)
def test_drawn_calls_equal_numpy(fast):
    Drawing(fast, False, fast.size).run(max(60, 400 // fast.size))
