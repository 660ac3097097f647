"""pytest-rerunfailures on ranks: its own loop decides what is rerun, and each attempt is ours."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import pytest

_ERRORS = "pycoll_errors"  # on a report: its exception and that one's causes, for the filters


def _plugin(config: pytest.Config) -> Any:
    module = sys.modules.get("pytest_rerunfailures")
    return module if module and config.pluginmanager.is_registered(module) else None


def run(
    item: pytest.Item, nextitem: pytest.Item | None, attempt: Callable[[], list[pytest.TestReport]]
) -> bool:
    """Says whether the test was run, and logged: not unless it may be rerun."""
    if not (plugin := _plugin(item.config)):
        return False

    def protocol(*_: object, **__: object) -> list[pytest.TestReport]:
        phases = []
        for report in attempt():
            if type(report) is pytest.TestReport:
                phases.append(_shown_to(plugin, item, report))
            else:  # a subtest's, which it expects to have been logged on the way
                vars(report).pop(_ERRORS, None)
                item.ihook.pytest_runtest_logreport(report=report)
        return phases

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugin, "runtestprotocol", protocol)
        return bool(plugin.pytest_runtest_protocol(item, nextitem))


def attempt_of(item: pytest.Item) -> int | None:
    """Which attempt this is, from 1, if the test may be rerun."""
    return getattr(item, "execution_count", None)


def set_attempt(item: pytest.Item, attempt: int | None) -> None:
    if attempt is not None:
        vars(item)["execution_count"] = attempt


def hold_off(config: pytest.Config, patch: pytest.MonkeyPatch) -> None:
    """On a rank, where it would keep fixtures for a rerun only if that rank had failed."""
    if plugin := _plugin(config):
        patch.setattr(plugin, "get_reruns_count", lambda item: None)


def attach(item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
    """On a rank. The session's filters and conditions need the exception, and not just its text."""
    if attempt_of(item) is None:
        return
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is other for other in chain):
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    vars(report)[_ERRORS] = [
        (
            _pickled(link),
            _pickled(type(link)),
            type(link).__name__,
            _text(link),
            bool(link.__cause__),
        )
        for link in chain
    ]


def _pickled(value: object) -> bytes:
    with contextlib.suppress(Exception):
        return pickle.dumps(value)
    return b""


def _text(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return str(error)
    return ""


def _rebuilt(whole: bytes, kind: bytes, name: str, text: str) -> BaseException:
    """Many exceptions do not survive a pickle. Then one of its class, name and text stands in."""
    with contextlib.suppress(Exception):
        error: BaseException = pickle.loads(whole)
        if str(error) == text:
            return error
    base: Any = Exception
    with contextlib.suppress(Exception):
        base = pickle.loads(kind)
    with contextlib.suppress(Exception):
        stand_in: BaseException = base.__new__(type(name, (base,), {"__str__": lambda _: text}))
        return stand_in
    return Exception(text)


def _error_of(report: pytest.TestReport) -> BaseException | None:
    error = None
    for *parts, has_cause in reversed(vars(report).pop(_ERRORS, [])):
        earlier, error = error, _rebuilt(*parts)
        setattr(error, "__cause__" if has_cause else "__context__", earlier)
    if not report.failed:
        return None
    return pytest.fail.Exception(report.longreprtext) if error is None else error  # a crash, say


def _shown_to(plugin: Any, item: pytest.Item, report: pytest.TestReport) -> pytest.TestReport:
    """It learns how a phase has ended by watching the hook that makes the report."""
    error, manager = _error_of(report), item.config.pluginmanager

    def phase() -> None:
        if error is not None:
            raise error

    others = [other for other in manager.get_plugins() if other is not plugin]
    hook = manager.subset_hook_caller("pytest_runtest_makereport", others)
    call = pytest.CallInfo.from_call(phase, report.when)
    hook.call_extra([lambda: report], {"item": item, "call": call})
    return report
