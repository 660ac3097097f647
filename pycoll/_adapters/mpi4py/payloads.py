"""A point-to-point message's buffer as bytes. It is the compiled `Message`, for plain modules."""

from __future__ import annotations

from typing import Any

from pycoll._adapters.mpi4py import specs
from pycoll._util.ndarrays import Array


def read(spec: Any) -> Array:
    """The bytes where they lie, if they are one run, and otherwise a copy."""
    return specs.to_send(spec).read()


class Room:
    """Where a message is to go. Making it checks the specification."""

    def __init__(self, spec: Any) -> None:
        self.message = specs.to_receive(spec)

    def fill(self, data: Array) -> None:
        self.message.write_block(0, data)
