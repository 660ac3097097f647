"""What an array says of its values beyond their dtype and shape: units, labels and masks.

pycoll moves bare values by position. It imports no library that has such arrays, and reads instead
the attributes that those libraries have in common.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pycoll._util.ndarrays import Array

# By axis for the labels along one, and otherwise by name.
Labels = dict[int | str, str]

_NAMES = frozenset(
    ("unit", "units", "attrs", "dims", "indexes", "axes", "column_names", "columns", "mask")
)
_SHOWN = 3
# The ops whose result has another unit than their operands, or none.
_CHANGE_UNIT = frozenset(
    ("prod", "multiply", "mul", "imul", "matmul", "imatmul", "dot", "divide", "truediv", "itruediv",
     "floor_divide", "floordiv", "ifloordiv", "power", "float_power", "pow", "ipow", "arctan2",
     "any", "all", "logical_or", "logical_and", "logical_xor")
)  # fmt: skip


@functools.lru_cache(maxsize=256)
def _names_of(kind: type) -> frozenset[str]:
    return frozenset(name for name in _NAMES if hasattr(kind, name))


def _attributes(x: Any) -> dict[str, Any]:
    """Not by `getattr` alone, which on a data frame also finds a column that is named "unit"."""
    kind: Any = type(x)
    names = _names_of(kind) | _NAMES.intersection(getattr(x, "__dict__", ()))
    found = {name: getattr(x, name, None) for name in names}
    return {name: value for name, value in found.items() if not (value is None or callable(value))}


def require_no_mask(x: Any, name: str) -> None:
    kind: Any = type(x)
    if "mask" in _names_of(kind) and "mask" in _attributes(x):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost; pass its .filled(value), or its "
            "data and its mask in two calls"
        )


def of(x: Any) -> Labels:
    found = _attributes(x)
    if not found:
        return {}
    dims = found.get("dims")
    names = tuple(dims) if isinstance(dims, tuple | list) else ()
    labels: Labels = {"unit": _unit(x, found), "dims": ", ".join(map(str, names))}
    labels |= {axis: _spell(along) for axis, along in _axes(found, names).items()}
    return {key: text for key, text in labels.items() if text}


def _unit(x: Any, found: dict[str, Any]) -> str:
    attrs, columns = found.get("attrs"), found.get("columns")
    unit = found.get("unit", found.get("units"))
    if unit is None and isinstance(attrs, Mapping):
        unit = attrs.get("units")
    if unit is None and "dims" in found:  # labels may wrap an array that has units
        wrapped = _attributes(getattr(x, "data", None))
        unit = wrapped.get("unit", wrapped.get("units"))
    if unit is None and isinstance(columns, Mapping):  # a table has one for each column
        units = [of(column).get("unit", "") for column in columns.values()]
        unit = units if any(units) else None
    if unit is None or getattr(getattr(x, "dtype", None), "kind", None) in ("m", "M"):
        return ""  # a time's resolution is in its dtype
    text = str(unit)
    return "" if text == "dimensionless" else text


def _axes(found: dict[str, Any], dims: tuple[Any, ...]) -> dict[int, Any]:
    if isinstance(indexes := found.get("indexes"), Mapping):
        return {axis: indexes[dim] for axis, dim in enumerate(dims) if dim in indexes}
    if isinstance(axes := found.get("axes"), list):
        return dict(enumerate(axes))
    columns = found.get("column_names", found.get("columns"))
    return {1: list(columns)} if isinstance(columns, Iterable) else {}


def _spell(along: Any) -> str:
    """The first few, and a hash of all. Labels that are just the positions say nothing."""
    values = _in_one_form(np.asarray(along))
    if values.dtype.kind in "iu" and np.array_equal(values, np.arange(values.size)):
        return ""
    if values.dtype.kind in "iuf":
        data = values.astype(float if values.dtype.kind == "f" else np.int64).tobytes()
    elif values.dtype.kind in "mM":
        data = str(values.dtype).encode() + values.tobytes()
    else:
        data = repr(values.tolist()).encode()
    shown = [*(str(value)[:16] for value in values[:_SHOWN]), *["..."] * (values.size > _SHOWN)]
    return f"[{', '.join(shown)}] #{hashlib.blake2b(data, digest_size=8).hexdigest()}"


def _in_one_form(values: Array) -> Array:
    """Equal labels may be stored as floats or as integers, and times at any resolution."""
    forms = {"f": "i8", "m": "m8[ns]", "M": "M8[ns]"}
    if (form := forms.get(values.dtype.kind)) is None:
        return values
    with np.errstate(all="ignore"), contextlib.suppress(OverflowError):
        converted = values.astype(form)
        if converted.astype(values.dtype).tobytes() == values.tobytes():
            return converted
    return values


def of_items(items: Iterable[Any], name: str) -> Labels:
    """The labels of a list of arrays. An item of `None` stands for any that have no labels."""
    first, *others = each = [of(item) for item in items]
    for other in others:
        if other.get("unit") != first.get("unit"):
            raise TypeError(
                f"{name} mixes items with {text_of(first)} and with {text_of(other)}; convert them "
                "to one unit"
            )
    if any(other != first for other in others):  # as the parts of a table do
        unit: Labels = {"unit": first["unit"]} if "unit" in first else {}
        return unit | {0: _spell([text_of(labels) for labels in each])}
    return {key + 1 if isinstance(key, int) else key: text for key, text in first.items()}


def without_axes(labels: Labels | None, omitted: int) -> Labels:
    """`omitted` has a bit for each axis along which ranks hold different parts."""
    if not labels:
        return {}
    return {k: text for k, text in labels.items() if isinstance(k, str) or not omitted >> k & 1}


def text_of(labels: Labels) -> str:
    parts = [
        f"labels {text} on axis {key}" if isinstance(key, int) else f"{key} {text}"
        for key, text in labels.items()
    ]
    return "; ".join(parts) or "no unit or labels"


def objection(labels: Labels | None, theirs: Labels | None, name: str) -> ValueError | None:
    """An argument's unit must be that of `x`, and so must its labels, where both have some."""
    if not theirs:
        return None
    ours: Labels = {"unit": "none"} | (labels or {})
    differing = [key for key in theirs if ours.get(key, theirs[key]) != theirs[key]]
    if not differing:
        return None
    ours, theirs = ({key: each[key] for key in differing} for each in (ours, theirs))
    return ValueError(
        f"{name} has {text_of(theirs)}, but x has {text_of(ours)}; convert or reorder one so "
        "that they agree"
    )


def objection_to_op(op: str, of_out: Labels | None) -> ValueError | None:
    """`op` is an operation's name. One that the user has written is taken to keep the unit."""
    name = op.removeprefix("function ").partition(" (")[0]
    if not of_out or "unit" not in of_out or name not in _CHANGE_UNIT:
        return None
    return ValueError(
        f"out has unit {of_out['unit']}, but the result of op {name} has not the unit of its "
        "operands; pass a bare out, and give the result its unit afterwards"
    )
