"""Every call on views of any strides, long enough to be used where they lie, against NumPy."""

import math

import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import ALGORITHMS
from tests.support import DENY, NO_SINGLE_COPY, ROOT, call, halo_case, launch, same, script, values

FOLDS = ("reduce", "allreduce", "scan", "exscan", "reduce_scatter")
MOVES = ("bcast", "scatter", "gather", "allgather", "alltoall")
DTYPES = ("f8", "f8", "f4", "c16", "i2", "u1", "f2")
MARK = 0x5A


class View:
    """An array among bytes that must not change."""

    def __init__(self, rng, like):
        order, shape = np.arange(like.ndim), np.array(like.shape, int)
        if rng.random() < 0.4:
            order = rng.permutation(like.ndim)
        steps = rng.choice([1, 1, 1, 1, 2, -1], like.ndim)
        margins = rng.choice([0, 0, 1], like.ndim)
        whole = (shape * abs(steps) + 2 * margins)[order]
        start = int(rng.random() < 0.1)  # unaligned
        self.memory = np.full(start + math.prod(whole) * like.itemsize, MARK, np.uint8)
        base = np.ndarray(whole, like.dtype, self.memory, start).transpose(np.argsort(order))
        inner = base[tuple(slice(m, n - m) for m, n in zip(margins, base.shape, strict=True))]
        self.array = inner[tuple(slice(None, None, step) for step in steps)]

    @classmethod
    def holding(cls, rng, array):
        view = cls(rng, array)
        view.array[...] = array
        return view

    def check(self, expected):
        same(self.array, expected)
        self.array[...] = np.full(self.array.itemsize, MARK, np.uint8).view(self.array.dtype)[0]
        assert (self.memory == MARK).all()


def shape_of(rng, nbytes, dtype):
    shares = rng.choice([1, 1, 3, 20], rng.integers(1, 4))
    unit = (nbytes / np.dtype(dtype).itemsize / shares.prod()) ** (1 / len(shares))
    return tuple(max(int(unit * share), 1) for share in shares)


def resized(shape, axis, length):
    return (*shape[:axis], int(length), *shape[axis + 1 :])


def expectation(comm, rng, name, shape, dtype):
    """This rank's input, the call's options, and its result."""
    size, rank, root, seed = comm.size, comm.rank, int(rng.integers(comm.size)), rng.integers(99)
    axis, join = rng.integers(len(shape), size=2).tolist()
    options, lengths = {"root": root}, rng.integers(0, 2 * shape[axis] // size + 2, size)
    inputs = [values(peer, shape, dtype, seed) for peer in range(size)]
    cuts = np.sort(rng.integers(0, shape[axis] + 1, size - 1))
    counts = np.diff([0, *cuts, shape[axis]])
    if name in FOLDS:
        op = [*["sum"] * 3, "max", lambda left, right: left + right][rng.integers(5)]
        op = "sum" if name == "exscan" or dtype == "c16" else op
        count = {"scan": rank + 1, "exscan": rank}.get(name, size)
        expected = (np.max if op == "max" else np.sum)([0 * inputs[0], *inputs[:count]], 0)
        expected, options["op"] = expected.astype(dtype), op
        if name == "reduce_scatter":
            expected = np.array_split(expected, size)[rank]
    elif name == "bcast":
        expected = inputs[root]
    elif name == "scatter":
        expected = np.split(inputs[root], cuts, axis)[rank]
        options |= {"axis": axis, "counts": counts}
    elif name == "alltoall":
        expected = np.concatenate([np.split(x, cuts, axis)[rank] for x in inputs], join)
        options |= {"axis": axis, "join_axis": join, "counts": counts}
    else:
        inputs = [values(r, resized(shape, axis, n), dtype, seed) for r, n in enumerate(lengths)]
        expected, options["axis"] = np.concatenate(inputs, axis), axis
    return (
        inputs[rank],
        options,
        None if name in ("reduce", "gather") and rank != root else expected,
    )


def check_call(comm, name, seed, nbytes, with_own_op=True):
    rng, own = np.random.default_rng([seed, comm.size]), np.random.default_rng([seed, 9, comm.rank])
    dtype = str(rng.choice(DTYPES))
    given, options, expected = expectation(comm, rng, name, shape_of(rng, nbytes, dtype), dtype)
    if callable(options.get("op")) and not with_own_op:  # which is not known to commute
        options["op"] = "sum"
    for _ in range(2):  # a repeat takes other ways, and the layouts change
        x = View.holding(own, given)
        out = None if expected is None or own.random() < 0.2 else View(own, expected)
        is_in_place = out is not None and given.shape == expected.shape and own.random() < 0.3
        out, prefix = x if is_in_place else out, own.choice(["", "", "i"])
        found = call(comm, name, x.array, prefix=prefix, out=out and out.array, **options)
        found = found.wait() if prefix else found
        if out is None:
            same(found, expected)
        else:
            assert found is out.array
            out.check(expected)
        if not is_in_place:
            x.check(given)


@pytest.mark.ranks(2, 3, 7)
@pytest.mark.parametrize("name", FOLDS + MOVES)
def test_drawn_views(anyway, name):
    comm = anyway()
    for seed, nbytes in enumerate([6000] * 5 + [60_000] * 2 + [700_000] * (comm.size < 7) * 2):
        check_call(comm, name, seed + 100 * len(name), nbytes)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("name", ["scatter", "alltoall"])
def test_blocks_that_would_be_read_where_they_lie(name):
    with pycoll.Communicator(timeout=60) as comm:
        for seed in range(5):
            check_call(comm, name, seed, 7_000_000)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", FOLDS + MOVES)
def test_every_algorithm(make, name):
    for seed, algorithm in enumerate(ALGORITHMS[name].values()):
        comm = make(algorithms={name: algorithm.name})
        for nbytes in (9000, 600_000):
            check_call(comm, name, seed, nbytes, with_own_op=False)


@pytest.mark.ranks(2, 3)
def test_out_may_overlap_the_input(anyway):
    comm, n = anyway(), 100_000
    inputs = [values(rank, (2 * n + 2,)) for rank in range(comm.size)]
    views = [
        np.s_[: 2 * n : 2],
        np.s_[1 : 2 * n : 2],
        np.s_[2::2],
        np.s_[2 * n - 2 :: -2],
        np.s_[:n],
    ]
    for source in views:
        for target in views:
            after, before = (comm.rank + 1) % comm.size, comm.rank - 1
            for run, expected in (
                (comm.allreduce, sum(inputs)[source]),
                (comm.bcast, inputs[0][source]),
                (
                    lambda x, out, a=after: comm.sendrecv(x, a, None, out=out),
                    inputs[before][source],
                ),
            ):
                memory, wanted = inputs[comm.rank].copy(), inputs[comm.rank].copy()
                wanted[target] = expected
                run(memory[source], out=memory[target])
                same(memory, wanted)


@pytest.mark.ranks(3)
def test_a_broadcast_view_as_input_and_other_ops(fast):
    x = np.broadcast_to(np.arange(300, dtype="f4") + fast.rank, (50, 300))
    total = np.broadcast_to(3 * np.arange(300, dtype="f4") + 3, (50, 300))
    out = np.zeros((300, 50), "f4").T
    same(fast.allreduce(x, out=out), total)
    same(fast.allreduce(x, "mean", out=out), total / 3)
    same(fast.allreduce(x, pycoll.Op(np.add, elementwise=False), out=out), total)
    before = sum((x - fast.rank + rank for rank in range(fast.rank)), 0 * x)
    same(fast.exscan(x, initial=x[0] * 0 + 5, out=out), before + 5)


def check_messages(comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for seed, nbytes in enumerate([5000, 50_000, 300_000, 900_000, 4_500_000] * 3):
        rng, own = np.random.default_rng(seed), np.random.default_rng([seed, comm.rank])
        dtype = str(rng.choice(DTYPES))
        shape = shape_of(rng, nbytes, dtype)
        x, expected = (
            View.holding(own, values(comm.rank, shape, dtype)),
            values(before, shape, dtype),
        )
        out = View(own, expected)
        if seed < 5:
            comm.sendrecv(x.array, after, before, out=out.array)
        elif seed < 10:
            request = comm.isend(x.array, after)
            comm.barrier()
            comm.recv(before, out=out.array)
            request.wait()
        else:
            request = comm.irecv(before, out=out.array)
            comm.send(x.array, after)
            x.array[...] = 0
            request.wait()
        out.check(expected)


@pytest.mark.ranks(1, 2, 3)
def test_point_to_point(anyway):
    check_messages(anyway())


@pytest.mark.ranks(2)
@pytest.mark.parametrize("progress", ["calls", "thread"])
def test_point_to_point_by_each_way_of_progress(make, progress):
    check_messages(make(progress=progress))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("progress", ["auto", "calls"])
def test_a_view_is_delivered_while_its_sender_is_in_mpi(make, progress):
    comm, x = make(progress=progress), values(0, (700, 700))
    request = None if comm.rank else comm.isend(x.T, 1)
    if comm.rank:
        same(comm.recv(0), x.T)
    comm.mpi.Barrier()
    assert request is None or request.wait() is None


@pytest.mark.ranks(2)
def test_a_send_of_a_view_that_is_given_up_leaves_the_communicator_usable(fast):
    x = values(0, (3000, 1500))[:, ::2]

    def give_up():
        if fast.rank:
            fast.probe(0)
            raise KeyError
        fast.send(x, 1)
        fast.barrier()

    with pytest.raises((KeyError, pycoll.PeerError)), fast.guard():
        give_up()
    same(fast.sendrecv(x, 1 - fast.rank, 1 - fast.rank), x)


@pytest.mark.ranks(2, 3)
def test_halos_of_long_faces(anyway):
    comm, own = anyway(), np.random.default_rng(0)
    for seed, dims in enumerate([(1, comm.size), (comm.size, 1)] * 2):
        rng, widths, periodic = np.random.default_rng(seed), (1, 2), (seed < 2, True)
        before, after = halo_case(rng, comm.rank, dims, widths, periodic, (90, 70))
        u = View.holding(own, before)
        comm.halo(u.array, dims, width=widths, periodic=periodic)
        u.check(after)


CHECKS = """
from tests.pycoll._calls import test_layouts
comm = pycoll.Communicator(timeout=60)
test_layouts.check_messages(comm)
for seed, name in enumerate(test_layouts.FOLDS + test_layouts.MOVES):
    test_layouts.check_call(comm, name, seed, 1_500_000)
"""


def test_where_no_process_may_read_another(tmp_path):
    path = script(tmp_path, f"{DENY}\ndeny('process_vm_readv')\n{CHECKS}")
    job = launch(2, path, PYTHONPATH=str(ROOT), **NO_SINGLE_COPY)
    assert job.status == 0, job.err


def test_as_plain_python(tmp_path, plain_path):
    text = "from pycoll.transport.core.executor import COMPILED\nassert not COMPILED\n" + CHECKS
    job = launch(3, script(tmp_path, text), limit=120, PYTHONPATH=f"{plain_path}:{ROOT}")
    assert job.status == 0, job.err


@pytest.mark.ranks(2)
@pytest.mark.parametrize("rows", [4, 40_000])
def test_an_out_of_some_fields_leaves_the_others(fast, rows):
    rank, peer, half = fast.rank, 1 - fast.rank, rows // 2
    plan = fast.ghosts(half, np.tile(np.arange(half), 2) + peer * half)

    def records(x, y):
        whole = np.zeros(rows, "f8,f8,f8")
        whole["f0"], whole["f1"] = x, y
        return whole, whole[["f0", "f2"]]

    def pass_on(out):
        request = fast.isend(x, peer)
        fast.recv(peer, out=out)
        request.wait()

    _, x = records(rank + 1, -rank)
    for expected, make in [
        (2, lambda out: fast.bcast(x, 1, out=out)),
        ([1, 2], lambda out: fast.allgather(x[:half], out=out)),
        ([1, 2], lambda out: fast.alltoall(x, out=out)),
        (peer + 1, lambda out: fast.sendrecv(x, peer, peer, out=out)),
        (peer + 1, lambda out: plan.forward(x[:half], out=out)),
        (peer + 1, pass_on),
    ]:
        for _ in range(3):  # a repeated call takes another path
            whole, out = records(0, 7)
            make(out)
            same(whole["f1"], np.full(rows, 7.0))
            same(whole["f0"], np.repeat(expected, rows // np.size(expected)).astype(float))
