"""The program's callbacks that a library may call at any moment, from a thread of its own."""

import weakref
from collections.abc import Callable
from typing import Any

callbacks: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def noted(callback: Callable[..., Any]) -> Callable[..., Any]:
    """The same, which is among `callbacks` until it has run or is let go of."""

    def run(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        finally:
            callbacks.discard(reference())

    reference: Callable[[], Any] = weakref.ref(run)
    callbacks.add(run)
    return run
