"""Point to point. Every rank that sends also receives, so that none runs ahead."""

from __future__ import annotations

from pycoll.bench.everyday.arrays import Form
from pycoll.bench.everyday.calls.objects import OBJECTS
from pycoll.bench.everyday.calls.scalars import Scalar, Slot
from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.bench.everyday.ops import Op
from pycoll.bench.everyday.twin import Twin
from pycoll.transport.mpi.library import MPI

_IDLE = Code("pass", "None")


def _partner(scope: Scope) -> int | None:
    """Ranks play ping-pong in pairs. With an odd number of them, the last has no partner."""
    return scope.rank ^ 1 if scope.rank ^ 1 < scope.size else None


def _in_turn(scope: Scope, sending: list[str], receiving: list[str], result: str = "r") -> Code:
    return Code("\n".join(receiving + sending if scope.rank % 2 else sending + receiving), result)


def ping_pong(
    scope: Scope, form: Form, tag: int = 0, receive: str | None = None, out: str | None = None
) -> Cell:
    """receive: `None` to name the source and tag, "wildcards", "return_status" or "probe"."""
    name = label("send+recv", form, receive, tag=tag, out=out)
    if (partner := _partner(scope)) is None:
        return Cell(name, _IDLE, {"buffers": _IDLE}, None)
    x, values = form.holding(form.values(scope, scope.rank)), form.values(scope, partner)
    target = form.target(form.shape, form.stored, out)
    match = [] if receive == "wildcards" else [str(partner), str(tag)]
    with_status = receive == "return_status"
    ours = [
        our_call(
            "recv", *match, out=out and scope.name(target, "out"), return_status=with_status
        ).statement
    ]
    twin = Twin(scope, form.transposes(out))
    status = scope.name(MPI.Status(), "status")
    sent, received = twin.message(twin.pack(x)), twin.message(twin.unpack(target))
    theirs = [mpi_call("Recv", received, *match, *[status] * with_status), *twin.after]
    if receive == "probe":
        ours.insert(0, f"s = comm.probe({partner}, {tag})")
        theirs.insert(0, mpi_call("Probe", partner, tag, status))
    expected: object = values
    our_result, their_result = "r", scope.name(target, "out")
    if receive in ("probe", "return_status"):
        expected = (values, partner, tag)
        our_result = "r[0], r[1].source, r[1].tag" if with_status else "r, s.source, s.tag"
        their_result += f", {status}.source, {status}.tag"
    our_send = mpi_call("send", scope.name(x, "x"), partner, tag)
    their_send = [*twin.before, mpi_call("Send", sent, partner, tag)]
    twins = {"buffers": _in_turn(scope, their_send, theirs, their_result)}
    return Cell(name, _in_turn(scope, [our_send], ours, our_result), twins, expected)


def scalar_ping_pong(scope: Scope, scalar: Scalar, tag: int) -> Cell:
    name = label("send+recv", scalar.name, tag=tag)
    if (partner := _partner(scope)) is None:
        return Cell(name, _IDLE, {"buffers": _IDLE}, None)
    values = [scalar.of(value) for value in scalar.inputs(scope.size, Op())]
    x, address = scope.name(values[scope.rank], "x"), (partner, tag)
    sent, received = (Slot(scope, scalar, scalar.dtype) for _ in range(2))
    ours = _in_turn(scope, [mpi_call("send", x, *address)], [f"r = {mpi_call('recv', *address)}"])
    twin = _in_turn(
        scope,
        [f"{sent.place} = {x}", mpi_call("Send", sent.message, *address)],
        [mpi_call("Recv", received.message, *address), f"r = {received.value}"],
    )
    return Cell(name, ours, {"buffers": twin}, values[partner])


def object_ping_pong(scope: Scope, kind: str, tag: int) -> Cell:
    name = label("send_object+recv_object", kind, tag=tag)
    if (partner := _partner(scope)) is None:
        return Cell(name, _IDLE, {"pickles": _IDLE}, None)
    x = scope.name(OBJECTS[kind](scope.rank), "x")
    ours = _in_turn(
        scope,
        [f"comm.send_object({x}, {partner}, {tag})"],
        [f"r = comm.recv_object({partner}, {tag})"],
    )
    twin = _in_turn(
        scope, [f"comm.send({x}, {partner}, {tag})"], [f"r = comm.recv(None, {partner}, {tag})"]
    )
    return Cell(name, ours, {"pickles": twin}, OBJECTS[kind](partner))


def ring(
    scope: Scope, form: Form, finish: str = "waitall", tag: int = 0, out: str | None = None
) -> Cell:
    """Each rank sends to the next. finish: "waitall", "wait", "waitany" or "testall"."""
    left, right = (scope.rank - 1) % scope.size, (scope.rank + 1) % scope.size
    x = form.holding(form.values(scope, scope.rank))
    target = form.target(form.shape, form.stored, out)
    into = f", out={scope.name(target, 'out')}" if out else ""
    ours = (
        f"q = [comm.irecv({left}, {tag}{into}), comm.isend({scope.name(x, 'x')}, {right}, {tag})]"
    )
    twin = Twin(scope, form.transposes(out))
    sent, received = twin.message(twin.pack(x)), twin.message(twin.unpack(target))
    theirs = f"q = [comm.Irecv({received}, {left}, {tag}), comm.Isend({sent}, {right}, {tag})]"
    request = scope.name(MPI.Request, "Request")
    our_end, their_end = {
        "waitall": ("pycoll.waitall(q)", f"{request}.Waitall(q)"),
        "wait": ("q[0].wait()\nq[1].wait()", "q[0].Wait()\nq[1].Wait()"),
        "waitany": ("pycoll.waitany(q)\n" * 2, f"{request}.Waitany(q)\n" * 2),
        "testall": ("while not pycoll.testall(q): pass", f"while not {request}.Testall(q): pass"),
    }[finish]
    return Cell(
        label(f"isend+irecv+{finish}", form, tag=tag, out=out),
        Code(f"{ours}\n{our_end}", "q[0].wait()"),
        {"buffers": twin.code(f"{theirs}\n{their_end}", scope.name(target, "out"))},
        form.values(scope, left),
    )


def sendrecv(scope: Scope, form: Form, periodic: bool, tag: int, out: str | None) -> Cell:
    """Each rank sends to the next. Unless `periodic`, the ends name `MPI.PROC_NULL`."""
    rank, size = scope.rank, scope.size
    source = (rank - 1) % size if periodic or rank > 0 else MPI.PROC_NULL
    dest = (rank + 1) % size if periodic or rank < size - 1 else MPI.PROC_NULL
    x, target = form.holding(form.values(scope, rank)), form.target(form.shape, form.stored, out)
    ours = our_call(
        "sendrecv",
        *(scope.name(x, "x"), str(dest), str(source)),
        sendtag=tag,
        recvtag=tag,
        out=out and scope.name(target, "out"),
    )
    twin = Twin(scope, form.transposes(out))
    sent = None if dest == MPI.PROC_NULL else twin.pack(x)
    received = None if source == MPI.PROC_NULL else twin.unpack(target)
    call = mpi_call("Sendrecv", twin.message(sent), dest, tag, twin.message(received), source, tag)
    untouched = target.copy() if out else None
    result = scope.name(untouched if received is None else target, "out")
    return Cell(
        label("sendrecv", form, "ring" if periodic else "chain", tag=tag, out=out),
        ours,
        {"buffers": twin.code(call, result)},
        untouched if received is None else form.values(scope, source),
    )
