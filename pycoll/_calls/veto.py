"""Refusing an argument that counts only on rank 0, in a call that has no header to say so.

Any rank whose own argument would be refused has a *doubt*, but must go on, since rank 0's may be
good. If rank 0 has one, it sends a veto as a control message and holds back its data, without
which no rank can finish. Each peer's monitor then seconds the veto if that rank has a doubt too,
and otherwise fails the communicator. Once all have seconded it, the call runs to take up the
messages that are already on their way, and every rank raises its own error. A call without a veto
sends nothing more.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll.transport.signals import Work


def doubtful(engine: Engine, call: Call, doubt: Exception, destination: Any) -> Call:
    """The call leaves `out` alone. Its result goes to the destination if there was no veto."""
    monitor = engine.faults.monitor

    def veto() -> Work[None]:
        faults, reason = engine.faults, f"{type(doubt).__name__}: {doubt}"
        faults.tell("stalled", doing=engine.text_of(call.number), in_collective=True, veto=reason)
        for peer in faults.control.peers:
            while (
                heard := faults.control.vetoes.get(peer)
            ) is None or heard.current != call.number:
                yield None
        yield from engine.steps_of(call)
        raise LateError(doubt)

    def heed() -> Work[Any]:
        try:
            result = yield from engine.steps_of(call)
        finally:
            monitor.doubts.discard(call.number)
        if monitor.seconded == call.number:
            raise LateError(doubt)
        if isinstance(result, np.ndarray):
            return arguments.deliver(result, *destination)
        return arguments.deliver_scalar(result, *destination[:2])

    if engine.rank == 0:
        call.script, call.refusal = veto(), doubt
    else:
        call.script = heed()
        monitor.doubts.add(engine.log.count + 1)
    return call
