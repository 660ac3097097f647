"""Refusing an argument that counts only on rank 0, in a call that has no header to say so.

Any other rank whose own argument is bad must go on, since rank 0's may be good. If rank 0's is bad,
it sends its refusal as a control message and holds back its data, without which no rank can finish.
Each peer's monitor then confirms the refusal if that rank's argument is bad too, and otherwise
fails the communicator. Once all have confirmed it, the call runs to take up the messages that are
already on their way, and every rank raises its own error. A good call sends nothing more.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll.transport.signals import Work


def unless_refused(engine: Engine, call: Call, error: Exception, destination: Any) -> Call:
    """The call leaves `out` alone. Its result goes to the destination if there was no refusal."""
    monitor = engine.faults.monitor

    def refusal() -> Work[None]:
        faults, reason = engine.faults, f"{type(error).__name__}: {error}"
        faults.tell(
            "stalled", doing=engine.text_of(call.number), in_collective=True, refusal=reason
        )
        for peer in faults.control.peers:
            while (
                heard := faults.control.refusals.get(peer)
            ) is None or heard.current != call.number:
                yield None
        yield from engine.steps_of(call)
        raise LateError(error)

    def heed() -> Work[Any]:
        try:
            result = yield from engine.steps_of(call)
        finally:
            monitor.refusable.discard(call.number)
        if monitor.confirmed == call.number:
            raise LateError(error)
        if isinstance(result, np.ndarray):
            return arguments.deliver(result, *destination)
        return arguments.deliver_scalar(result, *destination[:2])

    if engine.rank == 0:
        call.script, call.refusal = refusal(), error
    else:
        call.script = heed()
        monitor.refusable.add(engine.log.count + 1)
    return call
