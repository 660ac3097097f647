"""scatter and bcast. Only the root knows what is coming, so its description goes first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pycoll._calls import blocks
from pycoll._calls.arrays import (
    Destination,
    as_array,
    counts_for,
    integer,
    native,
    plain,
    rank_in,
    require_total,
    to_front,
)
from pycoll._calls.description import HEAD, Description, describe
from pycoll._engine import Engine
from pycoll._ledger import Signature, sign
from pycoll._protocols import Call, LateError
from pycoll._text import disagreement, name_call
from pycoll.errors import MismatchError, PeerError
from pycoll.transport.signals import Array, Work
from pycoll.transport.tiling import part_lengths


def signature(collective: str, root: int) -> Signature:
    return sign(collective, details=f"root={root}")


class Spread:
    """One rank's part in one such call."""

    def __init__(
        self,
        engine: Engine,
        collective: str,
        x: Any,
        root: Any,
        out: Any,
        counts: Any = None,
        axis: Any = 0,
    ) -> None:
        self._engine, self._collective, self._x = engine, collective, x
        self._root = rank_in(engine.size, root)
        self._destination = Destination(out)
        self._counts = None if counts is None else counts_for(engine.size, counts)
        self._axis = integer(axis, "axis")
        self._source: Array | None = None
        self._description = Description()

    def call(self) -> Call:
        refusal = None
        if self._engine.rank == self._root:
            # The peers cannot see a mistake in `x`, so the root's description tells them. That
            # way every rank raises, and the communicator stays usable.
            try:
                self._description, self._source = self._describe()
            except (TypeError, ValueError) as error:
                refusal = error
                cause = (TypeError if isinstance(error, TypeError) else ValueError)(str(error))
                self._description = Description(counts=self._counts, value=cause)
        return Call(signature(self._collective, self._root), self.work(), refusal)

    def _describe(self) -> tuple[Description, Array | None]:
        if self._collective == "bcast":
            return describe(self._x)
        array, axis = to_front(as_array(self._x), self._axis)
        if self._counts is not None:
            require_total(self._counts, len(array))
        return Description(array.dtype, array.shape, axis, self._counts), plain(array)

    def work(self, head: bytes | None = None) -> Work[Any]:
        """`head` is the start of the description, if that has already come."""
        engine, root, destination = self._engine, self._root, self._destination
        description, source = self._description, self._source
        if engine.rank == root:
            for part in filter(None, description.pack()):
                yield from blocks.bcast_bytes(engine, part, root)
        else:
            head = head or (yield from blocks.bcast_bytes(engine, HEAD.size, root))
            rest = b""
            if nbytes := Description.rest_nbytes(head):
                rest = yield from blocks.bcast_bytes(engine, nbytes, root)
            description = Description.unpack(head, rest)
        if isinstance(description.value, Exception):
            raise LateError(self._share_of(description))
        if description.dtype is None:
            if engine.clock:  # the value came in the header, which is free, so send its like
                token = np.zeros(1)
                yield from blocks.bcast(engine, token, token, root, "scalars")
            return destination.deliver_scalar(description.value)

        shape, dtype, axis = description.shape, native(description.dtype), description.axis
        if self._collective == "bcast":
            if source is not None and destination.is_exactly(source):
                assert destination.array is not None
                source = result = destination.array
            else:
                result = destination.place(shape, dtype, source)
            yield from blocks.bcast(engine, source, result, root)
        else:
            rows = description.counts or tuple(part_lengths(shape[0], engine.size))
            self._require_agreement(rows, axis, len(shape))
            row_nbytes = math.prod(shape[1:]) * dtype.itemsize
            result = destination.place((rows[engine.rank], *shape[1:]), dtype, source, axis)
            yield from blocks.scatter(engine, source, result, [n * row_nbytes for n in rows], root)
        return destination.deliver(result, axis, like=description.dtype)

    def _share_of(self, refusal: Description) -> Exception:
        """This rank's error: the root's own if it made the same mistake, else a `PeerError`."""
        error: Exception = refusal.value
        if self._counts is not None and self._counts == refusal.counts and "counts" in str(error):
            return error
        try:
            self._describe()
        except (TypeError, ValueError) as own:
            if str(own) == str(error):
                return own
        text = f"rank {self._root} refused {self._collective}: {type(error).__name__}: {error}"
        return PeerError(text, self._root)

    def _require_agreement(self, rows: tuple[int, ...], axis: int, ndim: int) -> None:
        """Only the root need give `counts` and `axis`, but a rank that does must be right."""
        if self._counts in (None, rows) and self._axis in (0, axis, axis - ndim):
            return
        engine, root = self._engine, self._root
        counts = list(self._counts or rows)
        said = {
            root: f"scatter(root={root}, counts={list(rows)}, axis={axis})",
            engine.rank: f"scatter(root={root}, counts={counts}, axis={self._axis})",
        }
        raise MismatchError(disagreement(name_call(engine.current, engine.name), said))


def prepare(engine: Engine, collective: str, *arguments: Any) -> Call:
    return Spread(engine, collective, *arguments).call()
