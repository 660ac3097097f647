"""MPI's predefined datatypes, the ops that the standard allows on each, and values for them."""

import functools
from typing import NamedTuple

import numpy as np

from pycoll.transport.mpi.library import MPI

_ARITHMETIC, _ORDER = ["SUM", "PROD"], ["MIN", "MAX"]
_BITS, _LOGIC = ["BAND", "BOR", "BXOR"], ["LAND", "LOR", "LXOR"]
_GROUPS = [
    (
        _ARITHMETIC + _ORDER + _BITS + _LOGIC,
        "SIGNED_CHAR:b UNSIGNED_CHAR:B SHORT:h UNSIGNED_SHORT:H INT:i UNSIGNED:I LONG:l "
        "UNSIGNED_LONG:L LONG_LONG:q UNSIGNED_LONG_LONG:Q INT8_T:b UINT8_T:B INT16_T:h UINT16_T:H "
        "INT32_T:i UINT32_T:I INT64_T:l UINT64_T:L",
    ),
    (
        _ARITHMETIC + _ORDER + _BITS,
        "AINT:l OFFSET:l COUNT:l INTEGER:i INTEGER1:b INTEGER2:h INTEGER4:i INTEGER8:l",
    ),
    (
        _ARITHMETIC + _ORDER,
        "FLOAT:f DOUBLE:d LONG_DOUBLE:g REAL:f DOUBLE_PRECISION:d REAL4:f REAL8:d FLOAT16_T:e",
    ),
    (
        _ARITHMETIC,
        "C_FLOAT_COMPLEX:F C_DOUBLE_COMPLEX:D C_LONG_DOUBLE_COMPLEX:G CXX_FLOAT_COMPLEX:F "
        "CXX_DOUBLE_COMPLEX:D COMPLEX:F DOUBLE_COMPLEX:D COMPLEX8:F COMPLEX16:D",
    ),
    (_LOGIC, "C_BOOL:? CXX_BOOL:?"),
    (_BITS, "BYTE:B"),
    (
        ["MINLOC", "MAXLOC"],
        "SHORT_INT:h,i INT_INT:i,i LONG_INT:l,i FLOAT_INT:f,i DOUBLE_INT:d,i LONG_DOUBLE_INT:g,i",
    ),
    ([], "CHAR:b WCHAR:i"),
]
_COMMON = {"DOUBLE", "FLOAT", "INT", "LONG", "C_DOUBLE_COMPLEX", "C_BOOL", "UNSIGNED_CHAR", "BYTE"}
OPS = [*_ARITHMETIC, *_ORDER, *_BITS, *_LOGIC, "MINLOC", "MAXLOC"]


class Kind(NamedTuple):
    name: str
    dtype: np.dtype
    ops: list

    @property
    def datatype(self):
        return getattr(MPI, self.name)


@functools.cache
def kinds():
    """Those that this MPI has."""
    found = []
    for ops, text in _GROUPS:
        for name, code in (word.split(":") for word in text.split()):
            dtype, datatype = np.dtype(code, align=True), getattr(MPI, name, None)
            if datatype and datatype.size and datatype.extent == dtype.itemsize:
                found.append(Kind(name, dtype, ops))
    return found


def draw_kind(rng, op=None):
    allowed = [kind for kind in kinds() if op is None or op in kind.ops]
    common = [kind for kind in allowed if kind.name in _COMMON]
    return rng.choice(common if common and rng.random() < 0.5 else allowed)


def numbers(rng, dtype, count, op=None):
    """Five ranks' values fold exactly, and without overflow, in any order."""
    items = np.zeros(count, dtype)
    if dtype.names:  # few values, so that there are ties
        items["f0"], items["f1"] = rng.integers(-1, 2, count), rng.integers(-9, 99, count)
    elif dtype.kind == "b":
        items[:] = rng.random(count) < {"LAND": 0.8, "LOR": 0.2}.get(op, 0.5)
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if op == "PROD":
            low, high = max(low, -2), 2
        elif op == "SUM":
            low, high = low // 8, high // 8
        items[:] = rng.integers(low, high, count, dtype, endpoint=True)
        if op in _LOGIC:
            items[rng.random(count) < {"LAND": 0.2, "LOR": 0.8}.get(op, 0.5)] = 0
    else:
        limit = 2 if op == "PROD" else 2 ** min(np.finfo(dtype).nmant - 3, 60)
        for part in (items.real, items.imag) if dtype.kind == "c" else (items,):
            part[:] = rng.integers(-limit, limit + 1, count)
            part /= 2
    items.view(np.uint8).reshape(count, dtype.itemsize)[:, padding(dtype)] = 0
    return items


@functools.cache
def padding(dtype):
    """Which of an item's bytes hold nothing, so that MPI may leave anything there."""
    unused = np.zeros(dtype.itemsize, bool)
    if dtype.names:
        unused[:] = True
        for field, offset in dtype.fields.values():
            unused[offset : offset + field.itemsize] = padding(field)
    elif dtype.char in "gG" and np.finfo(dtype).nmant == 63:  # x87's 10 bytes in 16
        unused.reshape(-1, 16)[:, 10:] = True
    return unused


class Shape(NamedTuple):
    """A datatype, measured in the predefined items that it is made of."""

    datatype: object
    items: int = 1
    extent: int = 1
    overhang: int = 0  # how far the last entry reaches past its extent


def draw_derived(call, kind, unit):
    """A datatype of 1 or `unit` items."""
    base, width = kind.datatype, kind.dtype.itemsize
    method, arguments, *measures = call.own.choice(
        [
            ("Dup", (), 1, 1),
            ("Create_contiguous", (unit,), unit, unit),
            ("Create_resized", (0, 2 * width), 1, 2),
            ("Create_vector", (unit, 1, 2), unit, 2 * unit - 1),
            ("Create_subarray", ([unit + 2], [unit], [1]), unit, unit + 2),
            # These two have no gaps, and yet are not the buffer's bytes from its start.
            ("Create_indexed_block", (1, list(range(unit))[::-1]), unit, unit),
            ("Create_indexed", ([unit], [1]), unit, unit, 1),
        ]
    )
    label = f"MPI.{kind.name}.{method}({str(list(arguments))[1:-1]})"
    return Shape(call.owned(getattr(base, method)(*arguments).Commit(), label), *measures)
