"""The options and hooks that pytest finds. They do nothing unless a test is marked."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pycoll._pytest import markers, unittests
from pycoll._pytest.catalog import Catalog, catalog_key
from pycoll._pytest.fixtures import comm, mpi_comm, shared_tmp_path

if TYPE_CHECKING:
    from pycoll._pytest.runner import Runner

__all__ = ["comm", "mpi_comm", "shared_tmp_path"]

_WORKER = "pycoll-worker"
_runner_key: pytest.StashKey[Runner] = pytest.StashKey()


def _at_least(least: int) -> Any:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return parse


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pycoll", "tests on several ranks")
    limit = f"the seconds that a test on ranks may take (default: {markers.DEFAULT_SECONDS})"
    group.addoption("--ranks-timeout", type=float, metavar="SECONDS", help=limit)
    parser.addini("ranks_timeout", limit, default=markers.Unset(markers.DEFAULT_SECONDS))
    group.addoption(
        "--shake",
        type=_at_least(0),
        default=0,
        metavar="N",
        help="run each passing test on ranks N more times, with seeded random delays",
    )
    group.addoption(
        "--shake-seed", type=int, metavar="SEED", help="run them once, with the delays of this seed"
    )
    group.addoption(
        "--mpi-ranks",
        type=_at_least(1),
        metavar="N",
        help="the ranks that --with-mpi launches (default: a test's min_size, and at least 2)",
    )
    group.addoption(
        "--launch-parallel",
        action="store_true",
        help="run the tests that have mpi-pytest's `parallel` marker on pycoll's ranks",
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    early_config.stash[markers.first_path_key] = list(sys.path)
    if folder := os.environ.pop(markers.WORKER_VARIABLE, None):
        from pycoll._pytest.worker import Worker

        early_config.pluginmanager.register(Worker(early_config, folder), _WORKER)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ranks(*counts, timeout=None): run the test on each of these numbers of ranks"
    )
    config.addinivalue_line("markers", "timing(config): slow the test's ranks to this network")
    config.stash[catalog_key] = Catalog()
    if config.getoption("--launch-parallel") and not config.pluginmanager.has_plugin("mpi-pytest"):
        raise pytest.UsageError("--launch-parallel needs mpi-pytest, which defines the marker")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("ranks")
    if marker is None:
        return
    try:
        counts = markers.counts_in(marker)
    except markers.MarkerError as error:
        message = f"{metafunc.definition.nodeid}: {error}"
        raise pytest.fail.Exception(message, pytrace=False) from None
    metafunc.fixturenames.append(markers.PARAMETER)
    metafunc.parametrize(markers.PARAMETER, counts, ids=[f"{count}ranks" for count in counts])


@pytest.hookimpl(wrapper=True, trylast=True)  # inside the wrapper by which --lf drops tests
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    report.result = [copy for node in report.result for copy in unittests.one_for_each_count(node)]
    collector.config.stash[catalog_key].add(report.result)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config, catalog = session.config, session.config.stash[catalog_key]
    catalog.add(session.items)  # a hook may have made some
    suite_uses_mpi = "mpi4py.MPI" in sys.modules
    marked = any(item.get_closest_marker("ranks") for item in catalog.items())
    if marked and markers.under_own_launcher(config):
        from pycoll._pytest.in_place import InPlaceRunner

        config.stash[_runner_key] = InPlaceRunner(session, suite_uses_mpi)


@pytest.hookimpl(wrapper=True, trylast=True)  # the ranks end before pytest-cov gathers their data
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if runner := session.config.stash.get(_runner_key, None):
            runner.close()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    config = item.config
    if worker := config.pluginmanager.get_plugin(_WORKER):
        worker.run(item, nextitem)
        return True
    if markers.ranks_of(item) is None:
        return None
    if _runner_key not in config.stash:
        from pycoll._pytest.launched import LaunchingRunner

        config.stash[_runner_key] = LaunchingRunner(item.session, item)
    config.stash[_runner_key].run(item, nextitem)
    return True


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    skipped = terminalreporter.stats.get("skipped", [])
    files = [report.nodeid for report in skipped if report.when == "collect"]
    if files and markers.with_mpi(config) and not markers.under_own_launcher(config):
        terminalreporter.write_line(
            f"Skipped on import, in a world of one rank, and so not launched: {', '.join(files)}. "
            "If they need more ranks, run pytest under mpirun.",
            yellow=True,
        )


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_timeout_set_timer(item: pytest.Item, settings: Any) -> bool | None:
    """pytest-timeout's limit becomes ours. Its own timer would stop the process that only waits."""
    if settings.func_only or markers.ranks_of(item) is None:
        return None
    item.stash[markers.pytest_timeout_key] = settings.timeout
    return True
