"""Reduction ops: as pycoll is given them, as mpi4py is, and as NumPy applies them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pycoll
from pycoll.bench.everyday.arrays import Array, Form
from pycoll.bench.everyday.cell import Scope
from pycoll.transport.mpi.library import MPI


def _magnitude(left: Any, right: Any, out: Array | None = None) -> Any:
    return np.maximum(abs(left), abs(right), out=out)


class _Meaning(NamedTuple):
    function: Callable[..., Any]
    mpi: str | None  # the name of MPI's op, if it has one
    kinds: str  # of the dtypes that it is drawn with


MEANINGS = {
    "sum": _Meaning(np.add, "SUM", "biufc"),
    "prod": _Meaning(np.multiply, "PROD", "ifc"),
    "min": _Meaning(np.minimum, "MIN", "iuf"),
    "max": _Meaning(np.maximum, "MAX", "iuf"),
    "any": _Meaning(np.logical_or, "LOR", "bif"),
    "all": _Meaning(np.logical_and, "LAND", "bif"),
    "and": _Meaning(np.bitwise_and, "BAND", "iu"),
    "or": _Meaning(np.bitwise_or, "BOR", "iu"),
    "xor": _Meaning(np.bitwise_xor, "BXOR", "iu"),
    "mean": _Meaning(np.add, "SUM", "if"),
    "fmax": _Meaning(np.fmax, "MAX", "f"),  # the data have no NaN
    "gcd": _Meaning(np.gcd, None, "i"),
    "magnitude": _Meaning(_magnitude, None, "if"),
}
_ELEMENTWISE = pycoll.Op(_magnitude, commutative=True, identity=0, elementwise=True)


def spellings(name: str) -> tuple[str, ...]:
    special = {"mean": ("name",), "fmax": ("ufunc",), "gcd": ("ufunc",)}
    if name == "magnitude":
        return ("function", "Op")
    return special.get(name, ("name", "name", "mpi", "ufunc"))


@functools.cache
def user_op(function: Callable[..., Any], dtype: np.dtype[Any]) -> MPI.Op:
    """Made once and never freed, since mpi4py has room for only 32."""

    def fold(left: Any, right: Any, _: MPI.Datatype) -> None:
        into = np.frombuffer(right, dtype)
        function(np.frombuffer(left, dtype), into, out=into)

    return MPI.Op.Create(fold, commute=True)


class Op(NamedTuple):
    name: str = "sum"
    spelling: str = "name"

    def __str__(self) -> str:
        meaning = MEANINGS[self.name]
        spelled = {"mpi": f"MPI.{meaning.mpi}", "ufunc": f"np.{meaning.function.__name__}"}
        return self.name if self.spelling == "name" else spelled.get(self.spelling, self.spelling)

    @property
    def label(self) -> str | None:
        return None if self == Op() else str(self)

    @property
    def function(self) -> Callable[..., Any]:
        return MEANINGS[self.name].function

    def ours(self, scope: Scope) -> str | None:
        """The argument, or `None` for the default."""
        if self.spelling == "name":
            return None if self == Op() else repr(self.name)
        if self.spelling == "mpi":
            return scope.name(getattr(MPI, str(MEANINGS[self.name].mpi)), "op")
        return scope.name(_ELEMENTWISE if self.spelling == "Op" else self.function, "op")

    def theirs(self, scope: Scope, dtype: np.dtype[Any]) -> str:
        name = MEANINGS[self.name].mpi
        return scope.name(getattr(MPI, name) if name else user_op(self.function, dtype), "op")

    def dtypes(self, dtype: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """That in which `dtype` is folded, and that of the result, as the guide gives them."""
        if self.name in ("any", "all"):
            dtype = np.dtype(bool)
        elif self.name == "mean" and dtype.kind != "f":
            dtype = np.dtype(np.float64)
        elif dtype.kind == "b":
            dtype = np.dtype(np.int64)
        return (np.dtype(np.float32) if dtype == np.float16 else dtype), dtype

    def values(self, form: Form, scope: Scope, rank: int) -> Array:
        """Data whose fold overflows no dtype, and depends on every rank's."""
        if self.name == "prod":
            signs = form._replace(dtype=np.dtype(int)).values(scope, rank, 2)
            return np.asarray(2 * signs - 1, form.dtype)
        if self.name in ("any", "all"):
            return form.values(scope, rank, 2)
        narrow = self.function is np.add and form.dtype.itemsize <= 2
        return form.values(scope, rank, 127 // scope.size + 1 if narrow else 100)

    def identity(self, dtype: np.dtype[Any]) -> Array | None:
        if self.name in ("min", "max", "fmax"):
            limits = np.iinfo(dtype) if dtype.kind in "iu" else None
            low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
            return np.array(high if self.name == "min" else low, dtype)
        identity = 0 if self.spelling == "Op" else getattr(self.function, "identity", None)
        return None if identity is None else np.array(identity).astype(dtype)

    def fold(self, operands: Sequence[Array]) -> Array:
        inner, result = self.dtypes(operands[0].dtype)
        total = functools.reduce(self.function, [operand.astype(inner) for operand in operands])
        return np.asarray(total / len(operands) if self.name == "mean" else total).astype(result)

    def result(
        self, collective: str, inputs: Sequence[Array], rank: int, root: int, initial: int | None
    ) -> Array | None:
        """What `rank` gets from a reduction of these. For reduce_scatter, all the parts."""
        if collective == "reduce" and rank != root:
            return None
        operands = list(inputs[: {"scan": rank + 1, "exscan": rank}.get(collective, len(inputs))])
        if initial is not None:
            operands.insert(0, np.full_like(inputs[0], initial))
        if operands:
            return self.fold(operands)
        identity = self.identity(self.dtypes(inputs[0].dtype)[1])
        return None if identity is None else np.full(inputs[0].shape, identity)
