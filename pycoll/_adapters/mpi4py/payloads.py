# mypy: no-warn-return-any
"""A point-to-point message's buffer as bytes. It is the compiled `Message`, for plain modules."""

from __future__ import annotations

from typing import Any

from pycoll._adapters.mpi4py import specs
from pycoll._util.ndarrays import Array
from pycoll.transport import typemaps


def read(spec: Any) -> Array:
    """The bytes where they lie, if they are one run, and otherwise a copy."""
    data = specs.to_send(spec).read()
    return typemaps.copy_of(data) if typemaps.is_mapped(data) else data


class Room:
    """Where a message is to go. Making it checks the specification."""

    def __init__(self, spec: Any) -> None:
        self.message = specs.to_receive(spec)

    def fill(self, data: Array) -> None:
        self.message.write_block(0, data)
