"""A rank's status file, which says where it is to any process of the same user on its host.

It is an anonymous file, found through /proc, and readers only read. After a header it has two
sections of JSON: the last sample of the stacks, and the report of the waits that have lasted. Each
starts with a version, which is odd while it is written, then its length, and a number that changes
when what it says does. That is odd if the rank is stuck.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from pycoll._system import stacks
from pycoll._system.libraries import LIBRARY, OWN
from pycoll._system.memfd import anonymous_file
from pycoll._util.interrupts import suppress

_NAME, _MAGIC = "status-of-pycoll", b"pycoll status 1"
_HEADER, _SECTION = struct.Struct("16s4q144s"), struct.Struct("3Q")
_SAMPLE_AT, _WAITS_AT, _NBYTES = 192, 12288, 1 << 20
WAITS_NBYTES = _NBYTES - _WAITS_AT - _SECTION.size  # at most
_TRIES = 100
_OWN_FRAMES, _INNER_FRAMES = 6, 2  # that are shown: of the program's, and past those

_memory: mmap.mmap | None = None
_has_tried, _rank = False, 0
_paths: dict[int, str] = {}


class Frame(NamedTuple):
    site: str
    function: str
    owner: int  # as in `libraries`


class Stack(NamedTuple):
    seconds: float  # for which it has stood still, with no call made
    frames: list[Frame]  # the innermost first

    @property
    def site(self) -> str:
        return next((frame.site for frame in self.frames if frame.owner != LIBRARY), "")

    def lines(self) -> list[str]:
        """The outermost of the program's own frames, the innermost few, and where they led."""
        own = [at for at, frame in enumerate(self.frames) if frame.owner == OWN]
        own = own or [at for at, frame in enumerate(self.frames) if frame.owner != LIBRARY]
        kept = {*range(min(_INNER_FRAMES, own[0] if own else 0)), *own[:_OWN_FRAMES], *own[-1:]}
        lines: list[str] = []
        for at in sorted(kept, reverse=True):
            lines += ["..."] * (bool(lines) and at + 1 not in kept)
            lines.append(f"{self.frames[at].site} in {self.frames[at].function}")
        return lines


class Sample(NamedTuple):
    at: float  # on its host's monotonic clock
    mpi_call: str  # under `--check`, the one that has lasted
    stacks: list[Stack]  # of the main thread, and of another if that made the last call

    @property
    def site(self) -> str:
        return next((stack.site for stack in reversed(self.stacks) if stack.site), "")

    def lines(self) -> tuple[str, ...]:
        """As in a traceback, from the program's outermost frame on."""
        lines: list[str] = []
        for index, stack in enumerate(self.stacks):
            shown = stack.lines()
            lines += ["and in the thread that last made a call:"] * bool(index and lines) + shown
        return tuple(lines)


class Status(NamedTuple):
    """Either section may be empty."""

    pid: int
    rank: int
    size: int
    job: int  # the same on all its ranks, or 0
    program: str
    sample: bytes
    waits: bytes


def parse_sample(text: bytes | str) -> Sample:
    at, call, *threads = json.loads(text)
    found = [Stack((at - since) / 1e3, [*map(Frame._make, frames)]) for since, frames in threads]
    return Sample(at / 1e3, call, found)


# Writing.


def begin(rank: int, size: int, job: int) -> None:
    """As a rank of the world. It may be called again, once the job is known."""
    global _memory, _has_tried, _rank
    if not _has_tried:
        _has_tried, _rank = True, rank
        with suppress(OSError), open(anonymous_file(_NAME), "r+b", buffering=0) as file:
            os.fchmod(file.fileno(), 0o600)
            file.truncate(_NBYTES)
            _memory = mmap.mmap(file.fileno(), _NBYTES)  # which keeps a descriptor
            stacks.start_sampling(_memory, _SAMPLE_AT, _WAITS_AT)
    if _memory is not None and not _HEADER.unpack_from(_memory)[-2]:
        program = " ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]] if sys.argv else [])
        _HEADER.pack_into(_memory, 0, _MAGIC, os.getpid(), _rank, size, job, os.fsencode(program))


def rank() -> int:
    return _rank


def _disown() -> None:
    global _memory, _has_tried
    _memory, _has_tried = None, False


os.register_at_fork(after_in_child=_disown)


def write_waits(text: bytes, state: int) -> None:
    if (memory := _memory) is not None:
        version, first = _SECTION.unpack_from(memory, _WAITS_AT)[0] | 1, _WAITS_AT + _SECTION.size
        _SECTION.pack_into(memory, _WAITS_AT, version, len(text), state)
        memory[first : first + len(text)] = text
        struct.pack_into("Q", memory, _WAITS_AT, version + 1)


# Reading.


def read(pid: int) -> Status | None:
    """`None` if that is no rank, or none that this process may see."""
    with suppress(OSError):
        for path in _candidates(pid):
            with suppress(OSError):  # it has just been closed
                if os.readlink(path) == f"/memfd:{_NAME} (deleted)" and (found := _read(path, pid)):
                    _paths[pid] = path
                    return found
    return None


def _candidates(pid: int) -> Iterator[str]:
    if pid in _paths:
        yield _paths.pop(pid)
    yield from (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd"))


def _read(path: str, pid: int) -> Status | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        header = os.pread(descriptor, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
        magic, *numbers, program = _HEADER.unpack(header)
        if magic.rstrip(b"\0") != _MAGIC or not _is_known_as(pid, numbers[0]):
            return None
        sections = [_read_section(descriptor, at) for at in (_SAMPLE_AT, _WAITS_AT)]
        return Status._make([pid, *numbers[1:], os.fsdecode(program.rstrip(b"\0")), *sections])
    finally:
        os.close(descriptor)


def _is_known_as(pid: int, own_pid: int) -> bool:
    """In a container a rank has another id. A forked child has its parent's file."""
    if pid == own_pid:
        return True
    with open(f"/proc/{pid}/status", "rb") as file:
        return any(line.startswith(b"NSpid") and int(line.split()[-1]) == own_pid for line in file)


def _read_section(descriptor: int, at: int) -> bytes:
    for _ in range(_TRIES):
        version, nbytes, _ = _SECTION.unpack(head := os.pread(descriptor, _SECTION.size, at))
        text = os.pread(descriptor, min(nbytes, _NBYTES), at + _SECTION.size)
        if version % 2 == 0 and os.pread(descriptor, _SECTION.size, at) == head:
            return text
        os.sched_yield()
    return b""
