"""The Python side of the compiled shortcuts (transport/core/shortcuts.pxi).

They ask here what a call means, remember the answer, and come back when a call turns out to be
unusual or has to wait long.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from pycoll import _ledger, _progress, ops
from pycoll._calls import blocks, ragged, reductions, scalars, spread
from pycoll._calls.arrays import Destination, native
from pycoll._calls.description import HEAD
from pycoll._engine import Engine
from pycoll._ledger import Signature, sign
from pycoll._protocols import LateError
from pycoll._routing import Cargo, Route
from pycoll.collectives.registry import COLLECTIVES, REDUCTIONS
from pycoll.collectives.selection import size_class
from pycoll.ops import DType
from pycoll.transport.compiled import core
from pycoll.transport.signals import Array

_OPENING, _SCALAR = -1, -2
Translate = Callable[[Any, DType], str | None]


class Answer(NamedTuple):
    """The fields of the same names in `Route` (transport/core/caller.pxi)."""

    program: core.Program | None
    text: bytes
    name: int
    result: Any = None
    early: int = 0
    one_hop: bool = False


def install(communicator: Any, base: type, engine: Engine) -> core.Shortcuts | None:
    """Put the compiled methods in front of those of `base`, unless a subclass has its own."""
    if engine.core is None:
        return None
    shortcuts = core.Shortcuts(engine.core, engine.ledger.words, engine.gate, _Host(engine))
    for name in COLLECTIVES:
        if (method := getattr(type(communicator), name)) is getattr(base, name):
            general = types.MethodType(method, communicator)
            setattr(communicator, name, core.stand_in(shortcuts, name, general, *_describe(method)))
    return shortcuts


@functools.cache
def _describe(method: Callable[..., Any]) -> tuple[list[str], dict[str, object], str]:
    """Its positional arguments, its defaults, and the doc from which `inspect` reads both."""
    _, *parameters = (
        p.replace(annotation=p.empty) for p in inspect.signature(method).parameters.values()
    )
    return (
        [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        {p.name: p.default for p in parameters if p.default is not p.empty},
        f"{method.__name__}{inspect.Signature(parameters)}\n--\n\n{method.__doc__}",
    )


def for_mpi_ops(engine: Engine, translate: Translate) -> core.Shortcuts | None:
    """Shortcuts that take only the ops which `translate` knows, and keep MPI's rule for exscan."""
    if engine.core is None:
        return None
    return core.Shortcuts(engine.core, engine.ledger.words, engine.gate, _Host(engine, translate))


class _Host:
    def __init__(self, engine: Engine, translate: Translate | None = None) -> None:
        self._engine, self._translate = engine, translate

    def lookup(
        self, collective: str, dtype: DType | None, op: object, root: int, size: int
    ) -> Answer | None:
        """`None` leaves the call to the general method, which also raises what must be raised."""
        if dtype is not None and (dtype.hasobject or native(dtype) != dtype or not dtype.itemsize):
            return None
        try:
            if size == _SCALAR:
                return self._scalar(collective, op, root)
            if collective in REDUCTIONS:
                return self._reduction(collective, dtype, op, root, size)
        except (TypeError, ValueError):
            return None
        if size == _OPENING:
            return self._opening(collective, dtype, root)
        router = self._engine.router
        waits_for_lengths = collective in ("allgather", "alltoall")
        early = waits_for_lengths and router.ignores_size(collective)
        return self._move(router.route(collective, size, root), sign(collective), early)

    def _move(self, route: Route, signature: Signature, early: bool = False) -> Answer:
        return _answer(route.program, signature)._replace(
            early=route.job.plan.opening_writes if early else 0,
            one_hop=route.choice.algorithm.name == "flat" and self._engine.topology.one_memory,
        )

    def _reduction(
        self, collective: str, dtype: Any, op: object, root: int, size: int
    ) -> Answer | None:
        if self._translate and (op := self._translate(op, dtype)) is None:
            return None
        reduction = ops.bind(reductions.operation_for(collective, op), dtype, self._engine.size)
        if reduction.operation.own or (collective == "exscan" and reduction.identity is None):
            return None
        if self._translate and collective == "exscan":  # so rank 0's `out` is left alone
            reduction = replace(reduction, identity=None)
        program = self._engine.router.route(collective, size, root, reduction).program
        result = dtype if reduction.dtypes[1] == dtype else reduction.dtypes[1]
        return _answer(program, reductions.signature(collective, reduction, root, ()), result)

    def _scalar(self, collective: str, op: object, root: int) -> Answer | None:
        operation = reductions.operation_for(collective, op)
        if (
            operation.own
            or operation.name == "mean"
            or operation.function not in scalars.ARITHMETIC
        ):
            return None
        program = self._header(
            "allgather", scalars.RECORD.size * self._engine.size, cargo="scalars"
        ).program
        signature = reductions.scalar_signature(collective, operation, root)
        return _answer(program, signature, scalars.ARITHMETIC[operation.function])

    def _opening(self, collective: str, dtype: Any, root: int) -> Answer | None:
        size = self._engine.size
        if collective in ("scatter", "bcast"):
            route = self._header("bcast", HEAD.size, root)
            return self._move(route, spread.signature(collective, root))
        if collective != "gather":
            route = self._header(collective, (16 if collective == "alltoall" else 8) * size)
            return self._move(route, ragged.signature(collective, dtype, None), early=True)
        lengths = blocks.lengths_route(self._engine, root)
        return lengths and self._move(lengths, ragged.signature(collective, dtype, root))

    def _header(
        self, collective: str, nbytes: int, root: int = 0, cargo: Cargo = "header"
    ) -> Route:
        return self._engine.router.route(collective, size_class(nbytes), root, cargo=cargo)

    def has_other_work(self) -> bool:
        return bool(_progress.this_thread.workers)

    def words(self) -> bytes:
        ledger = self._engine.ledger
        return ledger.recent(1)[0].text.encode()

    def finish(self) -> None:
        self._engine.adopt(self._engine.resume())

    def finish_scalar(self, collective: str, x: Any, op: object, root: int, records: bytes) -> Any:
        engine, nowhere = self._engine, Destination(None)
        return engine.adopt(
            scalars.finish(engine, collective, x, ops.resolve(op), root, nowhere, records)
        )

    def finish_spread(self, collective: str, x: Any, root: int, out: Any, head: bytes) -> Any:
        return self._engine.adopt(spread.Spread(self._engine, collective, x, root, out).work(head))

    def deliver(self, result: Array, out: Array) -> Any:
        try:
            return Destination(out).deliver(result)
        except LateError as late:
            raise late.args[0] from None

    def abandon(self, error: BaseException) -> None:
        self._engine.faults.abandon(error, since=self._engine.ledger.count)


def _answer(program: core.Program | None, signature: Signature, result: Any = None) -> Answer:
    return Answer(program, signature.template, _ledger.name_index(signature.name), result)
