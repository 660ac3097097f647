"""Inputs that could give a wrong answer in silence. test_two_hosts.py runs these too."""

import functools
import os
from collections import Counter, deque

import ml_dtypes
import numpy as np
import pytest

import pycoll
from tests.pycoll._adapters.exporters import BFLOAT, OldTensor, Tensor
from tests.support import same

pytestmark = [pytest.mark.ranks(3), *[pytest.mark.mpi] * bool(os.environ.get("REAL_HOSTS"))]


def mismatches(comm, call, *shown):
    __tracebackhide__ = True
    with pytest.raises(pycoll.MismatchError) as caught, comm.guard():
        call()
    assert all(words in str(caught.value) for words in shown), caught.value


@pytest.mark.ranks(1, 3)
def test_an_initial_value_leaves_nothing_behind_for_the_next_call(comm):
    comm.exscan(np.ones(18, "i4"), "max", initial=np.array(1, "i4"))
    x = np.array([0, 1, 2, 0, 3], "c8")
    same(comm.allreduce(x, "all"), x != 0)


@pytest.mark.ranks(1, 3)
def test_a_number_that_is_given_again_as_initial_is_converted_for_each_call(comm):
    for initial in (300, 0.0, -0.0, 300):
        for dtype, length in [("f8", 2), ("f8", 2), ("f8", 3), ("i2", 3), ("f4", 2)]:
            found = comm.exscan(np.full(length, 7, dtype), "prod", initial=initial)
            expected = np.full(length, initial * 7**comm.rank, dtype)
            assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())
            found[...] = 1
    with pytest.raises(ValueError, match="does not fit int8"):
        comm.exscan(np.ones(2, "i1"), "prod", initial=initial)


def test_ops_that_differ_only_deep_inside(anyway):
    comm = anyway()
    for ops in (
        [
            lambda a, b: np.array([v + 1 for v in a + b]),
            lambda a, b: np.array([v + 2 for v in a + b]),
        ],
        [lambda a, b: a + b * max((1, 2)), lambda a, b: a + b * max((1, 3))],
        [lambda a, b: a + b * (2 in {1, 2}), lambda a, b: a + b * (2 in {1, 3})],
    ):
        mismatches(comm, lambda ops=ops: comm.allreduce(np.ones(2), ops[comm.rank == 1]))


def draw(rng, count, dtype):
    parts = rng.normal(size=2 * count if dtype.kind == "c" else count).astype(np.finfo(dtype).dtype)
    if count > 1:  # NaNs of several payloads and signs, and both zeros
        bits = parts.view(f"u{parts.itemsize}")
        odd = rng.random(len(parts)) < 0.3
        parts[odd] = rng.choice([np.nan, -np.nan, 0.0, -0.0], odd.sum())
        bits[np.isnan(parts)] |= rng.integers(0, 100, np.isnan(parts).sum()).astype(bits.dtype)
    return parts.view(dtype)


@pytest.mark.parametrize("algorithm", [None, "recursive_doubling"])
def test_ranks_get_the_same_bits_whatever_their_hooks_and_layouts(anyway, algorithm):
    comm = anyway(algorithms=algorithm and {"allreduce": algorithm})
    rng, results = np.random.default_rng(comm.rank), {}
    if comm.rank == 1:
        comm.on_task(id)
    for dtype in map(np.dtype, ("c16", "c8", "f8", "f4", "f2")):
        for op in ("prod", "sum", "max", np.fmin):
            for turn, count in enumerate([1] * 12 + [2, 3, 17, 1025]):
                x = draw(rng, count, dtype)
                outs = [x, None, np.empty(2 * count, dtype)[::2]]
                out = outs[0 if turn < 4 else (comm.rank + turn) % 3]
                results[dtype.name, str(op), turn] = comm.allreduce(x, op, out=out).tobytes()
    first = comm.bcast_object(results)
    assert not comm.allreduce_object([key for key in results if results[key] != first[key]])


def quantities(library):
    """What gives values a unit."""
    if library == "astropy":
        return pytest.importorskip("astropy.units").Quantity
    if library == "unyt":
        return pytest.importorskip("unyt").unyt_array
    return pytest.importorskip("pint").get_application_registry().Quantity


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("library", ["astropy", "pint", "unyt"])
def test_units_must_agree(anyway, library):
    comm, quantity = anyway(), quantities(library)
    ours, metres = quantity(np.ones(3), "km" if comm.rank else "m"), quantity(np.ones(3), "m")
    for _ in range(2):  # the second time, bare arrays of this shape have left a bound plan
        mismatches(comm, lambda: comm.allreduce(ours), "with unit m", "with unit k")
        same(comm.allreduce(np.ones(3)), [3.0] * 3)
    mismatches(comm, lambda: comm.allreduce(metres if comm.rank else np.ones(3)))
    mismatches(comm, lambda: comm.allreduce([ours, ours]))
    same(comm.allreduce(metres), [3.0] * 3)
    same(comm.allreduce([metres]), [[3.0] * 3])
    with pytest.raises(TypeError, match="mixes items with unit"):
        comm.allreduce([metres, quantity(np.ones(3), "km")])
    with pytest.raises(ValueError, match="out has unit k"):
        comm.allreduce(metres, out=quantity(np.ones(3), "km"))
    with pytest.raises(ValueError, match="initial has unit k"):
        comm.exscan(metres, initial=quantity(np.ones(3), "km"))


def test_every_call_that_combines_compares_units(anyway):
    comm = anyway()
    x = quantities("astropy")(np.ones(3), "km" if comm.rank else "m")
    names = "reduce scan exscan reduce_scatter gather allgather alltoall cumsum argmin halo"
    for name in names.split():
        mismatches(comm, lambda name=name: getattr(comm, name)(x), name, "unit km")


def test_labels_must_agree(anyway):
    pd, xr, comm = pytest.importorskip("pandas"), pytest.importorskip("xarray"), anyway()
    order = ["a", "b"] if comm.rank else ["b", "a"]
    square = np.arange(4.0).reshape(2, 2)
    mismatches(comm, lambda: comm.allreduce(pd.Series([1, 2], order)), "[a, b]", "[b, a]")
    mismatches(comm, lambda: comm.allgather(pd.DataFrame(square, columns=order)), "on axis 1")
    mismatches(comm, lambda: comm.allreduce(xr.DataArray(square, dims=order)), "dims b, a")
    mismatches(comm, lambda: comm.allreduce(xr.DataArray([1, 2], {"x": order})), "[b, a]")
    mismatches(comm, lambda: comm.allreduce(xr.DataArray([1], attrs={"units": order[0]})))
    long = pd.Series(1, [*range(999), 1000 + comm.rank])
    mismatches(comm, lambda: comm.allreduce(long))

    same(comm.allreduce(xr.DataArray(square, dims=["a", "b"])), 3 * square)
    same(comm.allreduce(pd.Series([1, 2]) if comm.rank else [1, 2]), [3, 6])
    rows = pd.DataFrame({"unit": [comm.rank], "mask": [1]}, index=[f"row {comm.rank}"])
    same(comm.allgather(rows), [[0, 1], [1, 1], [2, 1]])


def test_values_that_would_change_are_refused(anyway):
    pd, comm = pytest.importorskip("pandas"), anyway()
    masked, large = np.ma.array([1, 99], mask=[0, 1]), 2**53 + 1
    other = pytest.importorskip("astropy.utils.masked").Masked(np.ones(2), mask=[0, 1])
    for x in ([masked, masked], [[masked]], [1, np.ma.masked], other):
        with pytest.raises(TypeError, match=r"masked array.*filled"):
            comm.allreduce(x)
    frame = pd.DataFrame({"id": [large], "mass": [0.5]})
    mixed = [[1, "a"], [b"a", "b"], [0.5, large], [np.array([large]), np.ones(1)], [2**63 + 1, -1]]
    for x in (*mixed, frame):
        with pytest.raises(TypeError, match=r"mixes types.*_object call"):
            comm.bcast(x)
    same(comm.allreduce([masked.filled(0)]), [[3, 0]])
    same(comm.bcast(frame.assign(id=2**60)), [[2.0**60, 0.5]])
    for x in ([large, 1], ["a", "bc"], [b"a"], [1, 0.5, 1e300, True], [2**60, 0.5]):
        same(comm.bcast(x), x)


@pytest.mark.parametrize("exporter", [Tensor, OldTensor])
def test_dlpack_tensors_are_written_in_place(anyway, exporter):
    comm, x, half = anyway(), np.ones(5), np.full(5, 1.5, ml_dtypes.bfloat16)
    for tensor in (exporter(x), exporter(half.view(np.uint16), (BFLOAT, 16, 1))):
        assert comm.allreduce(tensor, out=tensor) is tensor
    same(x, [3.0] * 5)
    same(half, np.full(5, 4.5, half.dtype))
    x.flags.writeable = False
    with pytest.raises((ValueError, BufferError), match=r"read-?only"):
        comm.allreduce(np.ones(5), out=exporter(x))


def test_strings_of_any_lengths_are_gathered(anyway):
    comm = anyway()
    same(comm.allgather(f"n{9 + comm.rank}"), ["n9", "n10", "n11"])


@pytest.mark.parametrize("empty", [[0], [1], [0, 2], [0, 1, 2]], ids=str)
def test_an_empty_list_fits_any_dtype_and_shape(anyway, empty):
    comm = anyway()
    parts = [np.array([7]), np.arange(24, dtype="f4").reshape(2, 3, 4), np.array(["n9", "n10"])]
    parts += [np.array([3], "M8[ns]"), np.arange(200_000, dtype="u2").reshape(-1, 2)]
    for part in parts:
        x, others = [] if comm.rank in empty else part, 3 - len(empty)
        expected = np.concatenate([part] * others) if others else []
        same(comm.allgather(x), expected)
        same(comm.igather(x, root=1).wait(), expected if comm.rank == 1 else None)


def test_an_empty_list_hides_no_mismatch(anyway):
    comm = anyway()
    for parts, shown in (
        ([[], [7], [7.0]], ["int64[*]", "float64[*]"]),
        ([np.ones((1, 2, 3)), [], np.ones((1, 3, 2))], ["[*, 2, 3]", "[*, 3, 2]"]),
        ([np.ones(0), [7], [7]], ["int64[*]", "float64[*]"]),
    ):
        for call in (comm.allgather, comm.gather):
            mismatches(comm, functools.partial(call, parts[comm.rank]), *shown)
    with anyway(check="strict") as strict, pytest.raises(pycoll.MismatchError):
        strict.gather([1] if comm.rank else [1.0])


def test_advice_can_be_followed(anyway):
    comm = anyway()
    with pytest.raises(TypeError, match="the root gave no input"):
        comm.scatter(None)
    with pytest.raises(TypeError, match="allreduce_object"):
        comm.allreduce(Counter(a=1))
    assert comm.allreduce_object(Counter(a=1)) == Counter(a=3)
    with pytest.raises(pycoll.PeerError if comm.rank else TypeError, match="holds Python objects"):
        comm.scatter(None if comm.rank else [{}] * 3)


def test_parts_of_a_table_and_labels_in_other_forms(anyway):
    import pandas as pd

    comm, column = anyway(), pd.Series(np.arange(6.0))
    parts = [column[2 * rank : 2 * rank + 2] for rank in range(3)]
    same(comm.scatter(parts), [parts[comm.rank]])
    same(comm.alltoall(parts), [parts[comm.rank]] * 3)
    same(comm.allreduce(parts), 3 * np.array(parts))
    mismatches(comm, lambda: comm.allreduce(parts[::-1] if comm.rank else parts))
    days = np.array(["2020-01-01", "2020-01-02"], "M8[s]" if comm.rank else "M8[ns]")
    for index in (days, [1, 2] if comm.rank else [1.0, 2.0]):
        same(comm.allreduce(pd.Series([1.0, 2.0], index)), [3.0, 6.0])
    wide = pd.DataFrame({"id": [2**53 + 1], "mass": [0.5]})
    for x in ([wide], deque([1, "a"]), deque([np.ma.masked_equal([1, 2], 2)])):
        with pytest.raises(TypeError, match=r"mixes types|masked"):
            comm.allgather(x)
