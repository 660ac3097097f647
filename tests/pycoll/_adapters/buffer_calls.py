"""Legal upper-case calls."""

import numpy as np

from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.datatypes import OPS, Shape, draw_kind
from tests.pycoll._adapters.spellings import Speller, integers

MOVES = ["Bcast", "Gather", "Scatter", "Allgather", "Alltoall"]
MOVES += ["Gatherv", "Scatterv", "Allgatherv", "Alltoallv", "Alltoallw"]
REDUCTIONS = ["Allreduce", "Reduce", "Scan", "Exscan", "Reduce_scatter", "Reduce_scatter_block"]


def _length(rng):
    return rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 6, 7] * 3 + [33, 100, 257, 1000, 4099, 20_011])


def _counts(rng, size, unit):
    length, way = _length(rng), rng.choice(["any", "any", "equal", "balanced", "sparse"])
    extra = rng.randrange(size)
    draw = {
        "any": lambda block: rng.randint(0, length + 1),
        "equal": lambda block: length,
        "balanced": lambda block: length + (block < extra),
        "sparse": lambda block: length * (block == extra),
    }[way]
    return [unit * draw(block) for block in range(size)]


def draw_move(call):
    rng, rank, size = call.alike, call.rank, call.size
    name = rng.choice([*MOVES, *MOVES, "Barrier"])
    unit, root, in_place = rng.choice([1, 1, 2, 3]), rng.randrange(size), rng.random() < 0.3
    open_mpi = MPI.get_vendor()[0] == "Open MPI"
    if open_mpi and name == "Alltoallw" and size == 1:
        name = "Alltoallv"  # it would take the displacements for entries, and overrun the buffer
    if open_mpi and name == "Allgatherv":
        unit = 1  # it hangs if the ranks' datatypes differ in size
    spell = Speller(call, draw_kind(rng), unit)
    counts = _counts(rng, size, unit) if name[-1] in "vw" else [unit * _length(rng)] * size

    def whole(role):
        return spell.uneven(role, counts) if name[-1] == "v" else spell.even(role, counts[0], size)

    buffers = {}
    if name == "Bcast":
        buffers["buf"] = spell.even("in" if rank == root else "out", counts[0])
    elif name in ("Alltoallv", "Alltoallw"):
        table = np.array([counts] + [_counts(rng, size, unit) for _ in range(size - 1)])
        table = np.minimum(table, table.T) if in_place else table
        sent, received = table[rank].tolist(), table[:, rank].tolist()
        if in_place:
            buffers["sendbuf"] = spell.in_place(lists=name == "Alltoallv")
        elif name == "Alltoallv":
            buffers["sendbuf"] = spell.uneven("in", sent, overlapping=True)
        else:
            buffers["sendbuf"] = spell.typed("in", sent)
        receive = spell.uneven if name == "Alltoallv" else spell.typed
        buffers["recvbuf"] = receive("in and out" if in_place else "out", received)
    elif name.startswith("Scatter"):
        in_place &= rank == root
        buffers["sendbuf"] = whole("in") if rank == root else spell.ignored("in", sum(counts))
        buffers["recvbuf"] = spell.in_place() if in_place else spell.even("out", counts[rank])
    elif name.startswith("Gather") and rank != root:
        buffers["sendbuf"] = spell.even("in", counts[rank])
        buffers["recvbuf"] = spell.ignored("out", sum(counts))
    elif name != "Barrier":
        blocks = size if name == "Alltoall" else 1
        sent = spell.in_place() if in_place else spell.even("in", counts[rank], blocks)
        buffers = {"sendbuf": sent, "recvbuf": whole("in and out" if in_place else "out")}
    call.arrange(name, root=call.integer(root), **buffers)


def _user_op(call, dtype):
    commutes = call.alike.random() < 0.5

    def fold(left, right, datatype):
        left, right = np.frombuffer(left, dtype), np.frombuffer(right, dtype)
        right[:] = left + right if commutes else np.where(left.real > 0, left, right)

    label = "<user op: sum>" if commutes else "<user op: first positive>"
    return call.owned(MPI.Op.Create(fold, commutes), label)


def draw_reduction(call):
    rng, rank, size = call.alike, call.rank, call.size
    name, op_name = rng.choice(["Allreduce", *REDUCTIONS]), rng.choice([*OPS, "SUM", "SUM", "user"])
    root, in_place = rng.randrange(size), rng.random() < 0.35
    kind = draw_kind(rng, "SUM" if op_name == "user" else op_name)
    shape, unit = Shape(kind.datatype), 1
    if op_name == "user":
        op, op_name = _user_op(call, kind.dtype), "SUM"
        if (unit := rng.choice([1, 3])) > 1:
            triple = kind.datatype.Create_contiguous(unit).Commit()
            shape = Shape(call.owned(triple, f"MPI.{kind.name}.Create_contiguous(3)"), unit, unit)
    else:
        op = getattr(MPI, op_name)
        op = MPI.Op(op) if call.own.random() < 0.1 else op
    spell = Speller(call, kind, unit, op_name, shape)
    counts = _counts(rng, size, unit) if name == "Reduce_scatter" else [unit * _length(rng)] * size
    # Without them mpi4py gathers the counts, which all ranks must then do.
    counted = in_place or rng.random() < 0.6
    recvcounts = integers(call, [count // unit for count in counts]) if counted else None
    # The input's count and blocks.
    whole = {"Reduce_scatter": (sum(counts), 1), "Reduce_scatter_block": (counts[0], size)}.get(
        name, (counts[0], 1)
    )
    if name == "Reduce" and rank != root:
        sent, received = spell.even("in", *whole), spell.ignored("out", counts[0])
    elif in_place:
        sent = spell.in_place()
        # After a list, Reduce_scatter_block infers a count for one block, not for all.
        received = spell.even(
            "in and out", *whole, counted=isinstance(sent, list | tuple) and whole[1] > 1
        )
        if name.startswith("Reduce_scatter") and call.memories:
            first = call.memories[-1].first
            call.memories[-1].undefined = slice(first + counts[rank], first + sum(counts))
    else:
        sent, received = spell.even("in", *whole), spell.even("out", counts[rank])
    call.arrange(
        name, sendbuf=sent, recvbuf=received, recvcounts=recvcounts, op=op, root=call.integer(root)
    )
