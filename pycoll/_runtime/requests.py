# cython: binding=True
"""Calls that have been started and not yet waited for."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

from pycoll._runtime import progress
from pycoll._runtime.call import Call
from pycoll._util import system
from pycoll.handles import Request

_LONG_LIST = 64
_SCAN_SECONDS = 20e-9  # for each request of a list


class _Finished(deque[Call]):
    """Those of one long list that have completed, so that an any-form need not search it.

    Only the requests keep it alive. The program may change the list, so it is only a hint.
    """

    length = reported = 0


_by_list: weakref.WeakValueDictionary[int, _Finished] = weakref.WeakValueDictionary()


def waitall(requests: Iterable[Request[Any]]) -> list[Any]:
    """Wait until all the requests have completed.

    Args:
        requests: Requests of any communicators.

    Returns:
        Their results, in the same order.

    Raises:
        TypeError: An item is not a `pycoll.Request`.
        Exception: The error of a request that has failed.

    Examples:
        ```python
        requests = [comm.iallreduce(comm.rank), comm.iallreduce(comm.rank, "max")]
        assert pycoll.waitall(requests) == [3, 2]
        ```
    """
    return _finish(_listed(requests))


def _finish(calls: list[Call]) -> list[Any]:
    for call in calls:  # another thread may have started it
        if not call.done and call.worker is not None and call.worker.thread != system.thread():
            call.worker.admit()
    for call in calls:
        call.attend()
    for call in calls:
        if not call.done and call.worker is not None:
            call.worker.enter_for(call, True)
    results = []
    for call in calls:
        results.append(call.result())
    return results


def waitany(requests: Iterable[Request[Any]]) -> tuple[int, Any]:
    """Wait until one of the requests has completed.

    `waitany` and `testany` report each request only once, so a loop can pass the same list.

    Args:
        requests: Requests of any communicators.

    Returns:
        `(index, result)` of that request.

    Raises:
        TypeError: An item is not a `pycoll.Request`.
        ValueError: All the requests have been reported already.
        Exception: The error of that request, if it has failed.

    Examples:
        ```python
        requests = [comm.iallreduce(1), comm.iallreduce(2)]
        assert dict(pycoll.waitany(requests) for _ in requests) == {0: 3, 1: 6}
        ```
    """
    if (found := _report_by_hint(requests, _SCAN_SECONDS)) is not None:
        return found
    calls = _listed(requests)
    _leave_hints(requests, calls)
    while (found := _report(calls)) is None:
        if not (unfinished := _unfinished(calls)):
            raise ValueError(f"waitany has nothing to wait for: it has reported all {len(calls)}")
        progress.attend(unfinished, True, None)
    return found


def testall(requests: Iterable[Request[Any]]) -> bool:
    """Advance the requests without waiting.

    Args:
        requests: Requests of any communicators.

    Returns:
        Whether all of them have completed.

    Raises:
        TypeError: An item is not a `pycoll.Request`.
        Exception: The error of a request that has failed.

    Examples:
        ```python
        requests = [comm.ibarrier(), comm.iallreduce(1)]
        while not pycoll.testall(requests):
            pass  # other work
        assert requests[1].wait() == 3
        ```
    """
    calls = _listed(requests)
    progress.attend(_unfinished(calls), False, None)
    for call in calls:
        call.result()
    return not _unfinished(calls)


def testany(requests: Iterable[Request[Any]]) -> tuple[int, Any] | None:
    """Advance the requests without waiting, and report one that has completed.

    `waitany` and `testany` report each request only once, so a loop can pass the same list.

    Args:
        requests: Requests of any communicators.

    Returns:
        `(index, result)` of that request, or `None` if there is none to report.

    Raises:
        TypeError: An item is not a `pycoll.Request`.
        Exception: The error of that request, if it has failed.

    Examples:
        ```python
        requests = [comm.iallreduce(1)]
        while (found := pycoll.testany(requests)) is None:
            pass  # other work
        assert found == (0, 3)
        ```
    """
    if (found := _report_by_hint(requests, 0.0)) is not None:
        return found
    calls = _listed(requests)
    _leave_hints(requests, calls)
    progress.attend(_unfinished(calls), False, None)
    return _report(calls)


def _leave_hints(requests: Any, calls: list[Call]) -> None:
    if len(calls) > _LONG_LIST and type(requests) in (list, tuple):
        finished = _by_list[id(requests)] = _Finished()
        finished.length = len(calls)
        for index in range(len(calls)):
            _leave_hint(finished, calls[index], index)


def _leave_hint(finished: _Finished, request: Any, index: int) -> None:
    if isinstance(request, Call):
        call = request
        if not call.reported and not (call.worker is not None and call.worker.is_timed()):
            call.finished, call.list_index = finished, index
            if call.done:
                finished.append(call)


def _report_by_hint(requests: Any, seconds_each: float) -> tuple[int, Any] | None:
    """It waits for no longer than a search would take."""
    if type(requests) not in (list, tuple) or len(requests) <= _LONG_LIST:
        return None
    if (finished := _by_list.get(id(requests))) is None:
        return None
    length = len(requests)
    for index in (min(finished.reported, length - 1), *range(finished.length, length)):
        _leave_hint(finished, requests[index], index)  # it may be a new one
    finished.length, deadline = length, system.now() + length * seconds_each
    while True:
        while finished:
            call = finished.popleft()
            index = _index_of(call, requests)
            if index >= 0 and not call.reported:
                call.reported, call.finished, finished.reported = True, None, index
                return index, call.result()
        progress.advance_others(1, False)
        if not finished and system.now() > deadline:
            return None


def _index_of(call: Call, requests: Any) -> int:
    """If the program removes what is reported, the rest move down."""
    for index in range(min(call.list_index, len(requests) - 1), -1, -1):
        if requests[index] is call:
            return index
        if requests[0] is call:
            return 0
    return -1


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
            call.reported, call.finished = True, None
            return index, call.result()
    return None


# pytest would collect these from any test module that imports them by name.
testall.__test__ = testany.__test__ = False  # type: ignore[attr-defined]
