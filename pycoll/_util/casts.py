"""Whether values survive a change of dtype. NumPy wraps, cuts and rounds them in silence."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from pycoll._util.ndarrays import Array, DType

_HUGE = 2**53


def _exactly(part: Any) -> Any:
    """A real number as one of Python's, which compare with each other exactly."""
    if isinstance(part, np.longdouble):
        return Fraction(*part.as_integer_ratio()) if np.isfinite(part) else float(part)
    return part.item() if isinstance(part, np.generic) else part


def sort_key(value: Any) -> Any:
    """Orders scalars as NumPy does, but does not first round them to one dtype."""
    if isinstance(value, np.generic) and (value.dtype.kind in "mMSU" or value.dtype.names):
        return value, 0
    if isinstance(value, complex | np.complexfloating):
        return _exactly(value.real), _exactly(value.imag)
    return _exactly(value), 0


def are_equal(first: Any, second: Any) -> bool:
    """Of two scalars. A NaN equals a NaN."""
    pairs = zip(sort_key(first), sort_key(second), strict=True)
    return all(a == b or (a != a and b != b) for a, b in pairs)


def scalar_in(dtype: DType, value: Any) -> Any:
    """A number in that dtype if it fits exactly, and otherwise as it is."""
    if type(value) is dtype.type:
        return value
    if isinstance(value, complex | np.complexfloating) and dtype.kind != "c":
        return value
    try:
        with np.errstate(all="ignore"):
            converted = np.array(value, dtype)[()]
    except (OverflowError, TypeError, ValueError):
        return value
    return converted if are_equal(converted, value) else value


def stack(values: list[Any], dtype: DType | None) -> Array:
    """Scalars of several types as a vector: in `dtype` if that holds them all, else as a list."""
    if dtype is not None and dtype.kind not in "mM":  # a bare number would be given a unit
        converted = [scalar_in(dtype, value) for value in values]
        if all(type(value) is dtype.type for value in converted):
            return np.array(converted, dtype)
    array = np.array(values)
    if array.dtype.kind == "f" and all(isinstance(value, int) for value in values):
        return np.array(values, object)  # NumPy would round a mix of huge and negative integers
    if array.dtype.kind not in "fc" or any(abs(value.real) >= _HUGE for value in array.tolist()):
        require_exact(values, array, "the scalars mix")
    return array


def keeps(before: Array, after: Array) -> bool:
    """Whether a cast has changed no value, unless by rounding it to a float."""
    was, now = before.dtype, after.dtype
    if was.names and now.names:
        return all(keeps(before[a], after[b]) for a, b in zip(was.names, now.names, strict=True))
    if now.kind in "SU":
        return np.array_equal(before.astype(now.kind), after)
    if was.kind in "mM":
        return was.kind == now.kind and after.astype(was).tobytes() == before.tobytes()
    if now.kind in "fc" and was.kind in "biufc":
        return not np.any(np.isinf(after) & np.isfinite(before))
    return now.kind not in "biu" or bool(after.tolist() == before.tolist())


def fitted(array: Array, dtype: DType) -> Array | None:
    """A copy in that dtype, if it `keeps` the values."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    return converted if keeps(array, converted) else None


def store(numbers: Array, dtype: DType, name: str) -> Array:
    """Python's numbers in a buffer's dtype. A float may be rounded, but nothing else may change."""
    with np.errstate(all="ignore"):
        stored = numbers.astype(dtype)
    if dtype.kind not in "fc":
        changed = numbers[stored != numbers].tolist()
    elif numbers.dtype.kind in "fc":
        changed = numbers[np.isinf(stored) & np.isfinite(numbers)].tolist()
    else:
        changed = _rounded_integers(numbers, stored)
    if changed:
        raise ValueError(f"{name} cannot hold {changed[0]!r}, since its dtype is {dtype}")
    return stored


def require_exact(x: Any, array: Array, subject: str) -> None:
    """`x` has parts of several types, which NumPy has brought to the one dtype of `array`."""
    if array.dtype.kind in "SU":
        kind = str if array.dtype.kind == "U" else bytes
        values = _as_objects(x).ravel()
        changed = [value for value in values if not isinstance(value, kind)]
        for value in () if changed else values:
            require_no_padding(value)
    elif array.dtype.kind in "fc":
        changed = _rounded_integers(x, array)
    elif array.dtype.kind in "mM":
        others = [part for part in _parts_of(x) if part.dtype != array.dtype]
        changed = [
            part[()]
            for part in others
            if part.size and (part.dtype.kind not in "mM" or fitted(part, array.dtype) is None)
        ]
    else:
        return
    if changed:
        raise TypeError(
            f"{subject} types, so that {changed[0]!r} would be changed to fit {array.dtype}; "
            "use one dtype, pass each type in a call of its own, or use an _object call"
        )


def require_no_padding(text: str | bytes) -> None:
    if text[-1:] == ("\0" if isinstance(text, str) else b"\0"):
        raise TypeError(
            f"a string ends in a NUL ({text[-20:]!r}), which an array of strings would drop; "
            "strip it, or use an _object call"
        )


def no_common_dtype(values: list[Any]) -> TypeError:
    firsts = {type(value): rank for rank, value in reversed(list(enumerate(values)))}
    found = [f"{values[rank]!r:.40} on rank {rank}" for rank in sorted(firsts.values())]
    return TypeError(
        f"the scalars mix types that no one dtype holds: {', '.join(found)}; convert them to one "
        "type, or use an _object call"
    )


def _rounded_integers(x: Any, floats: Array) -> list[Any]:
    real = np.asarray(floats.real)
    large = np.abs(real) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    pairs = zip(_as_objects(x)[large], real[large], strict=True) if large.any() else ()
    return [
        was for was, now in pairs if isinstance(was, int | np.integer) and not are_equal(was, now)
    ]


def _parts_of(x: Any) -> Iterator[Array]:
    if isinstance(x, list | tuple):
        for item in x:
            yield from _parts_of(item)
    else:
        yield np.asarray(x)


def _as_objects(x: Any) -> Array:
    return np.asarray(x.astype(object) if hasattr(x, "astype") else x, object)
