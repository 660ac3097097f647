"""The observer that only makes records. MPI's collectives show as calls, with no transfers."""

from __future__ import annotations

import time
from collections.abc import Iterator

from pycoll._faults.calllog import NAMES
from pycoll._pmpi.comms import Comm, Comms
from pycoll._pmpi.layer import NONE, Invocation, Operation
from pycoll._system import stacks
from pycoll._trace.timeline import Timeline
from pycoll.transport.records import ONE_SIDED, of_tag

# A collective's pattern, and the index of its name in records.
COLLECTIVES = {name.upper(): index for index, name in enumerate(NAMES)}
_LOCAL = ("OTHER", "JOIN", "FREE")


class Tracer:
    def __init__(self, comms: Comms, timeline: Timeline) -> None:
        self._comms, self._timeline = comms, timeline
        self._open: dict[int, tuple[int, int, int]] = {}  # each operation's start, number and site

    def _starting(self, call: Invocation) -> Iterator[tuple[Operation, Comm]]:
        """The operations that the call starts, if they can be observed."""
        for operation in (
            () if call.pattern in ("COMPLETE", "CANCEL", "RELEASE") else call.operations
        ):
            if operation is None or operation.pattern in _LOCAL:
                continue
            comm = self._comms.of(operation)
            if comm is None:
                self._comms.leave_out("communication with processes of other jobs")
            elif operation.pattern == "PARTITIONED":
                self._comms.leave_out("partitioned messages")
            else:
                yield operation, comm

    def before(self, call: Invocation) -> None:
        self._timeline.enter()
        for operation, comm in self._starting(call):
            is_collective = operation.pattern in COLLECTIVES
            number = self._comms.next_number(comm) if is_collective else 0
            self._open.setdefault(
                operation.serial, (time.monotonic_ns(), number, stacks.index_here())
            )

    def after(self, call: Invocation) -> None:
        try:
            for operation in filter(None, call.operations):
                if operation.is_done or (call.has_failed or call.polls) > (
                    call.pattern == "COMPLETE"
                ):
                    self._finish(operation)
        finally:
            self._timeline.leave()

    def _finish(self, operation: Operation) -> None:
        if operation.is_done and operation.takes_message and operation.pattern == "PROBE":
            return  # its receive is yet to come
        began, number, site = self._open.pop(operation.serial, (0, 0, 0))
        if not (began and operation.is_done and (comm := self._comms.of(operation))):
            return
        pattern, note, now = operation.pattern, self._comms.note, time.monotonic_ns()
        if number:
            note(comm, "call", COLLECTIVES[pattern], 0, began, now, number, site)
        elif pattern in ("PUT", "GET") and operation.dest != NONE:
            kind = "write" if pattern == "PUT" else "read"
            note(comm, kind, operation.dest, operation.nbytes, began, now, ONE_SIDED)
        elif pattern in ("MESSAGE", "MATCHED"):
            if operation.dest != NONE:
                tag = of_tag(operation.send_tag)
                note(comm, "write", operation.dest, operation.nbytes, began, now, tag, site)
            source, tag, nbytes = operation.found
            if source >= 0:
                note(comm, "read", source, nbytes, began, now, of_tag(tag), site)

    def read_clock(self, real: float) -> float:
        return real

    def close(self) -> None:
        pass
