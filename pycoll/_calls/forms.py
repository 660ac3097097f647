"""The dtype and row shape of a gather's parts, where they are short enough for two words.

Those travel with the lengths and are left out of the digest, so that a rank which gives an empty
list, and so knows neither, can take them from its peers. Its words are zeros.
"""

from __future__ import annotations

import numpy as np

from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array
from pycoll._util.text import disagreement, name_call
from pycoll.errors import MismatchError

NOTHING = np.zeros(0)  # stands for an empty list
_AXES_BITS, _SHAPE_BITS = 3, 60


def shape_word(array: Array) -> int:
    """The number of axes after the first, and then their lengths; -1 if they do not fit."""
    axes, dims = nd.ndim(array) - 1, nd.dims(array)
    if not axes:
        return 0
    bits, word = _SHAPE_BITS // axes, 0
    for axis in range(axes):
        if axes >> _AXES_BITS or dims[1 + axis] >> bits:
            return -1
        word = word << bits | dims[1 + axis]
    return word << _AXES_BITS | axes


def agree(engine: Engine, source: Array) -> Array:
    """Once the records have come: `source`, or for an empty list what stands in for it."""
    sent, received = nd.words(engine.sent, 0), nd.words(engine.received, 0)
    for peer in range(engine.size):
        if received[3 * peer + 1] != sent[1] or received[3 * peer + 2] != sent[2]:
            return _settle(engine, source)
    return source


def _settle(engine: Engine, source: Array) -> Array:
    records = engine.received.view(np.int64).reshape(-1, 3).tolist()
    known = {rank: (dtype, shape) for rank, (_, dtype, shape) in enumerate(records) if dtype}
    forms = set(known.values())
    if len(forms) == 1:
        return _empty_of(*forms.pop()) if source is NOTHING else source
    said = {}
    for rank, form in known.items():
        part = _empty_of(*form)
        shape = ", ".join(["*", *map(str, part.shape[1:])])
        said[rank] = f"{engine._first.signature.name}({part.dtype}[{shape}])"  # type: ignore[union-attr]
    raise MismatchError(disagreement(name_call(engine.current, engine.name), said))


def _empty_of(dtype: int, shape: int) -> Array:
    axes, packed, lengths = shape % 2**_AXES_BITS, shape >> _AXES_BITS, [0]
    for _ in range(axes):
        packed, length = divmod(packed, 1 << _SHAPE_BITS // axes)
        lengths.insert(1, length)
    return np.empty(lengths, dtype.to_bytes(8).lstrip(b"\0").decode())
