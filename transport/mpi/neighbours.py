"""Reaching the job's other ranks on this host without MPI.

The signal is SIGURG, which a process ignores by default. Python runs a handler only between its own
instructions, so a rank that is blocked in one MPI call never answers, and one that gets on does.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import struct
from collections.abc import Callable, Iterable
from types import FrameType

CARD = struct.Struct("<16sq")  # a digest of the host and the namespace, and a process id there


def listen(handler: Callable[[int, FrameType | None], None]) -> bool:
    """Unless the program or a library has a use for the signal, or this is not the main thread."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
        masks = [line.split()[1] for line in status if line.startswith((b"SigCgt", b"SigIgn"))]
        if not any(int(mask, 16) >> (signal.SIGURG - 1) & 1 for mask in masks):
            signal.signal(signal.SIGURG, handler)
            signal.siginterrupt(signal.SIGURG, False)
            return True
    return False


def card(listens: bool) -> bytes:
    """What a rank tells the others. It has no process id if they are not to signal it."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        place = boot.read() + os.readlink("/proc/self/ns/pid") + os.uname().nodename
        return CARD.pack(hashlib.blake2s(os.fsencode(place)).digest(), os.getpid() * listens)
    return bytes(CARD.size)


def find(own: bytes, cards: bytes) -> dict[int, int]:
    """The process ids of the other ranks that listen here, by rank."""
    here, _ = CARD.unpack(own)
    return {
        rank: pid
        for rank, (place, pid) in enumerate(CARD.iter_unpack(cards))
        if place == here and pid not in (0, os.getpid())
    }


def elsewhere(own: bytes, cards: bytes) -> set[int]:
    here, _ = CARD.unpack(own)
    return {rank for rank, (place, _) in enumerate(CARD.iter_unpack(cards)) if place != here}


def nudge(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGURG)
