"""What /proc says about a process."""

from __future__ import annotations

from typing import NamedTuple


class Stat(NamedTuple):
    ended: bool  # though its parent has not collected it yet
    parent: int


def stat(pid: int) -> Stat:
    """Raises `OSError`, as when there is no such process."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        # The command's name comes first, in parentheses, and may itself hold any character.
        state, parent, *_ = file.read().rpartition(b")")[2].split()
    return Stat(state in (b"Z", b"X"), int(parent))
