# mypy: no-warn-return-any
"""Telling dtypes apart, for whatever is cached by dtype.

A dtype is no fit key. Equal ones may differ in metadata, alignment or scalar type. And the fields
of a record, at any depth, can be renamed in place, which leaves its hash as it was.
"""

from __future__ import annotations

from typing import Any

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import DType


class _Same:
    """Compares by identity, since a value in metadata need not be hashable."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def key_of(dtype: Any) -> object:
    """It never changes, and is equal only for dtypes that nothing tells apart."""
    code = nd.code_of(dtype)
    if code >= 0 and dtype is nd.dtype_of(code):
        return code
    metadata, names = dtype.metadata, dtype.names
    if metadata is not None:
        metadata = tuple([(k, v if type(v) is str else _Same(v)) for k, v in metadata.items()])
    if names is not None:
        fields, parts = dtype.fields, [dtype.type, dtype.isalignedstruct, nd.itemsize(dtype)]
        for name in names:
            field = fields[name]
            parts += (key_of(field[0]), field[1:])
        return metadata, names, tuple(parts)
    if dtype.subdtype is not None:
        return metadata, key_of(dtype.base), dtype.shape
    return metadata, dtype, dtype.type, dtype.str


def names_in(dtype: DType) -> list[Any] | None:
    """Each record in it, followed by the names that it has now; `None` if it is no record."""
    if nd.is_plainly_native(dtype) or dtype.fields is None:
        return None
    found = [dtype, dtype.names]
    for field in dtype.fields.values():
        found += names_in(field[0].base) or ()
    return found


def are_unchanged(names: list[Any]) -> bool:
    """Whether no field has been renamed since `names_in`."""
    for index in range(0, len(names), 2):  # noqa: SIM110 (a generator would cost more than the call)
        if names[index].names is not names[index + 1]:
            return False
    return True


def are_same(first: DType, second: DType) -> bool:
    return first is second or bool(key_of(first) == key_of(second))
