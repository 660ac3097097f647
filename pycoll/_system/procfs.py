"""What /proc says about a process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from pycoll._util.interrupts import suppress

_PF_FORKNOEXEC = 0x40


class Stat(NamedTuple):
    ended: bool  # though its parent has not collected it yet
    parent: int
    name: str  # of its program, cut to 15 characters
    is_fork: bool  # it has run no program of its own


def stat(pid: int) -> Stat:
    """Raises `OSError`, as when there is no such process."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        # The command's name comes first, in parentheses, and may itself hold any character.
        head, _, tail = file.read().rpartition(b")")
    state, parent, _, _, _, _, flags, *_ = tail.split()
    name = os.fsdecode(head.partition(b"(")[2])
    return Stat(state in (b"Z", b"X"), int(parent), name, bool(int(flags) & _PF_FORKNOEXEC))


def ancestors(of: int | None = None) -> Iterator[tuple[int, Stat]]:
    """The parent of this process or another, its parent and so on, as far as they can be seen."""
    with suppress(OSError):
        pid = os.getppid() if of is None else stat(of).parent
        while pid:
            yield pid, (found := stat(pid))
            pid = found.parent


def has_mapped(pid: int, part_of_path: str) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
        return os.fsencode(part_of_path) in file.read()
    return False
