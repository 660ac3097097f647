"""Drawn trees of derived datatypes, in every call that moves data, against plain mpi4py."""

import contextlib

import numpy as np
import pytest

import pycoll
from pycoll._adapters.mpi4py import decoding
from pycoll.transport.mpi.library import MPI

KINDS = "contiguous vector hvector indexed hindexed block struct subarray darray resized dup"


def draw_tree(rng, depth, made):
    """A datatype of floats whose items lie apart, even where several follow each other."""
    if not depth:
        return MPI.FLOAT
    inner = draw_tree(rng, depth - 1, made)
    kind, extent = rng.choice(KINDS.split()), inner.extent
    count, length = int(rng.integers(1, 7)), int(rng.integers(1, 4))
    lengths = rng.integers(0, length + 1, count).tolist()
    lengths[rng.integers(count)] = length
    places = (rng.permutation(count + 1)[:count] - 1) * length
    stride = (length + int(rng.integers(2))) * int(rng.choice([1, 1, -1]))
    sizes, order = rng.integers(2, 6, rng.integers(1, 4)), (MPI.ORDER_C, MPI.ORDER_F)[count % 2]
    match kind:
        case "contiguous":
            tree = inner.Create_contiguous(count)
        case "vector":
            tree = inner.Create_vector(count, length, stride)
        case "hvector":
            tree = inner.Create_hvector(count, length, stride * (extent + 4))
        case "indexed":
            tree = inner.Create_indexed(lengths, places)
        case "hindexed":
            tree = inner.Create_hindexed(lengths, places * (extent + 4))
        case "block":
            tree = inner.Create_indexed_block(length, places)
        case "struct":
            other = draw_tree(rng, depth - 1, made)
            gap = inner.lb + length * extent - other.lb + 4 * int(rng.integers(2))
            tree = MPI.Datatype.Create_struct([2, length], [gap, 0], [other, inner])
        case "subarray":
            parts = rng.integers(1, sizes + 1)
            tree = inner.Create_subarray(sizes, parts, rng.integers(0, sizes - parts + 1), order)
        case "darray":
            grid = rng.integers(1, 3, len(sizes))
            ways = [(MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC)[rng.integers(2)] for _ in grid]
            dargs = [
                2 if way == MPI.DISTRIBUTE_CYCLIC else MPI.DISTRIBUTE_DFLT_DARG for way in ways
            ]
            ranks = int(grid.prod())
            tree = inner.Create_darray(
                ranks, rng.integers(ranks), sizes + 1, ways, dargs, grid, order
            )
        case "resized":
            tree = inner.Create_resized(inner.lb, extent + 8)
        case _:
            tree = inner.Dup()
    made.append(tree)
    start, span = tree.Get_true_extent()
    if not tree.lb <= start <= start + span <= tree.ub:
        made.append(tree := tree.Create_resized(start, span))
    return tree


@contextlib.contextmanager
def drawn_type(rng):
    made = []
    yield draw_tree(rng, int(rng.integers(1, 4)), made).Commit()
    for datatype in made:
        datatype.Free()


class Memory:
    """Room for some items, with a margin on both sides."""

    def __init__(self, rng, datatype, count):
        self.start = 64 + max(-datatype.lb, 0)
        self.whole = rng.integers(
            0, 256, self.start + abs(datatype.lb) + count * datatype.extent + 64, "u1"
        )
        self.before = self.whole.copy()
        self.buffer = self.whole[self.start :]


def compare(accelerated, memories, method, *arguments):
    """Every byte is as after MPI's own call, those outside the type maps too."""
    results = []
    for comm in (MPI.COMM_WORLD, accelerated):
        for memory in memories:
            memory.whole[:] = memory.before
        getattr(comm, method)(*arguments)
        results.append([memory.whole.copy() for memory in memories])
    assert all(map(np.array_equal, *results)), method


def check_calls(comm, datatype, rng, own):
    rank, size, root = comm.rank, comm.size, int(rng.integers(comm.size))
    count = max(int(rng.choice([0, 8000, 300_000])) // datatype.size, 2)
    floats = count * datatype.size // 4

    def spec(blocks):
        """Ranks may describe the same floats in different ways."""
        kind, length = (MPI.FLOAT, floats) if own.random() < 0.3 else (datatype, count)
        memory = Memory(own, kind, blocks * length)
        return memory, [memory.buffer, length, kind]

    def vector(counts):
        starts = own.permutation(size) * (count + 1)
        memory = Memory(own, datatype, size * (count + 1))
        return memory, [memory.buffer, counts, starts, datatype]

    (one, single), (other, second), (many, blocks), (more, others) = map(spec, (1, 1, size, size))
    memories = [one, other, many, more]
    in_place = MPI.IN_PLACE if rank == root else None
    for method, *arguments in [
        ("Bcast", single, root),
        ("Bcast", single, root),
        ("Scatter", blocks, second, root),
        ("Scatter", blocks, in_place or second, root),
        ("Gather", single, blocks, root),
        ("Gather", in_place or single, blocks, root),
        ("Allgather", single, blocks),
        ("Allgather", MPI.IN_PLACE, blocks),
        ("Alltoall", blocks, others),
        ("Alltoall", MPI.IN_PLACE, blocks),
    ]:
        compare(comm, memories, method, *arguments)
    table = rng.integers(0, count + 1, (size, size)) * (rng.random((size, size)) < 0.8)
    (sent, rows), (taken, columns), (all_, first) = map(
        vector, (table[rank], table[:, rank], table[0])
    )
    part = Memory(own, datatype, count)
    mine, memories = [part.buffer, table[0, rank], datatype], [sent, taken, all_, part]
    compare(comm, memories, "Scatterv", first, mine, root)
    compare(comm, memories, "Gatherv", mine, first, root)
    compare(comm, memories, "Allgatherv", mine, first)
    compare(comm, memories, "Alltoallv", rows, columns)


def check_alltoallw(comm, seed):
    """Each pair of ranks has a datatype of its own, which one side gives as floats."""
    with contextlib.ExitStack() as stack:
        own, specs, memories = np.random.default_rng([seed, comm.rank]), [], []
        for sends in (True, False):
            counts, starts, kinds, end = [], [], [], 64
            for peer in range(comm.size):
                rng = np.random.default_rng([seed, *(comm.rank, peer)[:: 1 if sends else -1]])
                kind = stack.enter_context(drawn_type(rng))
                count = int(rng.choice([0, 1, 3, 1 + 100_000 // kind.size]))
                if own.random() < 0.3:
                    kind, count = MPI.FLOAT, count * kind.size // 4
                counts.append(count), starts.append(end - kind.lb), kinds.append(kind)
                end += count * kind.extent + 4
            shift = max(0, -min(starts))
            memories.append(Memory(own, MPI.BYTE, end + shift))
            specs.append([memories[-1].buffer, (counts, [at + shift for at in starts]), kinds])
        compare(comm, memories, "Alltoallw", *specs)


@pytest.fixture
def accelerated(transport, monkeypatch):
    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    yield comm
    assert comm.stats()["delegated"] == 0
    comm.Free()


@pytest.mark.ranks(2, 3, 7)
def test_drawn_trees(accelerated):
    for seed in range(3 if accelerated.size > 3 else 40 if accelerated.size == 2 else 8):
        rng = np.random.default_rng([seed, accelerated.size])
        with drawn_type(rng) as datatype:
            assert decoding.decode(datatype) is not None
            check_calls(accelerated, datatype, rng, np.random.default_rng([seed, accelerated.rank]))
        check_alltoallw(accelerated, seed)


@pytest.mark.ranks(3)
def test_mpi_packs_a_part_that_cannot_be_decoded(accelerated, monkeypatch):
    if accelerated.rank == 1:
        monkeypatch.setattr(decoding, "_MOST_DEPTH", 0)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        with drawn_type(rng) as datatype:
            check_calls(accelerated, datatype, rng, np.random.default_rng([seed, accelerated.rank]))
        check_alltoallw(accelerated, seed)


@pytest.mark.ranks(4)
def test_pencils_on_the_subs_of_a_grid(accelerated):
    grid = accelerated.Create_cart([2, 2])
    whole = np.arange(6 * 40 * 50.0).reshape(6, 40, 50)
    for axis in range(2):
        line = grid.Sub([axis == 0, axis == 1])
        x, expected = np.split(whole, 2, 1)[line.rank].copy(), np.split(whole, 2, 2)[line.rank]
        out, part = np.zeros(expected.shape), (6, 20, 25)
        sent = [MPI.DOUBLE.Create_subarray(x.shape, part, (0, 0, 25 * n)).Commit() for n in (0, 1)]
        taken = [
            MPI.DOUBLE.Create_subarray(out.shape, part, (0, 20 * n, 0)).Commit() for n in (0, 1)
        ]
        line.Alltoallw([x, sent], [out, taken])
        assert np.array_equal(out, expected) and line.stats()["accelerated"] == 1
        for handle in (*sent, *taken, line):
            handle.Free()
    grid.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("rows", [5, 20_000])
def test_columns_of_one_array_and_absolute_addresses(accelerated, rows):
    column = MPI.DOUBLE.Create_vector(rows, 1, 4).Commit()
    memory = Memory(np.random.default_rng(accelerated.rank), MPI.DOUBLE, 4 * rows)
    sent, taken = ([memory.buffer, [1, 1], starts, [column] * 2] for starts in ([8, 16], [0, 24]))
    expected = np.array(
        accelerated.allgather(memory.buffer[: 32 * rows].view("u8").reshape(rows, 4))
    )
    accelerated.Alltoallw(sent, taken)
    found = memory.buffer[: 32 * rows].view("u8").reshape(rows, 4)
    assert np.array_equal(found[:, ::3].T, expected[:, :, 1 + accelerated.rank])
    compare(accelerated, [memory], "Alltoallw", MPI.IN_PLACE, taken)
    placed = [
        column.Create_hindexed([1], [memory.buffer.ctypes.data + at]).Commit() for at in (8, 16)
    ]
    compare(accelerated, [memory], "Alltoallw", [MPI.BOTTOM, [1, 1], [0, 0], placed], taken)
    first = MPI.DOUBLE.Create_hindexed([1], [memory.buffer.ctypes.data]).Commit()
    values = [np.arange(2.0) + accelerated.rank, [1, 1], [0, 8], [MPI.DOUBLE] * 2]
    compare(accelerated, [memory], "Alltoallw", values, [MPI.BOTTOM, [1, 1], [24, 8], [first] * 2])
    for datatype in (column, first, *placed):
        datatype.Free()


@pytest.mark.ranks(2)
def test_a_freed_handle_is_not_taken_for_its_successor(accelerated):
    for step in range(2, 9):
        datatype, x = (
            MPI.LONG.Create_vector(2, 1, step).Commit(),
            np.arange(9) * (1 - accelerated.rank),
        )
        accelerated.Bcast([x, 1, datatype])
        assert accelerated.rank == 0 or np.flatnonzero(x).tolist() == [step]
        datatype.Free()


@pytest.mark.ranks(2)
def test_alltoallw_refuses_what_mpi4py_does(accelerated):
    x, loose = np.zeros(8), MPI.DOUBLE.Create_vector(2, 1, 2)
    good = [np.zeros(8), [2, 2], [0, 16], [MPI.DOUBLE] * 2]
    for bad in (
        [x],
        [x, [MPI.DOUBLE]],
        [x, ["d", "d"]],
        [x, [2], [0, 16], [MPI.DOUBLE] * 2],
        [x, [2, 2], None, [MPI.DOUBLE] * 2],
        [x, [-1, -1], [0, 16], [MPI.DOUBLE] * 2],
        [x, [1, 1], [0, 32], [loose] * 2],
        [x, [1, 1], [0, 32], [MPI.DATATYPE_NULL] * 2],
        [MPI.BOTTOM, [MPI.DOUBLE] * 2],
    ):
        errors = []
        for comm in (MPI.COMM_WORLD, accelerated):
            with pytest.raises((TypeError, ValueError, MPI.Exception)) as caught:
                comm.Alltoallw(bad, good)
            errors.append(caught.type)
        assert errors[0] is errors[1], bad
    loose.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("count", [1000, 300_000])
def test_overlapping_blocks_with_gaps_between_them(accelerated, count):
    rank, starts = accelerated.rank, np.array([0, count + 1])
    arrays = [np.arange(2 * count + 9) + 1e7 * source for source in range(2)]
    x, expected = arrays[rank].copy(), arrays[rank].copy()
    for source in range(2):
        expected[starts[source] + 7 :][:count] = arrays[source][starts[rank] :][:count]
    sent, taken = ([x, [count] * 2, starts + shift, MPI.DOUBLE] for shift in (0, 7))
    accelerated.Alltoallv(sent, taken)
    assert np.array_equal(x, expected)
