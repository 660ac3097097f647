"""Refusing an argument that counts only on rank 0, in a call that has no header to say so.

Any rank whose own argument would be refused has a *doubt*, but must go on, since rank 0's may be
good. If rank 0 has one, it sends a veto as a notice and holds back its data, without which no rank
can finish. Each peer's monitor then seconds the veto if that rank has a doubt too, and otherwise
fails the communicator. Once all have seconded it, the call runs to take up the messages that are
already on their way, and every rank raises its own error. A call without a veto sends nothing more.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pycoll._engine import Engine
from pycoll._protocols import Call, LateError
from pycoll.transport.signals import Work


def judge(
    engine: Engine, value: Any, convert: Callable[[Any], Any]
) -> tuple[Any, Exception | None]:
    """The converted value if it is rank 0's and good, and this rank's doubt."""
    try:
        converted = convert(value)
    except Exception as doubt:
        return None, doubt
    return converted if engine.rank == 0 else None, None


def doubtful(engine: Engine, call: Call, doubt: Exception, deliver: Callable[[Any], Any]) -> Call:
    """The call leaves `out` alone, and `deliver` puts its result there if there was no veto."""
    signature, work, _ = call
    number, vetoes = engine.ledger.count + 1, engine.bulletin.vetoes

    def veto() -> Work[None]:
        engine.faults.tell("stalled", doing=signature.text, veto=f"{type(doubt).__name__}: {doubt}")
        engine.on_futex = False  # no plan runs, so there is nothing to sleep on
        for peer in engine.bulletin.peers:
            while peer not in vetoes or vetoes[peer].current != number:
                yield None
        yield from work
        raise LateError(doubt)

    def heed() -> Work[Any]:
        try:
            result = yield from work
        finally:
            engine.monitor.doubts.discard(number)
        if engine.monitor.seconded == number:
            raise LateError(doubt)
        return deliver(result)

    if engine.rank == 0:
        return Call(signature, veto(), doubt)
    engine.monitor.doubts.add(number)
    return Call(signature, heed())
