"""The thread that completes futures.

That runs their callbacks, which may block and make further calls, as a request's hook must not.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from pycoll._util import exits

_LAST_SECONDS = 2.0
_lock = threading.Lock()
_actions: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
_thread: threading.Thread | None = None


def start() -> Callable[[Callable[[], object]], None]:
    """Returns what hands the thread an action."""
    global _thread
    with _lock:
        if _thread is None:
            _thread = threading.Thread(target=_run, name="pycoll futures", daemon=True)
            _thread.start()
    return _actions.put


def is_current() -> bool:
    return threading.current_thread() is _thread


def _run() -> None:
    while (action := _actions.get()) is not None:
        action()
        del action  # and with it, its tensors


def _stop() -> None:
    """A thread that is inside torch when the interpreter ends would abort the process."""
    if _thread is not None:
        _actions.put(None)
        _thread.join(_LAST_SECONDS)


def _forget_parents_thread() -> None:
    global _lock, _actions, _thread
    _lock, _actions, _thread = threading.Lock(), SimpleQueue(), None


exits.last_actions.append(_stop)
os.register_at_fork(after_in_child=_forget_parents_thread)
