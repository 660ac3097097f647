"""No value, sign, unit or name changes in silence, on the way in, through a cache, or out."""

import contextlib
import functools
import operator
from collections import UserList, deque

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.pycoll._calls.test_answers import mismatches, quantities
from tests.support import everyone, same

pytestmark = [
    pytest.mark.ranks(3),
    pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped"),
]


def moves(comm):
    """Each brings rank 0's `x`, or a neighbour's, into an `out`."""

    def by_message(x, out=None):
        sends = [comm.isend(x, peer) for peer in range(comm.size) if comm.rank == 0]
        try:
            return comm.recv(0, out=out)
        finally:
            pycoll.waitall(sends)

    def by_ring(x, out=None):
        return comm.sendrecv(x, (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size, out=out)

    return [
        lambda x, out=None: comm.bcast(None if comm.rank else x, out=out),
        lambda x, out=None: comm.ibcast(x, out=out).wait(),
        by_message,
        by_ring,
    ]


@pytest.mark.parametrize("library", ["astropy", "pint", "unyt"])
def test_an_out_must_have_the_unit_of_its_source(anyway, library):
    comm, quantity = anyway(), quantities(library)
    bare, three = np.array([5.0]), np.arange(3.0)
    for move in moves(comm):
        for _ in range(3):  # until the header is a repeat, and the plan is bound
            same(np.asarray(move(quantity(bare, "km"), quantity(np.zeros(1), "km"))), bare)
        for x in (bare, quantity(bare, "km"), bare, bare, bare):
            out = quantity(np.zeros(1), "m")
            with pytest.raises(ValueError, match="out has unit m"):
                move(x, out)
            same(np.asarray(out), [0.0])
        with pytest.raises(ValueError, match=r"out has unit k.*x has unit none"):
            move(bare, quantity(np.zeros(1), "km"))
        with pytest.raises(ValueError, match="out has unit k"):
            move(5.0, quantity(np.zeros(()), "km"))
        same(move(quantity(bare, "km"), np.zeros(1)), bare)
        same(np.asarray(move(bare, quantity(np.zeros(1), ""))), bare)
    with pytest.raises(ValueError, match="out has unit m"):
        comm.scatter(quantity(three, "km"), out=quantity(np.zeros(1), "m"))
    found = comm.scatter(quantity(three, "km"), out=quantity(np.zeros(1), "km"))
    same(np.asarray(found), [float(comm.rank)])


def test_a_bare_x_has_not_the_unit_of_out(anyway):
    comm, quantity, x = anyway(), quantities("astropy"), np.ones(3)
    shapes = dict.fromkeys(("allreduce", "reduce", "scan", "exscan", "alltoall"), 3)
    for name, shape in (shapes | {"reduce_scatter": 1, "gather": 9, "allgather": 9}).items():
        getattr(comm, name)(x)
        with pytest.raises(ValueError, match="out has unit km"):
            getattr(comm, name)(x, out=quantity(np.zeros(shape), "km"))
    for call in [
        lambda: comm.allreduce(1.0, out=quantity(0.0, "km")),
        lambda: comm.allgather(1.0, out=quantity(x, "km")),
        lambda: comm.exscan(x, initial=0, out=quantity(x, "km")),
        lambda: comm.exscan(x, initial=quantity(1.0, "km")),
        lambda: comm.exscan(quantity(x, "m"), pycoll.Op(np.minimum, identity=quantity(1.0, "km"))),
    ]:
        with pytest.raises(ValueError, match="has unit km"):
            call()
    if comm.rank:  # an `out` that only the root has fails only the root
        comm.gather(x)
    else:
        with pytest.raises(ValueError, match="out has unit km"):
            comm.gather(x, out=quantity(np.zeros(9), "km"))
    assert comm.allreduce(1) == 3


def test_a_product_has_not_the_unit_of_its_factors(fast):
    quantity = quantities("astropy")
    x = quantity(np.full(3, 2.0), "m")
    for op in ("prod", MPI.PROD, np.divide, operator.mul, pycoll.Op(np.multiply, True)):
        for call in (fast.allreduce, fast.reduce, fast.scan, fast.exscan):
            with pytest.raises(ValueError, match="out has unit m, but the result of op"):
                call(x, op, out=x.copy())
    with pytest.raises(ValueError, match="result of op prod"):
        fast.reduce_scatter(x, "prod", out=x[:1].copy())
    same(fast.allreduce(x, "prod", out=np.zeros(3)), np.full(3, 8.0))
    for op in ("max", "mean", lambda left, right: left):
        same(fast.allreduce(x, op, out=0 * x).value, x.value)


def test_an_out_must_have_the_labels_of_its_source(anyway):
    xr, comm = pytest.importorskip("xarray"), anyway()
    many = np.dtype([(f"field{number}", "f8") for number in range(400)])  # for a long header
    for move in moves(comm):
        for data in (np.arange(2.0), np.zeros(2, many)):
            x = xr.DataArray(data, {"x": ["a", "b"]})
            same(move(x, x.copy()).values, data)
            with pytest.raises(ValueError, match=r"out has labels \[b, a\]"):
                move(x, xr.DataArray(data.copy(), {"x": ["b", "a"]}))
    whole = xr.DataArray(np.arange(3.0), {"x": [10, 20, 30]})
    part = xr.zeros_like(whole[comm.rank : comm.rank + 1])
    same(comm.scatter(whole, out=part).values, [float(comm.rank)])


def test_a_window_folds_only_bare_values(anyway):
    pd, comm, quantity = pytest.importorskip("pandas"), anyway(), quantities("astropy")
    with comm.window(2, "f4") as win:
        x = quantity(np.ones(2, "f4"), "km" if comm.rank else "m")
        for access in (win.write_reduce, win.read_reduce, win.read):
            with pytest.raises(ValueError, match=r"unit k?m, but a window holds bare values"):
                access(0, x)
        with pytest.raises(ValueError, match="labels"):
            win.write_reduce(0, pd.Series([1, 2], ["b", "a"], "f4"))
        win.write_reduce(0, x.to_value("m"))
        comm.barrier()
        same(win.array, np.full(2, 0 if comm.rank else 2001, "f4"))


def test_a_window_holds_a_number_or_refuses_it(fast):
    for dtype, values in [
        ("f4", [16777217, [1e300]]),
        ("u1", [[np.int64(-1)], [np.array([300])], 256]),
        ("i8", [[2**63]]),
    ]:
        with fast.window(1, dtype) as win:
            for value in values:
                with pytest.raises(ValueError, match="cannot hold"):
                    win.write(0, value)
            win.write(fast.rank, 0.1 if dtype == "f4" else 7)
            fast.barrier()
            same(win.array, np.array([0.1 if dtype == "f4" else 7], dtype))


def test_lazy_tensors_give_their_values(anyway):
    torch, comm = pytest.importorskip("torch"), anyway()
    zs = [z + 1j for z in everyone(comm, 4, "c16")]
    z = torch.from_numpy(zs[comm.rank])
    same(comm.allreduce(z.conj().imag), -sum(zs).imag)
    same(comm.allgather(z.conj()), np.concatenate(zs).conj())
    for move in moves(comm)[:3]:
        same(move(z.conj().imag), -zs[0].imag)
    same(comm.bcast([z.conj().imag, z.real]), np.array([-zs[0].imag, zs[0].real]))
    same(comm.bcast([(z.conj(),), deque([z])]), np.array([[zs[0].conj()], [zs[0]]]))
    with pytest.raises(TypeError, match="resolve_neg"):
        comm.allreduce(np.ones(4), out=z.conj().imag)
    with pytest.raises(TypeError, match="no memory of its own"):
        comm.allreduce(torch._efficientzerotensor(3))


def nested(rank):
    x = np.zeros(3, [("id", "i4"), ("at", [("x", "f8"), ("y", "f8")]), ("ends", [("t", "i2")], 2)])
    x["id"] = rank
    return x


@pytest.mark.parametrize("order", ["=", "swap"])
def test_fields_may_be_renamed_in_place_at_any_depth(anyway, order):
    comm = anyway()

    def first(left, right):
        return left

    calls = [*moves(comm), comm.scatter, comm.allgather, comm.alltoall]
    for call in [*calls, functools.partial(comm.allreduce, op=first)]:
        x, expected = (nested(comm.rank).astype(nested(0).dtype.newbyteorder(order)) for _ in "xe")
        for _ in range(3):
            found = call(x)
            assert found.dtype == expected.dtype
            found.dtype.names = ("a", "b", "c")  # which must not reach any cache
            found.dtype["b"].names = ("no", "such")
        for _ in range(3):
            call(x)
        for each in (x, expected):
            each.dtype["at"].names = ("u", "v")
            each.dtype["ends"].base.names = ("s",)
        assert str(call(x).dtype) == str(expected.dtype)
        assert call(nested(comm.rank)).dtype == nested(0).dtype


@pytest.mark.parametrize("order", ["=", "swap"])
def test_a_number_keeps_its_fields(anyway, order):
    comm, halves = anyway(), [("low", "i2"), ("high", "i2")]
    x = np.arange(comm.size, dtype="i4").view(np.dtype((np.int32, halves)))
    x = x.astype(x.dtype.newbyteorder(order))
    for call in [*moves(comm), comm.scatter, comm.allgather, comm.alltoall, comm.allreduce]:
        for _ in range(3):
            found = call(x)
            assert found.dtype.names == ("low", "high")
            assert found.tolist() == call(np.arange(comm.size, dtype="i4")).tolist()
            found.dtype.names = ("a", "b")
    assert x.dtype.names == ("low", "high")


def test_fields_that_one_rank_renames_are_a_mismatch(anyway):
    comm, x = anyway(), nested(0)
    comm.allgather(x)
    if comm.rank == 1:
        x.dtype["at"].names = ("y", "x")
    mismatches(comm, lambda: comm.allgather(x))


def test_equal_dtypes_are_not_taken_for_each_other(anyway):
    comm = anyway()
    for unit in ("km", "m", None, ["mutable"]):
        metadata = unit and {"unit": unit}
        dtype = np.dtype("f8", metadata=metadata) if unit else np.dtype("f8")
        for _ in range(3):
            for call in (comm.allreduce, comm.scan, comm.reduce_scatter, comm.allgather):
                assert call(np.ones(3, dtype)).dtype.metadata == metadata
            for move in moves(comm):
                assert move(np.ones(1, [("a", dtype)])).dtype["a"].metadata == metadata
                move(np.ones(1), np.ones(1, dtype))
        assert comm.bcast(np.ones(1)).dtype.metadata is None
    for dtype in map(np.dtype, ("l", "q", "m8[s]", "m8[1000ms]")):
        for found in (comm.allreduce(np.ones(2, dtype)), comm.cumsum(np.ones(2, dtype))):
            assert (found.dtype.type, found.dtype.str) == (dtype.type, dtype.str)


def test_initial_and_identity_are_not_cut_to_fit(fast):
    def last(left, right):
        return right

    for x, value in [
        (np.array(["ab"]), "longer"),
        (np.array([1], "m8[s]"), np.timedelta64(1500, "ms")),
        (np.array([True]), 2),
        (np.array([1], "u1"), 300.0),
        (np.ones(1, "f4"), 1e300),
        (np.ones(1, "c8"), 1e300j),
        (np.ones(1, "f2"), 70_000),
        (np.ones(1, "f2"), np.float32(1e5)),
        (np.float32(1), 1e300),
    ]:
        with pytest.raises((TypeError, ValueError), match="initial"):
            fast.exscan(x, last, initial=value)
    with pytest.raises(TypeError, match="identity") if fast.rank == 0 else contextlib.nullcontext():
        fast.exscan(np.int64(1), pycoll.Op(last, identity=0.5))
    same(fast.exscan(np.ones(1, "f2"), initial=-np.inf), np.float16([-np.inf]))
    same(fast.exscan([True], "all", initial=2), [True])
    same(fast.exscan(np.ones(1, "f4"), initial=0.1), np.float32([0.1]) + fast.rank)


def test_sequences_and_columns_keep_their_values(fast):
    pd, large = pytest.importorskip("pandas"), 2**53 + 1
    for x in [
        [np.datetime64("3000-01-01"), np.datetime64(1, "ns")],
        [np.timedelta64(1, "s"), np.datetime64(1, "s")],
        [np.timedelta64(1, "s"), 3],
        range(2**63 - 1, 2**63 + 1),
        UserList([large, 0.5]),
        pd.array([large, None], "Int64"),
        pd.Index([large, None], "Int64"),
        [deque([np.ma.masked_equal([1, 2], 2)])],
    ]:
        with pytest.raises(TypeError, match=r"would be changed|masked"):
            fast.allgather(x)
    times = [np.datetime64("2020"), np.datetime64(1, "s")]
    same(fast.bcast(times), times)
    with pytest.raises(TypeError, match="cannot be written in place"):
        fast.allreduce(np.ones((1, 2)), out=pd.DataFrame({"a": [1], "b": [0.5]}))


def test_a_string_keeps_its_last_nul_or_is_refused(fast):
    for x in ("a\0", np.str_("a\0"), np.bytes_(b"a\0"), ["a\0", "b"], [[b"a\0"]]):
        with pytest.raises(TypeError, match="ends in a NUL"):
            fast.allgather(x)
    with pytest.raises(TypeError, match="ends in a NUL"):
        fast.bcast(["a\0"])
    assert fast.bcast("a\0") == "a\0"
    assert fast.allgather("a\0b").tolist() == ["a\0b"] * 3
    assert fast.allgather(b"\0").tolist() == [0] * 3


def test_a_table_is_no_sequence_of_objects(fast):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([list("abc")] * 3, index=[2, 1, 0])
    for call in (fast.alltoall_object, fast.scatter_object):
        with pytest.raises(TypeError, match="DataFrame would give only its keys"):
            call(frame)
    assert fast.scatter_object(pd.Series(list("abc"), [2, 1, 0])) == "abc"[fast.rank]


def test_undefined_is_no_color(fast):
    part = fast.split(MPI.UNDEFINED if fast.rank == 1 else 0)
    if fast.rank == 1:
        assert part is None
    else:
        with part:
            assert part.allreduce(fast.rank) == 2


def test_parts_for_each_rank_in_the_wrong_form(fast):
    for call in (fast.alltoall_object, fast.scatter_object):
        with pytest.raises(TypeError, match=r"only its keys.*alltoall_object with a list"):
            call({rank: f"to {rank}" for rank in range(3)})
    for call in (fast.alltoall, fast.scatter):
        with pytest.raises(TypeError, match=r"counts=.*alltoall_object"):
            call([np.ones(rank + 1) for rank in range(3)])
    assert fast.allreduce(1) == 3


@pytest.mark.parametrize("kind", "US")
@pytest.mark.parametrize("algorithms", [None, "gather=binomial,allgather=bruck,alltoall=bruck"])
def test_strings_of_different_widths_are_concatenated(anyway, kind, algorithms):
    comm = anyway(algorithms=algorithms)
    for rows in (3, 30_000):
        numbers = zip(everyone(comm, (rows, 4), int), (2, 5, 1), strict=True)
        xs = [(x * 10 ** (width - 1)).astype(f"{kind}{width}") for x, width in numbers]
        x = xs[comm.rank]
        for axis in (0, 1):
            whole = np.concatenate(xs, axis)
            same(comm.allgather(x, axis=axis), whole)
            same(comm.allgather(x, axis=axis, out=np.empty_like(whole)), whole)
            same(comm.igather(x, 2, axis=axis).wait(), whole if comm.rank == 2 else None)
            for join in (0, 1):
                parts = [np.array_split(each, 3, axis)[comm.rank] for each in xs]
                same(comm.alltoall(x, axis=axis, join_axis=join), np.concatenate(parts, join))
    same(comm.allgather([["a"], [], ["bcd"]][comm.rank]), ["a", "bcd"])
    for call in (comm.allgather, comm.alltoall):
        mismatches(comm, functools.partial(call, np.array(["a"] * 3, "U" if comm.rank else "S")))


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_an_empty_list_fits_any_axis(anyway, axis):
    comm = anyway()
    xs = everyone(comm, (2, 3, 4), "f4")
    for empty in range(3):
        x = [] if comm.rank == empty else xs[comm.rank]
        whole = np.concatenate(xs[:empty] + xs[empty + 1 :], axis)
        same(comm.allgather(x, axis=axis), whole)
        same(comm.gather(x, 1, axis=axis), whole if comm.rank == 1 else None)
    same(comm.allgather([], axis=axis), [])
    cube = np.ones((2, 2, 2))
    for x in (cube, cube if comm.rank else []):
        other = functools.partial(comm.allgather, x, axis=axis if comm.rank else 0)
        with pytest.raises((pycoll.MismatchError, pycoll.PeerError), match="axis="), comm.guard():
            other()
