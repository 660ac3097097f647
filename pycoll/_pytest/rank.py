"""Running a test in this process, as one of its ranks, and telling all that pytest says of it."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol

import pycoll
from pycoll._pytest import reruns, torch_groups
from pycoll._pytest.fixtures import Place, comm_key, place_key
from pycoll._pytest.protocol import (
    Exited,
    FailedElsewhere,
    Reported,
    SuiteProperty,
    Tell,
    Warned,
)
from pycoll._pytest.torch_groups import Meeting
from pycoll._pytest.world import World


class _Diverted:
    """pytest's hooks, except that reports, subtests' among them, go to `log`."""

    def __init__(self, hooks: Any, log: Callable[..., None]) -> None:
        self._hooks, self.pytest_runtest_logreport = hooks, log

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)


@dataclass
class _Running:
    item: pytest.Item
    world: World
    tell: Tell
    lasting_groups: list[Any]  # torch's, that are not the test's own
    warned: list[warnings.WarningMessage] = field(default_factory=list)
    error: BaseException | None = None  # of the latest report


class Rank:
    def __init__(self, session: pytest.Session) -> None:
        self._session, self._config = session, session.config
        self._running: _Running | None = None
        self._config.pluginmanager.register(self)

    def run(
        self,
        item: pytest.Item,
        keep: Any,
        world: World,
        timing: str | None,
        meeting: Meeting,
        tell: Tell,
    ) -> None:
        """Fixtures that the node `keep` shares with the test stay set up afterwards."""
        self._running = running = _Running(item, world, tell, torch_groups.current())
        hooks_of = self._session.gethookproxy
        junit = self._config.stash.get(xml_key, None)
        with (
            pytest.MonkeyPatch.context() as patch,
            warnings.catch_warnings(record=True) as running.warned,
            world.lent(getattr(item, "module", None), timing),
        ):
            patch.setattr(
                self._session, "gethookproxy", lambda path: _Diverted(hooks_of(path), self._log)
            )
            # A test may be run again, and each run has its own.
            patch.setattr(item, "user_properties", list(item.user_properties))
            patch.setattr(item, "_report_sections", [])
            if junit:
                patch.setattr(junit, "add_global_property", lambda *p: tell(_suite_property(*p)))
            if mpi_pytest := self._config.pluginmanager.get_plugin("mpi-pytest"):
                # Or it would refuse a test that lacks its marker, or launch one that has it.
                patch.setattr(mpi_pytest, "_plugin_in_use", False, raising=False)
            reruns.hold_off(self._config, patch)
            torch_groups.introduce(patch, meeting, world.plain.rank)
            self._config.stash[place_key] = Place(world.comm, world.plain, timing)
            try:
                runtestprotocol(item, nextitem=keep)
            except pytest.exit.Exception as stop:
                tell(Exited(stop.msg, stop.returncode))
            finally:
                del self._config.stash[place_key]
                self._running = None

    def _log(self, report: pytest.TestReport) -> None:
        running = self._running
        assert running
        while running.warned:
            running.tell(Warned.of(running.warned.pop(0)))
        running.tell(event := Reported.of(self._config, report))
        error, running.error = running.error, None
        if error is not None and not event.is_subtest:
            if comm := running.item.stash.get(comm_key, None):
                with contextlib.suppress(pycoll.Error):
                    comm.__exit__(type(error), error, None)  # releases the ranks that wait for us

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._running and call.excinfo is not None:
            self._running.error = error = call.excinfo.value
            report.pycoll_secondhand = is_secondhand(error)  # type: ignore[attr-defined]
            reruns.attach(item, report, error)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if self._running is None or fixturedef.scope == "function":
            return (yield)
        before, made = torch_groups.current(), list[Any]()
        fixturedef.addfinalizer(lambda: torch_groups.destroy(made))  # so after its own teardown
        try:
            with self._running.world.at_full_speed():
                return (yield)
        finally:
            made += [group for group in torch_groups.current() if group not in before]
            self._running.lasting_groups += made

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if self._running is not None:
                lasting = self._running.lasting_groups
                torch_groups.destroy([g for g in torch_groups.current() if g not in lasting])

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # outside hypothesis's, which reads the settings
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        hypothesis = sys.modules.get("hypothesis")
        if not (
            self._running
            and hypothesis
            and isinstance(item, pytest.Function)
            and hypothesis.is_hypothesis_test(item.obj)
            and self._running.world.plain.size > 1
        ):
            return (yield)
        from pycoll._pytest import examples

        with examples.in_step(item, self._running.world.plain):
            return (yield)


def is_secondhand(error: BaseException) -> bool:
    """Whether the error says only that another rank has one."""
    return isinstance(error, pycoll.PeerError | FailedElsewhere)


def _suite_property(name: str, value: object) -> SuiteProperty:
    return SuiteProperty(name, str(value))
