"""What a pool tells its ranks, and what they answer."""

from __future__ import annotations

from typing import Any, NamedTuple

from pycoll.launch.pickling import Pickled

# Orders. A rank answers `Open` and `Run` with `Done`, and before that with `Failed` if it has.


class Open(NamedTuple):
    """Make the communicator, in place of any earlier one."""

    keywords: dict[str, Any]


class Run(NamedTuple):
    call: Pickled  # a function, its arguments and its keywords
    cwd: str | None
    path: list[str]


class Leave(NamedTuple):
    pass


class Failed(NamedTuple):
    """It is sent at once, since the rank may then wait for peers that never come."""

    traceback: str
    error: Pickled | None
    is_secondhand: bool  # another rank is likely to have more to say


class Done(NamedTuple):
    result: Pickled | None
    has_communicator: bool  # one that can still be used
