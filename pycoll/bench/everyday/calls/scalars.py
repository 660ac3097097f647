"""Calls on scalars. A twin goes through a buffer of one element, or through a pickle."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pycoll.bench.everyday.arrays import Array
from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.bench.everyday.ops import Op
from pycoll.bench.everyday.twin import Twin
from pycoll.transport.mpi.library import MPI

_PYTHON = {"float": float, "int": int, "bool": bool, "complex": complex, "long int": object}


class Scalar(NamedTuple):
    """A type of scalar: one of Python's, "long int" for over 64 bits, or such as "np.float32"."""

    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_PYTHON.get(self.name) or self.name.removeprefix("np."))

    @property
    def is_python(self) -> bool:
        return self.name in _PYTHON

    def inputs(self, size: int, op: Op) -> list[Array]:
        """Each rank's, as an array of no dimensions."""
        numbers = [(5 * rank + 3) % 7 for rank in range(size)]
        if self.dtype.kind == "b":
            numbers = [rank % 2 for rank in range(size)]
        elif self.dtype.kind == "O":
            numbers = [number + 2**70 for number in numbers]
        elif op.name == "prod":
            numbers = [(3, 2, 5)[rank] if rank < 3 else 1 for rank in range(size)]
        return [np.array(number, self.dtype) for number in numbers]

    def of(self, array: Array | None) -> Any:
        if array is None:
            return None
        return array.item() if self.is_python else array[()]


class Slot:
    """A buffer for one scalar. A memoryview reads and writes Python's numbers fastest."""

    def __init__(self, scope: Scope, scalar: Scalar, dtype: np.dtype[Any]) -> None:
        array = np.zeros(1, dtype)
        viewed = scalar.is_python and dtype.kind != "c"
        name = scope.name(array.data if viewed else array, "slot")
        self.place = f"{name}[0]"
        self.value = f"{name}.item()" if scalar.is_python and not viewed else self.place
        self.message = Twin(scope).message(array)


def fold(
    scope: Scope,
    collective: str,
    scalar: Scalar,
    op: Op,
    root: int = 0,
    initial: int | None = None,
    nonblocking: bool = False,
) -> Cell:
    """reduce, allreduce, scan and exscan."""
    rank, inputs, (inner, dtype) = (
        scope.rank,
        scalar.inputs(scope.size, op),
        op.dtypes(scalar.dtype),
    )
    expected = scalar.of(op.result(collective, inputs, rank, root, initial))
    x = mine = scope.name(scalar.of(inputs[rank]), "x")
    ours = our_call(
        collective, x, nonblocking=nonblocking, op=op.ours(scope), root=root, initial=initial
    )
    first = collective == "exscan" and rank == 0
    if first and initial is not None:  # only sums are drawn with it
        mine = f"{initial} + {x}"
    rest = [op.theirs(scope, inner), *[root] * (collective == "reduce")]

    def finished(total: str) -> str:
        if first or expected is None:
            return f"r = {scope.name(expected, 'first')}"
        total += f" / {scope.size}" * (op.name == "mean")
        return f"r = {total}" if inner == dtype else f"r = np.{dtype}({total})"

    twins = {}
    if inner.kind != "O":
        sent, received = Slot(scope, scalar, inner), Slot(scope, scalar, inner)
        messages = sent.message, received.message
        call = mpi_call(collective.capitalize(), *messages, *rest, nonblocking=nonblocking)
        twins["buffers"] = Code(f"{sent.place} = {mine}\n{call}\n{finished(received.value)}")
    if scalar.is_python and not nonblocking and (inner.kind == "b") == (scalar.name == "bool"):
        twins["pickles"] = Code(f"r = {mpi_call(collective, mine, *rest)}\n{finished('r')}")
    name = label(
        "i" * nonblocking + collective, scalar.name, op=op.label, root=root, initial=initial
    )
    return Cell(name, ours, twins, expected)


def gather(
    scope: Scope, collective: str, scalar: Scalar, root: int = 0, nonblocking: bool = False
) -> Cell:
    """gather and allgather."""
    inputs, receives = scalar.inputs(scope.size, Op()), collective != "gather" or scope.rank == root
    x = scope.name(scalar.of(inputs[scope.rank]), "x")
    sent = Slot(scope, scalar, scalar.dtype)
    target = np.zeros(scope.size, scalar.dtype) if receives else None
    arguments = [sent.message, Twin(scope).message(target), *[root] * (collective == "gather")]
    call = mpi_call(collective.capitalize(), *arguments, nonblocking=nonblocking)
    return Cell(
        label("i" * nonblocking + collective, scalar.name, root=root),
        our_call(collective, x, nonblocking=nonblocking, root=root),
        {"buffers": Code(f"{sent.place} = {x}\n{call}", scope.name(target, "out"))},
        np.stack(inputs) if receives else None,
    )


def bcast(scope: Scope, scalar: Scalar, root: int, nonblocking: bool) -> Cell:
    sends, slot = scope.rank == root, Slot(scope, scalar, scalar.dtype)
    expected = scalar.of(np.ones((), scalar.dtype))
    x = scope.name(expected if sends else None, "x")
    call = mpi_call("Bcast", slot.message, root, nonblocking=nonblocking)
    code = Code(f"{slot.place} = {x}\n{call}", x) if sends else Code(f"{call}\nr = {slot.value}")
    twins = {"buffers": code}
    if scalar.is_python and not nonblocking:
        twins["pickles"] = Code(f"r = comm.bcast({x}, {root})")
    ours = our_call("bcast", x, nonblocking=nonblocking, root=root)
    return Cell(label("i" * nonblocking + "bcast", scalar.name, root=root), ours, twins, expected)


def _allgathered(scope: Scope, scalar: Scalar, x: str) -> str:
    """Statements that leave a list of every rank's `x` in `values`."""
    sent, everyone = Slot(scope, scalar, scalar.dtype), np.zeros(scope.size, scalar.dtype)
    call = mpi_call("Allgather", sent.message, Twin(scope).message(everyone))
    return f"{sent.place} = {x}\n{call}\nvalues = {scope.name(everyone.data, 'all')}.tolist()"


def offset(scope: Scope) -> Cell:
    lengths = [100 + 7 * rank for rank in range(scope.size)]
    n, scalar, rank = scope.name(lengths[scope.rank], "n"), Scalar("int"), scope.rank
    sent, start, total = (Slot(scope, scalar, scalar.dtype) for _ in range(3))
    two_calls = [
        f"{sent.place} = {n}",
        mpi_call("Exscan", sent.message, start.message),
        mpi_call("Allreduce", sent.message, total.message),
        f"r = {start.value if rank else 0}, {total.value}",
    ]
    twins = {
        "buffers": Code(f"{_allgathered(scope, scalar, n)}\nr = sum(values[:{rank}]), sum(values)"),
        "two calls": Code("\n".join(two_calls)),
    }
    return Cell("offset", our_call("offset", n), twins, (sum(lengths[:rank]), sum(lengths)))


def arg_extreme(scope: Scope, method: str, scalar: Scalar) -> Cell:
    """argmin and argmax of Python's numbers."""
    values = [scalar.of(value) for value in scalar.inputs(scope.size, Op())]
    x, extreme = scope.name(values[scope.rank], "x"), method.removeprefix("arg")
    best = min(values) if extreme == "min" else max(values)
    search = f"best = {extreme}(values)\nr = best, values.index(best)"
    location = scope.name(getattr(MPI, f"{extreme.upper()}LOC"), "op")
    twins = {
        "buffers": Code(f"{_allgathered(scope, scalar, x)}\n{search}"),
        "pickles": Code(f"r = comm.allreduce(({x}, {scope.rank}), {location})"),
    }
    return Cell(label(method, scalar.name), our_call(method, x), twins, (best, values.index(best)))
