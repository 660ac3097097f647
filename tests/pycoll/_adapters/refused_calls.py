"""Calls that mpi4py refuses on every rank, before MPI sees them."""

import threading

import numpy as np

from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.buffer_calls import MOVES, REDUCTIONS
from tests.pycoll._adapters.drawing import PARAMETERS
from tests.pycoll._adapters.exporters import Tensor
from tests.pycoll._adapters.spellings import VERSIONED_DLPACK
from tests.support import laid_out

_COUNT = 4


def _read_only(x):
    x.flags.writeable = False
    return x


def _bad_messages(call, blocks, vector, written):
    """Each stands in for `blocks` blocks of doubles."""
    n, size, double = _COUNT * blocks, call.size, MPI.DOUBLE
    x, wide = np.ones(n), np.ones((n // 2, 4))
    strided = call.labelled(Tensor(wide[:, :2]), "<strided DLPack>")
    bad = [laid_out(x, layout) for layout in ("strided", "reversed", "unaligned")]
    bad += [x.astype(dtype) for dtype in (">f8", ">i4", "O", "U3", "m8[s]", "f8,i4")]
    bad += [wide[:, :2], [wide[:, :2], double], memoryview(np.ones(2 * n))[::2], strided]
    bad += [np.broadcast_to(1.0, n), 1.5, 7, "text", {}, [1.0, 2.0], [[1.0, 2.0], double]]
    bad += [[], [x], [x, _COUNT, 0, double, None], [None, 0], [x, "z"], [x, "float64"]]
    bad += [[x, _COUNT, np.float64], [x, _COUNT, x.dtype], [x, _COUNT, []], [x, double, _COUNT]]
    bad += [[x, 4.0, double], [x, (_COUNT, 0.0), double], [x, (_COUNT, 0, 0), double]]
    bad += [[x, 2**70, double], [bytearray(8 * n + 1), double], [x, MPI.DATATYPE_NULL]]
    if vector:
        counts = [_COUNT] * size
        bad += [[x, [*counts, 0]], [x, counts[1:], double], [x, counts, [0] * (size + 1), double]]
        bad += [[x, np.array(counts, float)], [x, [None] * size], [x, iter(counts), double]]
        bad += [[x, np.full((size, 2), _COUNT)]] + [[x, tuple(counts), double]] * (size != 2)
    else:
        bad += [[x, -1], [x, -1, double], [x, (_COUNT, -1)], [x, _COUNT, n + 1, double]]
        bad += [[None, _COUNT, double], [x, [_COUNT], double]] + [np.ones(n + 1)] * (blocks > 1)
    if written:
        bad += [_read_only(x.copy()), [_read_only(x.copy()), double], [bytes(8 * n), double]]
        bad += [np.float64(1), memoryview(x).toreadonly()]
        bad += [
            call.labelled(Tensor(_read_only(x.copy())), "<read-only DLPack>")
        ] * VERSIONED_DLPACK
    return bad


def _upper_case(call):
    rng, size = call.alike, call.size
    name = rng.choice([name for name in MOVES + REDUCTIONS if name != "Alltoallw"])
    blocks = {
        "buf": 1,
        "sendbuf": size if name.startswith(("Scatter", "Alltoall", "Reduce_scatter")) else 1,
        "recvbuf": size if name.startswith(("Gather", "Allgather", "Alltoall")) else 1,
    }
    vectors = {"Scatterv": ["sendbuf"], "Alltoallv": ["sendbuf", "recvbuf"]}
    vectors = vectors.get(name, ["recvbuf"] * name.endswith("v"))
    arguments = {side: np.ones(_COUNT * n) for side, n in blocks.items()}
    arguments |= {"op": MPI.SUM, "root": rng.randrange(size), "recvcounts": None}
    sides = [side for side in PARAMETERS[name] if side in blocks]
    # The others must not go on to wait for a root that has given up.
    read_by_all = sides
    if size > 1 and "root" in PARAMETERS[name] and name != "Bcast":
        read_by_all = ["recvbuf" if name.startswith("Scatter") else "sendbuf"]

    def spoil(side):
        # Reduce_scatter's input is one block, so any length can be inferred.
        even = 1 if name == "Reduce_scatter" else blocks[side]
        arguments[side] = rng.choice(_bad_messages(call, even, side in vectors, side == "recvbuf"))

    faults = ["message"] * 5 + ["two messages"]
    faults += ["unequal"] * 3 * (name in REDUCTIONS and read_by_all is sides)
    faults += [word for word in PARAMETERS[name] if word in ("op", "root", "recvcounts")]
    fault = rng.choice(faults)
    if fault == "message":
        spoil(rng.choice(read_by_all))
    elif fault == "two messages":
        for side in sides:
            spoil(side)
    elif fault == "unequal":
        x = arguments["recvbuf"]
        arguments["recvbuf"] = rng.choice(
            [np.ones(_COUNT + 1), x[1:], x.astype("f4"), x.astype("i8"), [x, MPI.BYTE], [x, 1]]
        )
    elif fault == "recvcounts":
        arguments["recvcounts"] = rng.choice(
            [[_COUNT] * (size + 1), [_COUNT + 1] * size, [4.0] * size, _COUNT, None]
        )
        if arguments["recvcounts"] is None:
            arguments["sendbuf"] = MPI.IN_PLACE
    elif fault == "op":
        arguments["op"] = rng.choice(["sum", None, np.add, max, MPI.DOUBLE, 0])
    else:
        arguments["root"] = rng.choice(["0", None, [0], 2**40])
    call.arrange(name, **arguments)


def _lower_case(call):
    rng, size = call.alike, call.size
    name = rng.choice(["allgather", "gather", "alltoall", "allreduce", "reduce", "scan", "exscan"])
    unpicklable = rng.choice([threading.Lock(), (n for n in ()), [1, memoryview(b"")], _local()])
    sent, root = unpicklable, rng.randrange(size)
    if name == "alltoall":
        sent = rng.choice([[unpicklable] * size, [0] * (size + 1), np.ones(size - 1), 5])
    elif rng.random() < 0.3:
        name, sent = rng.choice(["bcast", "gather", "scatter", "reduce"]), [1] * size
        root = rng.choice(["0", None, 2**40, *[-7, size] * (name == "reduce")])
    call.arrange(name, obj=sent, sendobj=sent, op=MPI.SUM, root=root)


def _local():
    return lambda: None


def _signature(call):
    rng = call.alike
    call.name = rng.choice(list(PARAMETERS))
    parameters = PARAMETERS[call.name]
    given = {"op": MPI.SUM, "root": 0, "recvcounts": None}
    call.positional = [given.get(word, np.ones(call.size)) for word in parameters]
    fault = rng.choice(["extra", "unknown", *["missing", "twice"] * bool(parameters)])
    if fault == "extra":
        call.positional.append(0)
    elif fault == "unknown":
        call.keywords[rng.choice(["out", "tag", "comm"])] = None
    elif fault == "missing":
        del call.positional[len(set(parameters) - set(given)) - 1 :]
    else:
        call.keywords[parameters[0]] = call.positional[0]


def draw_refusal(call):
    call.refused = True
    call.alike.choice([_upper_case] * 8 + [_lower_case, _signature])(call)
