# cython: binding=True
"""Calls that have been started and not yet waited for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pycoll._runtime import pacing, progress
from pycoll._runtime.progress import Call, Hook
from pycoll._util import system
from pycoll.handles import Request


def waitall(requests: Iterable[Request[Any]]) -> list[Any]:
    """The results of all the requests, in their order."""
    return _finish(_listed(requests))


def _finish(calls: list[Call]) -> list[Any]:
    for call in calls:  # another thread may have started it
        if not call.done and call.worker is not None and call.worker.thread != system.thread():
            if call.worker.driver is None:
                call.worker.admit()
    for call in calls:
        if not call.done:
            progress.attend([call], True)
    results = []
    for call in calls:
        results.append(call.result())
    return results


def waitany(requests: Iterable[Request[Any]]) -> tuple[int, Any]:
    """The index and result of a completed request that no any-form has reported yet."""
    calls = _listed(requests)
    while (found := _report(calls)) is None:
        if not (unfinished := _unfinished(calls)):
            raise ValueError(f"waitany has nothing to wait for: it has reported all {len(calls)}")
        progress.attend(unfinished, True)
    return found


def testall(requests: Iterable[Request[Any]]) -> bool:
    """Whether all the requests have completed. If one has failed, this raises."""
    calls = _listed(requests)
    progress.attend(_unfinished(calls), False)
    for call in calls:
        call.result()
    return not _unfinished(calls)


def testany(requests: Iterable[Request[Any]]) -> tuple[int, Any] | None:
    """As `waitany`, but `None` at once if there is nothing to report."""
    calls = _listed(requests)
    progress.attend(_unfinished(calls), False)
    return _report(calls)


def when_done(request: Request[Any], hook: Hook) -> None:
    """Have `hook(value, error)` called once, by the thread that finishes the request, or at once.

    It runs inside a call, so it must neither block nor call pycoll. The progress thread treats the
    request as awaited: it may time out, and an error that the hook is given counts as reported.
    """
    progress.add_hook(pacing.call_of(_listed([request])[0]), hook)


def _listed(requests: Iterable[Any]) -> list[Call]:
    calls = list(requests)
    for request in calls:
        if not isinstance(request, Call):
            raise TypeError(f"{request!r} is not a pycoll.Request")
    return calls


def _unfinished(calls: list[Call]) -> list[Call]:
    unfinished = []
    for call in calls:
        if not call.done:
            unfinished.append(call)
    return unfinished


def _report(calls: list[Call]) -> tuple[int, Any] | None:
    for index, call in enumerate(calls):
        if call.done and not call.reported:
            call.reported = True
            return index, call.result()
    return None


# pytest would collect these from any test module that imports them by name.
testall.__test__ = testany.__test__ = False  # type: ignore[attr-defined]
