# mypy: no-warn-return-any
"""What the adapter needs to know of MPI's datatypes and ops."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py import decoding
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import DType
from pycoll._util.own_work import own_work
from pycoll.ops import MEANINGS
from pycoll.transport import typemaps
from pycoll.transport.mpi import world
from pycoll.transport.mpi.library import mark_as_own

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
_lock = threading.Lock()
_known: dict[int, Kind] = {}  # by handle
_by_code: dict[str, Kind] = {}
_by_number: list[Any] = [None] * 32  # by NumPy's type number
# The handles of these never change, so they are known by their addresses, which is quicker.
_CONSTANTS = {id(each) for each in vars(MPI).values() if isinstance(each, (_Datatype, _Op))}
_SLOTS = 64
_constants: list[Any] = [None] * _SLOTS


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
        placed = decoding.decode(datatype) if datatype else None
        self.offset: int = 0 if placed is None else placed.offset  # of the type map's origin
        self.typemap: Any = None if placed is None else placed.typemap
        is_run = placed is not None and typemaps.is_run(placed.typemap)
        self.dense = is_run and not self.offset and self.size == self.extent
        self.is_committed = bool(datatype)
        self.last_blocks: list[Any] = [None, None]  # that began with it, to send and to receive
        self.foldings: dict[int, Folding] = {}  # by the op's handle
        self.fields: list[tuple[int, int]] = []  # of a pair with padding: starts and lengths
        self.constant: Any = None  # the object of mpi4py's module, if it has one
        self.last_op: Any = None
        self.last_folding: Folding | None = None

    def folding(self, op: Any) -> Folding | None:
        if op is not self.last_op or op is None:
            if type(op) is not _Op:
                return None
            if id(op) not in _CONSTANTS:
                return self.foldings.get(op.handle)
            self.last_op, self.last_folding = op, self.foldings.get(op.handle)
        return self.last_folding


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


def is_datatype(value: object) -> bool:
    return type(value) is _Datatype or isinstance(value, (_Datatype, str))


def kind_of(datatype: Any) -> Kind:
    """Of a datatype or a type code."""
    slot = system.hash_ids(datatype, None, None, None, 0) % _SLOTS
    kind = _constants[slot]
    if kind is not None and kind.constant is datatype:
        return kind
    if type(datatype) is not _Datatype and not isinstance(datatype, _Datatype):
        return of_code(datatype)
    kind = _known.get(datatype.handle) or _new_kind(datatype)
    if kind.constant is None and id(datatype) in _CONSTANTS and datatype.is_predefined:
        kind.constant = datatype
    if kind.constant is datatype:
        _constants[slot] = kind
    return kind


def _new_kind(datatype: Any) -> Kind:
    """MPI uses a freed handle again, so a derived one gets an attribute that tells of its end."""
    kind = Kind(_Datatype(datatype))
    if datatype and datatype.is_predefined:
        kind.foldings = _foldings(datatype)
        if kind.foldings and not kind.dense:
            kind.fields = decoding.fields_of_pair(kind.size)
        _known[datatype.handle] = kind
    elif datatype:
        kind.is_committed = _is_committed(datatype)
        if kind.is_committed:
            datatype.Set_attr(_keyval(), datatype.handle)
            _known[datatype.handle] = kind
    return kind


@functools.cache
def _keyval() -> int:
    return MPI.Datatype.Create_keyval(delete_fn=_forget)


def _forget(datatype: Any, key: int, handle: int) -> None:
    _known.pop(handle, None)


def _is_committed(datatype: Any) -> bool:
    """No call asks that, but this one checks it, and moves nothing since it is never started."""
    try:
        _alone().Send_init([b"\0", 1, datatype], 0).Free()
    except MPI.Exception:
        return False
    return True


def call_alone(method: str, first: Any, second: Any) -> None:
    with _lock:  # threads may not make collective calls on one communicator at once
        getattr(_alone(), method)(first, second)


@functools.cache
def _alone() -> Any:
    with own_work():
        comm = world.alone().Split()  # `Dup` would run the copy functions of its attributes
    mark_as_own(comm, "datatypes")
    return comm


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
