"""Arguments that are easy to misread. The right answer is plain mpi4py's."""

import array
import ctypes
import marshal
import operator
import pickle
import sys

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.exporters import BFLOAT, FLOAT, OldTensor, Tensor
from tests.pycoll._adapters.object_calls import describe
from tests.pycoll._adapters.spellings import VERSIONED_DLPACK
from tests.support import everyone, oracle, same, values

# Blocks in the send and the receive buffer, where 0 is one for each rank.
BLOCKS = {
    "Gather": (1, 0),
    "Gatherv": (1, 0),
    "Scatter": (0, 1),
    "Scatterv": (0, 1),
    "Allgather": (1, 0),
    "Allgatherv": (1, 0),
    "Alltoall": (0, 0),
    "Alltoallv": (0, 0),
    "Reduce": (1, 1),
    "Allreduce": (1, 1),
    "Scan": (1, 1),
    "Exscan": (1, 1),
    "Reduce_scatter": (0, 1),
    "Reduce_scatter_block": (0, 1),
}
MOVES, REDUCTIONS = list(BLOCKS)[:8], list(BLOCKS)[8:]


@pytest.fixture
def new(monkeypatch):
    """Makes accelerated communicators that have yet to make a call."""
    monkeypatch.setenv("PYCOLL_TIMEOUT", "10")
    made = []

    def new():
        made.append(pycoll.accelerate(MPI.COMM_WORLD.Dup()))
        return made[-1]

    yield new
    for comm in made:
        comm.Free()


@pytest.fixture
def agree(new):
    """Runs a generator on a plain and an accelerated communicator, and compares what it yields."""

    def agree(calls):
        plain = MPI.COMM_WORLD.Dup()
        expected, found = ([describe(x) for x in calls(comm)] for comm in (plain, new()))
        plain.Free()
        assert found == expected

    return agree


def buffers(comm, name, dtype="f8", count=4):
    sent, received = (count * (blocks or comm.size) for blocks in BLOCKS[name])
    return values(comm.rank, sent, dtype), values(comm.rank, received, dtype, seed=1)


def every_call(comm, spell, dtype, names=BLOCKS, spell_out=None):
    for name in names:
        x, out = buffers(comm, name, dtype)
        getattr(comm, name)(spell(x), (spell_out or spell)(out))
        yield name, x, out
    x = values(comm.rank, 4, dtype)
    comm.Bcast((spell if comm.rank == 1 else spell_out or spell)(x), 1)
    yield "Bcast", x


def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return type(error)
    return None


def mainstream_calls_work(comm):
    x, out = values(comm.rank, 5), np.empty(5)
    comm.Allreduce(x, out)
    same(out, sum(everyone(comm, 5)))
    comm.Bcast(x, 1)
    same(x, values(1, 5))
    assert comm.allgather(comm.rank) == list(range(comm.size))


# Datatypes that are as long as one of NumPy's, and are something else.


def binary128(whole_numbers):
    """Of positive doubles: a longer exponent, and the same fraction followed by zeros."""
    bits = np.asarray(whole_numbers, "f8").view("u8").tolist()
    wide = [((b >> 52) - 1023 + 16383 << 112) | (b % 2**52 << 60) for b in bits]
    return np.frombuffer(b"".join(b.to_bytes(16, sys.byteorder) for b in wide), "u1").copy()


def bfloat16(whole_numbers):
    return (np.asarray(whole_numbers, "f4").view("u4") >> 16).astype("u2").view("u1")


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("REAL16", binary128),
        ("COMPLEX32", binary128),
        ("BFLOAT16_T", bfloat16),
        ("REAL2", lambda x: np.asarray(x, "f2").view("u1")),
        ("LOGICAL", lambda x: (np.asarray(x) > 4).astype("i4").view("u1")),
        ("CHAR", lambda x: (np.asarray(x) - 4).astype("i1").view("u1")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_datatype_is_folded_as_what_it_is(agree, name, encode):
    datatype = getattr(MPI, name, None)
    if not datatype or not datatype.size:
        pytest.skip(f"this MPI has no {name}")
    zeros = [np.zeros(datatype.size, "u1"), datatype]
    ops = [
        op
        for op in (MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN, MPI.LAND, MPI.LXOR)
        if not raised(MPI.COMM_SELF.Allreduce, MPI.IN_PLACE, zeros, op)
    ]
    if not ops:
        pytest.skip(f"this MPI cannot fold {name}")

    def calls(comm):
        for op in ops:
            for call in REDUCTIONS:
                x, out = (encode(items + 1.5) for items in buffers(comm, call))
                getattr(comm, call)([x, datatype], [out, datatype], op=op)
                yield call, out

    agree(calls)


@pytest.mark.ranks(3)
def test_ranks_may_name_the_same_bytes_differently(agree):
    """The standard wants equal names, but programs mix them, and MPIs do not mind."""

    def calls(comm):
        synonym = [MPI.LONG, MPI.INT64_T, MPI.LONG_LONG][comm.rank]
        yield from every_call(comm, lambda x: [x, synonym], "i8")
        other = [MPI.BYTE, MPI.DOUBLE, MPI.FLOAT][comm.rank]
        yield from every_call(comm, lambda x: [x, other], "f8", MOVES)
        yield from every_call(comm, lambda x: x, "f8", MOVES, lambda x: [x, MPI.BYTE])

    agree(calls)


# Byte order.


@pytest.mark.ranks(3)
@pytest.mark.parametrize("code", ["f8", "i4", "u2", "c16"])
def test_the_other_byte_order_is_refused(new, code):
    comm, swapped = new(), np.dtype(code).newbyteorder()
    assert raised(comm.Bcast, np.ones(4, swapped)) is BufferError
    for name in BLOCKS:
        x, out = buffers(comm, name, code)
        before = out.copy()
        for spell in (lambda a: a, lambda a: [a, None], memoryview):
            if not name.startswith("Scatter"):
                assert raised(getattr(comm, name), spell(x.astype(swapped)), out) is BufferError
            if not name.startswith("Gather") and name != "Reduce":
                assert raised(getattr(comm, name), x, spell(out.astype(swapped))) is BufferError
        same(out, before)
    mainstream_calls_work(comm)


@pytest.mark.ranks(3)
def test_the_other_byte_order_is_just_bytes_once_a_datatype_is_named(agree):
    swapped = np.dtype("f8").newbyteorder()
    agree(lambda comm: every_call(comm, lambda x: [x.view(swapped), MPI.DOUBLE], "f8"))


# A first call that is refused.


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", ["Bcast", *BLOCKS, "allgather", "allreduce", "alltoall"])
def test_a_refused_first_call_leaves_nobody_waiting(new, name):
    comm, strided = new(), np.arange(12)[::2]
    arguments = {"Bcast": [strided]}.get(name, [strided, strided])
    if name.islower():
        arguments = [[memoryview(strided)] * comm.size]
    expected = raised(getattr(MPI.COMM_WORLD, name), *arguments)
    assert expected in (BufferError, TypeError)
    assert raised(getattr(comm, name), *arguments) is expected
    # MPI's own call, which a rank that is still setting pycoll up would never reach.
    MPI.COMM_WORLD.Barrier()
    mainstream_calls_work(comm)


@pytest.mark.ranks(3)
def test_a_call_that_one_rank_has_to_repeat(new):
    comm = new()
    for _ in range(2):  # before the communicator's first call, and after it
        if comm.rank == 1:
            assert raised(comm.Allreduce, np.arange(6.0)[::2], np.empty(3)) is BufferError
            assert raised(comm.Bcast, [np.ones(3), "z"], 1) is KeyError
        mainstream_calls_work(comm)


# Other libraries' buffers.


def with_byte_order(x):
    """As h5py's arrays are: the format is "<d", where NumPy's own have "d"."""
    marked = x.view(x.dtype.newbyteorder().newbyteorder())
    assert memoryview(marked).format[0] in "<>"
    return marked


def as_ctypes(x):
    return (np.ctypeslib.as_ctypes_type(x.dtype) * len(x)).from_buffer(x)


def as_ctypes_rows(x):
    return (np.ctypeslib.as_ctypes_type(x.dtype) * 2 * (len(x) // 2)).from_buffer(x)


def read_only(x):
    x = x.view()
    x.flags.writeable = False
    return x


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "u2"])
@pytest.mark.parametrize("spell", [with_byte_order, as_ctypes, as_ctypes_rows, Tensor, OldTensor])
def test_a_buffers_own_format_gives_the_datatype(agree, spell, dtype):
    agree(lambda comm: every_call(comm, spell if comm.rank else np.asarray, dtype))


@pytest.mark.ranks(3)
def test_a_ctypes_scalar(new):
    comm = new()
    total, number = ctypes.c_double(), ctypes.c_int(comm.rank)
    comm.Allreduce(ctypes.c_double(comm.rank + 0.5), total)
    comm.Bcast(number, 2)
    assert (total.value, number.value) == (4.5, 2)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("tensor", [Tensor, OldTensor])
@pytest.mark.parametrize(
    ("dtype", "claimed"),
    [("u2", (BFLOAT, 16, 1)), ("u1", (10, 8, 1)), ("u8", (FLOAT, 16, 4)), ("c8", (FLOAT, 32, 2))],
    ids=["bfloat16", "float8", "four-lanes", "two-lanes"],
)
def test_tensors_of_types_that_numpy_lacks(agree, tensor, dtype, claimed):
    def calls(comm):
        yield from every_call(comm, lambda x: tensor(x, claimed), dtype, MOVES)
        x, out = buffers(comm, "Allreduce", dtype)
        op = MPI.SUM if dtype == "c8" else MPI.BOR
        comm.Allreduce(tensor(x, claimed), tensor(out, claimed), op)
        yield out

    agree(calls)


@pytest.mark.ranks(3)
@pytest.mark.skipif(not VERSIONED_DLPACK, reason="this NumPy exports no read-only tensor")
def test_a_read_only_tensor_is_an_input_but_no_output(agree):
    def calls(comm):
        yield from every_call(comm, lambda x: Tensor(read_only(x)), "f8", spell_out=Tensor)
        yield raised(comm.Allreduce, np.ones(3), Tensor(read_only(np.ones(3))))

    agree(calls)


@pytest.mark.ranks(3)
def test_no_buffer_is_held_after_its_call(new):
    comm = new()
    for _ in range(3):
        x, out, plain = bytearray(24), array.array("d", [0] * 3), np.ones(3)
        before = sys.getrefcount(plain)
        comm.Allreduce([x, MPI.DOUBLE], out)
        comm.Allreduce(MPI.IN_PLACE, plain)
        comm.Bcast(Tensor(plain))
        comm.Allgatherv(x[:8], [plain, MPI.BYTE])
        assert raised(comm.Allreduce, [x, MPI.INT], out) is ValueError
        assert raised(comm.Allreduce, [x, "z"], Tensor(plain)) is KeyError
        x.clear()  # BufferError, if it is still exported
        out.pop()
        assert sys.getrefcount(plain) == before


@pytest.mark.ranks(3)
def test_arguments_that_change_between_calls_are_read_again(agree):
    def calls(comm):
        x, out = values(comm.rank, 6), np.zeros(18)
        counts, places = [1, 2, 3], np.array([0, 6, 12])
        sent, received = [x, 0, MPI.DOUBLE], [out, counts, places, MPI.DOUBLE]
        for step in range(9):
            if step % 3 == 2:
                counts.reverse()
                places[:] = np.roll(places, 1)
            x += 1
            sent[1] = counts[comm.rank]
            comm.Allgatherv(sent, received)
            yield out.copy()
        grown = bytearray()
        for step in range(4):
            grown.extend(bytes([comm.rank + step]) * 1000 * step)
            comm.Allreduce(MPI.IN_PLACE, grown, MPI.MAX)
            yield bytes(grown)
        for stride in (1, 2, 3):  # MPI gives a freed datatype's handle to the next one
            datatype = MPI.DOUBLE.Create_vector(2, 1, stride).Commit()
            comm.Bcast([x := values(comm.rank, 6), 1, datatype])
            datatype.Free()
            yield x

    agree(calls)


# IN_PLACE.


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "spelling",
    [
        "None",
        "[MPI.IN_PLACE, 0, MPI.DOUBLE]",
        "[MPI.IN_PLACE, 4, MPI.DOUBLE]",
        "(MPI.IN_PLACE, MPI.DOUBLE)",
        "[MPI.IN_PLACE, None, 'd']",
        "[MPI.IN_PLACE, 0, 0, MPI.DATATYPE_NULL]",
        "[MPI.IN_PLACE, 0]",
    ],
)
def test_in_place_in_each_spelling(agree, spelling):
    def calls(comm):
        in_place = eval(spelling, {"MPI": MPI})
        for name in BLOCKS:
            x, out = buffers(comm, name)
            arguments = [in_place, out]
            if name.startswith("Scatter"):
                arguments = [x, in_place] if comm.rank == 0 else [None, out]
            elif name in ("Gather", "Gatherv", "Reduce") and comm.rank:
                arguments = [x, None]
            elif name.startswith("Reduce_scatter"):
                arguments = [in_place, [x, 4]] if "block" in name else [in_place, x, [4] * 3]
                out = x[:4]
            getattr(comm, name)(*arguments)
            yield name, out

    agree(calls)


# Counts that do not match.


@pytest.mark.ranks(2)
@pytest.mark.parametrize("spell", [np.asarray, lambda x: [x, MPI.DOUBLE]], ids=["bare", "list"])
@pytest.mark.parametrize(
    ("name", "sent", "received"),
    [
        ("Allgather", (1, 3), (4, 4)),
        ("Allgather", (0, 4), (4, 4)),
        ("Allgatherv", (1, 3), (4, 4)),
        ("Gather", (1, 3), (4, 4)),
        ("Gatherv", (1, 3), (4, 4)),
        ("Alltoall", (2, 6), (4, 4)),
        ("Alltoallv", (2, 6), (4, 4)),
        ("Scatter", (4, 4), (2, 1)),
        ("Scatterv", (4, 4), (2, 1)),
        ("Allreduce", (1, 3), (1, 3)),
        ("Reduce_scatter_block", (2, 6), (1, 3)),
    ],
    ids=str,
)
def test_counts_that_mpi_forbids_are_an_error(new, spell, name, sent, received):
    comm = new()
    x, out = np.ones(sent[comm.rank]), np.zeros(received[comm.rank])
    error = raised(getattr(comm, name), spell(x), spell(out))
    errors = [error for error in MPI.COMM_WORLD.allgather(error) if error]
    assert errors and all(issubclass(error, pycoll.Error | ValueError) for error in errors)
    assert pycoll.CollectiveTimeoutError not in errors


@pytest.mark.ranks(3)
@pytest.mark.parametrize("spell", [np.asarray, lambda x: [x, len(x), "d"]], ids=["bare", "list"])
@pytest.mark.parametrize("length", [2, 20_000])
def test_scatterv_fills_the_start_of_a_longer_buffer(new, spell, length):
    """Open MPI allows it, and so there are programs that do it."""
    comm, counts = new(), [length, 0, length + 1]
    whole, first = values(1, sum(counts)), sum(counts[: comm.rank])
    expected = np.full(2 * length + 3, -1.0)
    out = expected.copy()
    expected[: counts[comm.rank]] = whole[first:][: counts[comm.rank]]
    comm.Scatterv([whole, counts] if comm.rank == 1 else None, spell(out), 1)
    same(out, expected)
    mainstream_calls_work(comm)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("root", [3, -7])
def test_a_root_out_of_range_is_mpis_error(new, root):
    comm = new()
    calls = [("Bcast", [np.ones(2)]), ("bcast", [1]), ("gather", [1]), ("scatter", [None])]
    calls += [(name, buffers(comm, name)) for name in [*MOVES[:4], "Reduce"]]
    for name, arguments in [*calls, ("reduce", [1])]:
        with pytest.raises(MPI.Exception) as caught:
            getattr(comm, name)(*arguments, root=root)
        assert caught.value.Get_error_class() == MPI.ERR_ROOT
    mainstream_calls_work(comm)


# Pickles.


def object_calls(comm, item):
    yield comm.bcast(item, 1), comm.gather(item, 2), comm.allgather(item)
    yield comm.scatter([item] * 3), comm.alltoall([item] * 3)
    for call in (comm.allreduce, comm.reduce, comm.scan, comm.exscan):
        yield call(item)


@pytest.fixture
def serializer():
    yield MPI.pickle.__init__
    MPI.pickle.__init__()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("item", [1, 0.5, [1, "a"], np.arange(3.0)], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("way", ["marshal", "protocol 2", "rounding"])
def test_objects_go_through_mpi4pys_serializer(agree, serializer, way, item):
    if way == "marshal":  # it turns an array into bytes
        serializer(marshal.dumps, marshal.loads)
    elif way == "protocol 2":  # it makes a read-only array writable
        serializer(protocol=2)
        item = read_only(item) if isinstance(item, np.ndarray) else item
    else:
        serializer(loads=lambda data: np.round(x) if type(x := pickle.loads(data)) is float else x)
    agree(lambda comm: object_calls(comm, item * (comm.rank + 1) if comm.rank else item))


@pytest.mark.ranks(3)
def test_the_serializer_may_change_after_the_first_call(agree, serializer):
    def calls(comm):
        for arguments in [(), (marshal.dumps, marshal.loads), ()]:
            serializer(*arguments)
            yield from object_calls(comm, np.arange(3.0) + comm.rank)

    agree(calls)


@pytest.mark.ranks(3)
def test_an_op_may_change_its_operand_but_never_the_input(new):
    comm = new()
    for item, total in [([comm.rank], [0, 1, 2]), (np.full(2, comm.rank), np.full(2, 3))]:
        before = describe(item)
        assert describe(comm.allreduce(item, operator.iadd)) == describe(total)
        assert describe(comm.reduce(item, operator.iadd, 1)) == describe(
            total if comm.rank == 1 else None
        )
        assert describe(item) == before


# What must not be left to MPI.


@pytest.mark.ranks(3)
def test_mainstream_calls_are_on_pycoll_from_the_first(new):
    comm = new()
    for count, name in enumerate(BLOCKS, 1):
        x, out = buffers(comm, name, count=100)
        getattr(comm, name)(x, out)
        assert comm.stats() == {"accelerated": count, "delegated": 0, "delegated_by_call": {}}
    comm.Barrier()
    comm.Bcast([x := values(comm.rank, (4, 5)), MPI.DOUBLE])
    comm.Allreduce(MPI.IN_PLACE, [y := values(comm.rank, 3, "i4"), 3, MPI.INT], op=MPI.MAX)
    same(x, values(0, (4, 5)))
    same(y, oracle("allreduce", everyone(comm, 3, "i4"), comm.rank, function=np.maximum))
    assert (comm.allreduce(0.5), comm.bcast(comm.rank), comm.allgather(1)) == (1.5, 0, [1] * 3)
    assert (comm.stats()["accelerated"], comm.stats()["delegated"]) == (len(BLOCKS) + 6, 0)
