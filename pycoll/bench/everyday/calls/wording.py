"""The ways to write one mpi4py call: its buffers, their specifications, and its keywords."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pycoll.bench.everyday.arrays import RECORD, Array
from pycoll.bench.everyday.cell import Scope
from pycoll.bench.pages import placed
from pycoll.transport.mpi.library import MPI

PAIRS = {
    name: np.dtype([("value", code), ("index", "i")], align=True)
    for name, code in {"DOUBLE_INT": "d", "FLOAT_INT": "f", "TWOINT": "i", "LONG_INT": "l"}.items()
}
# The datatypes that mpi4py infers from NumPy's buffers.
_INFERRED = {
    np.dtype(code): name
    for code, name in {
        "?": "C_BOOL",
        "b": "SIGNED_CHAR",
        "B": "UNSIGNED_CHAR",
        "h": "SHORT",
        "i": "INT",
        "I": "UNSIGNED",
        "l": "LONG",
        "L": "UNSIGNED_LONG",
        "f": "FLOAT",
        "d": "DOUBLE",
        "F": "C_FLOAT_COMPLEX",
        "D": "C_DOUBLE_COMPLEX",
    }.items()
}
_NAMES = _INFERRED | {dtype: name for name, dtype in PAIRS.items()} | {RECORD: "BYTE"}
UNTYPED = ("bytearray", "bytes", "MPI.buffer")  # holders that do not say what their elements are


def call(method: str, style: str, given: Mapping[str, str], options: Mapping[str, object]) -> str:
    """The call's text, without its `comm.`.

    style: "positional"; "keywords" for the options; "all keywords"; or "short", which leaves out
        the options that have their default.
    """
    if style == "short":
        options = {key: value for key, value in options.items() if value not in (0, "MPI.SUM")}
    words = [f"{key}={value}" if style == "all keywords" else value for key, value in given.items()]
    words += [
        f"{key}={value}" if style != "positional" else f"{value}" for key, value in options.items()
    ]
    return f"{method}({', '.join(words)})"


class _Tensor:
    """Has DLPack and no buffer protocol, as torch's and JAX's arrays do."""

    def __init__(self, data: Array) -> None:
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


def hold(values: Array, holder: str, offset: int, writable: bool) -> tuple[object, Array]:
    """A buffer with these values, and a flat view of its memory."""
    held: Any
    if holder in ("bytes", "bytearray"):
        held = (bytearray if writable or holder == "bytearray" else bytes)(values.tobytes())
        return held, np.frombuffer(held, values.dtype)
    if holder == "array.array":
        held = array.array(values.dtype.char, values.tobytes())
        return held, np.frombuffer(held, values.dtype)
    flat = placed([values.size], values.dtype, offset)
    flat[:] = values.reshape(-1)
    held = flat.reshape(values.shape, order="F" if holder == "fortran" else "C")
    held.flags.writeable = writable or holder != "readonly"
    if holder == "MPI.buffer":
        return MPI.buffer.fromaddress(flat.ctypes.data, flat.nbytes), flat
    if holder == "scalar" and values.size == 1 and not writable:
        return flat[0], flat
    if holder == "DLPack":
        return _Tensor(held), flat
    return held.data if holder == "memoryview" else held, flat


@functools.cache
def _every_other(name: str, count: int) -> MPI.Datatype:
    datatype: MPI.Datatype = getattr(MPI, name)
    return datatype.Create_vector(count, 1, 2).Commit()


class Wording(NamedTuple):
    """How a buffer is passed.

    holder: "" for a plain array; or fortran, readonly, memoryview, array.array, DLPack, one of
        `UNTYPED`, or scalar, which sends a single element as a NumPy scalar.
    datatype: "" to have it inferred; "name" as in MPI.LONG; "sized" as in MPI.INT64_T; "code" as
        in "l"; or "vector", a derived type that takes every other element of a single block.
    length: of a plain message: "" to have it inferred, "count", or "offset" for (count, 0).
    counts: of a v-form: "counts" alone, "pair" for (counts, displs), or "apart" for counts, displs.
    sequence: what holds those: list, tuple, "int32-tuple" of NumPy's integers, or a NumPy dtype.
    """

    holder: str = ""
    datatype: str = ""
    length: str = ""
    counts: str = "apart"
    sequence: str = "list"
    brackets: str = "[]"

    def _datatype(self, dtype: np.dtype[Any]) -> str:
        if self.datatype == "code":
            return repr(dtype.char)
        if self.datatype == "sized" and dtype.kind in "iu":
            return f"MPI.{dtype.name.upper()}_T"
        return f"MPI.{_NAMES[dtype]}"

    def _joined(self, *words: str) -> str:
        return self.brackets[0] + ", ".join(words) + self.brackets[1]

    def integers(self, scope: Scope, name: str, values: Sequence[int]) -> str:
        kinds: dict[str, Callable[[Sequence[int]], object]] = {
            "list": list,
            "tuple": tuple,
            "int32-tuple": lambda values: tuple(np.array(values, np.int32)),
            "int32": functools.partial(np.array, dtype=np.int32),
            "int64": functools.partial(np.array, dtype=np.int64),
        }
        scope.variables[name] = kinds[self.sequence](values)
        return name

    def plain(self, scope: Scope, name: str, dtype: np.dtype[Any], count: int) -> str:
        """A message of `count` elements, or of that many for each rank."""
        if self.datatype == "vector":
            scope.variables[f"{name}_vector"] = _every_other(_NAMES[dtype], count)
            return self._joined(name, "1", f"{name}_vector")
        words = []
        if self.length:
            scope.variables[f"{name}_count"] = count * _units(dtype)
            words.append(f"({name}_count, 0)" if self.length == "offset" else f"{name}_count")
        if self.datatype:
            words.append(self._datatype(dtype))
        return self._joined(name, *words) if words else name

    def ragged(
        self, scope: Scope, name: str, dtype: np.dtype[Any], counts: Sequence[int], gap: int
    ) -> str:
        """A v-form's message, with `gap` elements after each block."""
        lengths = self.integers(scope, f"{name}_counts", [n * _units(dtype) for n in counts])
        starts = self.integers(scope, f"{name}_displs", _starts(counts, gap, _units(dtype)))
        datatype = [self._datatype(dtype)] if self.datatype else []
        # mpi4py takes a tuple that stands alone for (counts, displs).
        if self.counts == "counts" and not gap and not self.sequence.endswith("tuple"):
            return self._joined(name, lengths, *datatype)
        if self.counts == "apart" and datatype:
            return self._joined(name, lengths, starts, *datatype)
        return self._joined(name, f"({lengths}, {starts})", *datatype)

    def with_datatypes(
        self, scope: Scope, name: str, dtype: np.dtype[Any], counts: Sequence[int], gap: int
    ) -> str:
        """Alltoallw's message."""
        lengths = self.integers(scope, f"{name}_counts", [n * _units(dtype) for n in counts])
        starts = self.integers(scope, f"{name}_displs", _starts(counts, gap, dtype.itemsize))
        scope.variables["datatypes"] = [getattr(MPI, _NAMES[dtype])] * len(counts)
        return self._joined(name, lengths, starts, "datatypes")


def _units(dtype: np.dtype[Any]) -> int:
    """How many of its datatype make an element."""
    return dtype.itemsize if dtype == RECORD else 1


def _starts(counts: Sequence[int], gap: int, scale: int) -> list[int]:
    return [0, *itertools.accumulate((count + gap) * scale for count in counts[:-1])]
