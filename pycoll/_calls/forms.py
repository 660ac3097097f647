"""The dtype, axis and row shape of a gather's parts, where they are short enough for two words.

Those travel with the lengths and are left out of the digest. So strings may differ in width, and a
rank which gives an empty list, and so knows no form, can take its peers'. Its words are zeros.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pycoll._faults.control import DisagreementError
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType

NOTHING = np.zeros(0)  # stands for an empty list
AXIS_UNIT = 1 << 56  # the first word has the axis above the dtype's name
_AXES_BITS, _SHAPE_BITS = 3, 60


class Form(NamedTuple):
    dtype: DType
    axis: int
    shape: tuple[int, ...]  # with 0 along the axis

    def is_like(self, other: Form) -> bool:
        kinds = self.dtype.kind + other.dtype.kind
        return self[1:] == other[1:] and (self.dtype == other.dtype or kinds in ("SS", "UU"))

    def text(self, name: str) -> str:
        lengths = ["*" if axis == self.axis else str(n) for axis, n in enumerate(self.shape)]
        along = f", axis={self.axis}" if self.axis else ""
        return f"{name}({self.dtype}[{', '.join(lengths)}]{along})"


def shape_word(array: Array, joined: int) -> int:
    """The number of axes but the joined one, and then their lengths; -1 if they do not fit."""
    axes, dims = nd.ndim(array) - 1, nd.dims(array)
    if not axes:
        return 0
    bits, word = _SHAPE_BITS // axes, 0
    for axis in range(axes + 1):
        if axis != joined:
            if axes >> _AXES_BITS or dims[axis] >> bits:
                return -1
            word = word << bits | dims[axis]
    return word << _AXES_BITS | axes


def are_alike(engine: Engine) -> bool:
    """Once the records have come."""
    sent, received = nd.words(engine.scratch.sent, 0), nd.words(engine.scratch.received, 0)
    for peer in range(engine.size):
        if received[3 * peer + 1] != sent[1] or received[3 * peer + 2] != sent[2]:
            return False
    return True


def reconcile(records: list[list[int]], own: int, axis: int, name: str) -> list[Form]:
    """Each rank's form, if they are not all alike. `axis` is the one that rank `own` named."""
    known = {rank: _form_of(*words) for rank, (_, *words) in enumerate(records) if words[0]}
    some = next(iter(known.values()))
    said = {rank: form.text(name) for rank, form in known.items()}
    if own not in known and axis not in (some.axis, some.axis - len(some.shape)):
        said[own] = f"{name}([], axis={axis})"
    elif all(form.is_like(some) for form in known.values()):
        return [known.get(rank, some) for rank in range(len(records))]
    raise DisagreementError(said)


def _form_of(first: int, shape: int) -> Form:
    axis, name = divmod(first, AXIS_UNIT)
    (packed, axes), lengths = divmod(shape, 1 << _AXES_BITS), []
    for _ in range(axes):
        packed, length = divmod(packed, 1 << _SHAPE_BITS // axes)
        lengths.append(length)
    lengths.reverse()
    lengths.insert(axis, 0)
    return Form(np.dtype(name.to_bytes(8).lstrip(b"\0").decode()), axis, tuple(lengths))
