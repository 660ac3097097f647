# mypy: no-warn-return-any
"""What the adapter needs to know of MPI's datatypes and ops."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import DType
from pycoll.ops import MEANINGS

_OPS = {meaning.mpi_name: meaning.name or function for function, meaning in MEANINGS.items()}
_ARITHMETIC, _ORDER = ("SUM", "PROD"), ("MIN", "MAX")
_BITS, _TRUTHS = ("BAND", "BOR", "BXOR"), ("LAND", "LOR", "LXOR")
_SIGNED = "SIGNED_CHAR SHORT INT LONG LONG_LONG INT8_T INT16_T INT32_T INT64_T"
_UNSIGNED = "UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG"
_UNSIGNED += " UINT8_T UINT16_T UINT32_T UINT64_T"
_COMPLEX = "C_FLOAT_COMPLEX C_DOUBLE_COMPLEX C_LONG_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX"
_COMPLEX += " CXX_DOUBLE_COMPLEX COMPLEX DOUBLE_COMPLEX COMPLEX8 COMPLEX16"
_PAIRS = "SHORT_INT TWOINT FLOAT_INT LONG_INT DOUBLE_INT"
# Datatypes, NumPy's kind for them, and the ops that MPI defines on them. They go by name, since a
# size does not tell REAL16 from LONG_DOUBLE.
_FOLDED: list[tuple[str, str, tuple[str, ...]]] = [
    (f"{_SIGNED} INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8", "i", _ARITHMETIC + _ORDER + _BITS),
    ("AINT COUNT OFFSET", "i", _ARITHMETIC + _ORDER + _BITS),
    (_UNSIGNED, "u", _ARITHMETIC + _ORDER + _BITS),
    ("FLOAT DOUBLE LONG_DOUBLE REAL DOUBLE_PRECISION REAL4 REAL8", "f", _ARITHMETIC + _ORDER),
    (_COMPLEX, "c", _ARITHMETIC),
    ("C_BOOL CXX_BOOL", "b", _TRUTHS),
    ("BYTE", "u", _BITS),
]

_Datatype, _Op = MPI.Datatype, MPI.Op
_predefined: dict[int, Kind] = {}  # by handle
_by_code: dict[str, Kind] = {}
_by_number: list[Any] = [None] * 32  # by NumPy's type number


class Folding:
    """How the native calls carry out one op on one datatype."""

    def __init__(self, dtype: DType, op: Any, ufunc_name: str | None = None) -> None:
        self.dtype, self.op = dtype, op
        self.ufunc_name = ufunc_name  # in place of `op`, one of `pycoll._util.ufuncs`


class Kind:
    """A datatype. It is *dense* if its items are simply a run of bytes."""

    def __init__(self, datatype: Any) -> None:
        self.datatype = datatype
        self.size: int = datatype.size if datatype else 0
        self.extent: int = datatype.extent if datatype else 0
        self.dense = bool(datatype) and self.size == self.extent and _is_in_order(datatype)
        self.foldings: dict[int, Folding] = {}  # by the op's handle
        self.fields: list[tuple[int, int]] = []  # of a pair with padding: starts and lengths

    def folding(self, op: Any) -> Folding | None:
        return self.foldings.get(op.handle) if type(op) is _Op else None


def _is_in_order(datatype: Any) -> bool:
    if datatype.is_predefined:
        return datatype.size == datatype.extent
    if datatype.combiner not in (MPI.COMBINER_CONTIGUOUS, MPI.COMBINER_DUP):
        return False
    (inner,) = datatype.Get_contents()[-1]
    in_order = _is_in_order(inner)
    inner.free()
    return in_order


def _foldings(datatype: Any) -> dict[int, Folding]:
    def is_among(names: str) -> bool:
        return any(datatype == getattr(MPI, name) for name in names.split())

    found = {}
    for names, kind, ops in _FOLDED:
        if is_among(names):
            dtype = np.dtype(f"{kind}{datatype.size}")
            found = {name: Folding(dtype, _OPS[name]) for name in ops}
    if is_among(f"{_SIGNED} {_UNSIGNED}"):
        dtype = np.dtype(f"u{datatype.size}")
        found |= {name: Folding(dtype, None, name.lower()) for name in _TRUTHS}
    for pair in filter(is_among, _PAIRS.split()):
        dtype = np.dtype(f"c{datatype.extent}")
        found = {op: Folding(dtype, None, f"{op}_{pair}".lower()) for op in ("MINLOC", "MAXLOC")}
    return {getattr(MPI, name).handle: folding for name, folding in found.items()}


def _fields_of_pair(size: int) -> list[tuple[int, int]]:
    """A value and an int, which is aligned."""
    index = MPI.INT.size
    value = size - index
    return [(0, size)] if value >= index else [(0, value), (index, index)]


def is_datatype(value: object) -> bool:
    return type(value) is _Datatype or isinstance(value, (_Datatype, str))


def kind_of(datatype: Any) -> Kind:
    """Of a datatype or a type code."""
    if type(datatype) is not _Datatype and not isinstance(datatype, _Datatype):
        return of_code(datatype)
    kind = _predefined.get(datatype.handle)
    if kind is None:
        kind = Kind(datatype)
        if datatype and datatype.is_predefined:
            kind.datatype, kind.foldings = _Datatype(datatype), _foldings(datatype)
            if kind.foldings and not kind.dense:
                kind.fields = _fields_of_pair(kind.size)
            _predefined[datatype.handle] = kind
    return kind


def of_code(code: Any) -> Kind:
    kind = _by_code.get(code)
    if kind is None:
        try:
            datatype = _Datatype.fromcode(code)
        except (TypeError, ValueError):
            raise KeyError(f"cannot map {code!r} to MPI datatype") from None
        kind = _by_code[code] = kind_of(datatype)
    return kind


def of_number(number: int) -> Kind:
    """Of one of NumPy's own number types."""
    if _by_number[number] is None:
        _by_number[number] = of_code(nd.dtype_of(number).char)
    return _by_number[number]
