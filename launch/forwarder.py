"""The process beside each rank of a job, which passes its output to the caller, and signals back.

A thread would not do: the rank may crash, or hold the GIL. This imports nothing of pycoll's, so
that it starts at once.
"""

import os
import select
import struct
import sys

STREAMS = ("stdout", "stderr", "stacks")
# The caller sends single bytes: a signal's number, or FLUSH. That is answered, by a frame of its
# own number, once all that the rank had written has been sent.
FLUSH = 255
FRAME = struct.Struct("!BI")  # an index into STREAMS, and the length of what follows
_PIPE_NBYTES = 1 << 20  # the most that a pipe holds, so that one read empties it
_SIGKILL = 9


def forward(rank: int, caller: int, pipes: list[int]) -> None:
    """Until the rank has ended. Only it has the last pipe: its children inherit the others."""
    poller, streams = select.poll(), {pipe: index for index, pipe in enumerate(pipes)}
    for descriptor in (caller, *pipes):
        poller.register(descriptor, select.POLLIN)

    def send(index: int, data: bytes) -> None:
        unsent = memoryview(FRAME.pack(index, len(data)) + data)
        while unsent:
            unsent = unsent[os.write(caller, unsent) :]

    def drain() -> None:
        for pipe, _ in poller.poll(0):
            if pipe == caller:
                continue
            if data := os.read(pipe, _PIPE_NBYTES):
                send(streams[pipe], data)
            else:
                poller.unregister(pipe)
                del streams[pipe]

    try:
        while pipes[-1] in streams:
            is_asked = caller in dict(poller.poll())
            drain()
            if is_asked and pipes[-1] in streams:
                if not (request := os.read(caller, 1)):
                    raise EOFError
                if request[0] == FLUSH:
                    send(FLUSH, b"")
                else:
                    os.kill(rank, request[0])
        drain()
    except (OSError, EOFError):  # the caller has gone
        os.kill(rank, _SIGKILL)


if __name__ == "__main__":
    # Not as the rank's child, which the program could wait for, nor in its process group, which
    # the launcher kills before the last words are out.
    try:
        if not os.fork():
            os.setsid()
            _rank, _caller, *_pipes = map(int, sys.argv[1:])
            forward(_rank, _caller, _pipes)
    finally:
        os._exit(0)
