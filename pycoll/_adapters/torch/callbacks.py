"""The threads that complete futures.

That runs their callbacks, which may block and make further calls, as a request's hook must not.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from pycoll._util import exits

_NAME, _LAST_SECONDS = "pycoll future", 2.0


def start(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, name=_NAME, daemon=True)
    thread.start()
    return thread


def _join_all() -> None:
    """A thread that is inside torch when the interpreter ends would abort the process."""
    deadline = time.monotonic() + _LAST_SECONDS
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join(max(deadline - time.monotonic(), 0))


exits.actions.insert(0, _join_all)  # while their calls can still be made
exits.last_actions.append(_join_all)
