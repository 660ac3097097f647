"""A rank's end of a `Job`."""

from __future__ import annotations

import faulthandler
import os
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

from pycoll.launch import forwarder, launcher, rendezvous
from pycoll.launch.link import Link

if TYPE_CHECKING:
    from mpi4py import MPI

DUMP_SIGNAL = signal.SIGUSR2


class Member:
    """Once it is made, this process's output goes to the caller, and it ends if the caller does."""

    def __init__(self, world: MPI.Intracomm) -> None:
        """Collective."""
        world.Barrier()
        launcher.unlink_segments(os.getpid())
        messages, output = rendezvous.connect(2 * world.rank, 2 * world.rank + 1)
        self.link = Link(messages)
        os.register_at_fork(after_in_child=messages.close)  # or a crash would go unnoticed
        reading, writing = zip(*(os.pipe() for _ in forwarder.STREAMS), strict=True)
        with output:
            given, null = [output.fileno(), *reading], subprocess.DEVNULL
            command = [sys.executable, "-I", "-S", forwarder.__file__, str(os.getpid())]
            command += map(str, given)
            subprocess.run(
                command, stdin=null, stdout=null, stderr=null, pass_fds=given, check=True
            )
        nothing, (out, err, self._stacks) = os.open(os.devnull, os.O_RDONLY), writing
        for standard, descriptor in enumerate((nothing, out, err)):
            os.dup(standard)  # Hydra takes a rank whose output has closed to be ending, and spins
            os.dup2(descriptor, standard)
        for descriptor in (*reading, nothing, out, err):
            os.close(descriptor)

    def dump_stacks(self) -> None:
        """From now on, at a crash and when the caller asks."""
        faulthandler.enable(self._stacks)
        faulthandler.register(DUMP_SIGNAL, self._stacks)
