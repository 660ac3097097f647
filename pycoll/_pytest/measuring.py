"""Coverage on the launched ranks, as coverage.py measures any subprocess."""

from __future__ import annotations

import copy
import sys
from collections.abc import Generator

import pytest

_VARIABLE = "COVERAGE_PROCESS_CONFIG"
_OLDEST = (7, 10, 6)  # before that, pytest-cov followed subprocesses by itself


def variables() -> dict[str, str]:
    """What makes new processes measure as this one does, each into a file of its own."""
    coverage = sys.modules.get("coverage")
    running = coverage and coverage.Coverage.current()
    if not coverage or not running or coverage.version_info < _OLDEST:
        return {}
    config = copy.copy(running.config)
    config.parallel = True
    return {_VARIABLE: config.serialize()}


class Measuring:
    """On a rank, what pytest-cov does around each test."""

    def __init__(self) -> None:
        import coverage

        running = coverage.Coverage.current() or coverage.process_startup()
        assert running
        self._coverage = running

    def save(self) -> None:
        """After every test, since the next one may crash."""
        self._coverage.save()

    def _enter(self, item: pytest.Item, phase: str) -> None:
        if item.config.getoption("cov_context", None) == "test":
            self._coverage.switch_context(f"{item.nodeid}|{phase}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._enter(item, "setup")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._enter(item, "run")
        if not item.get_closest_marker("no_cover") and "no_cover" not in getattr(
            item, "fixturenames", ()
        ):
            return (yield)
        self._coverage.stop()
        try:
            return (yield)
        finally:
            self._coverage.start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self._enter(item, "teardown")
