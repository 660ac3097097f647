"""The calls of MPI that pycoll makes for itself are not the program's."""

from __future__ import annotations

from pycoll._pmpi import layer
from pycoll._runtime.call import Call
from pycoll._trace import profiler
from pycoll._trace.profiler import Meter
from pycoll._util import own_work


class Silence:
    counts = False

    def enter(self) -> None:
        layer.silence(1)

    def leave(self) -> None:
        layer.silence(-1)

    def note(self, call: Call, blocking: bool) -> None:
        pass

    def note_nbytes(self, nbytes: int) -> None:
        pass


_silence = Silence()


def install(meter: Meter | None = None) -> None:
    """For set-up, and for every communicator that is made from now on."""
    own_work.register(_silence)
    profiler.meter = meter or profiler.meter or _silence
